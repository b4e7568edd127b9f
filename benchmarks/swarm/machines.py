"""Machines made of namespaces, each with a Docker engine, and the GlusterFS server that they share.

The caller must be in network, mount and process namespaces of its own, as `ISOLATED` gives. There
it plays the switch and the storage, and whatever it leaves running or mounted ends with it.
"""

import contextlib
import os
import secrets
import signal
import subprocess
from collections.abc import Iterator
from pathlib import Path

import psutil

from tests.support.containers import succeed
from tests.support.processes import eventually

ISOLATED = ["unshare", "--net", "--mount", "--pid", "--uts", "--mount-proc", "--kill-child"]
HUB = "10.213.0.1"
"""The caller's address. No route leads out of its network."""


def start_switch() -> None:
    succeed("mount", "-t", "tmpfs", "tmpfs", "/run")
    succeed("ip", "link", "set", "lo", "up")
    succeed("ip", "link", "add", "switch", "up", "type", "bridge")
    succeed("ip", "address", "add", f"{HUB}/24", "dev", "switch")


def start_storage(folder: Path) -> Path:
    """A GlusterFS volume with its default settings. Returns where every machine mounts it."""
    for name, target in (("config", "/var/lib/glusterd"), ("logs", "/var/log/glusterfs")):
        (folder / name).mkdir(parents=True)
        succeed("mount", "--bind", folder / name, target)
    succeed("glusterd")
    gluster = ["gluster", "--mode=script", "volume"]
    succeed(*gluster, "create", "state", f"{HUB}:{folder}/brick", "force")
    succeed(*gluster, "start", "state")
    (mounted := folder / "mounted").mkdir()
    succeed(*_mount_command(mounted))
    return mounted


def _mount_command(mounted: Path) -> list[str]:
    return ["glusterfs", f"--volfile-server={HUB}", "--volfile-id=state", str(mounted)]


@contextlib.contextmanager
def control_group() -> Iterator[str]:
    """A parent for the containers' control groups, which no namespace would remove."""
    name = f"viewfuse-swarm-{secrets.token_hex(3)}"

    def remove() -> bool:
        root = Path("/sys/fs/cgroup")
        for top in [*root.glob(name), *root.glob(f"*/{name}")]:
            for group, _, _ in os.walk(top, topdown=False):
                Path(group).rmdir()
        return True

    try:
        yield name
    finally:
        eventually(remove, "the end of the containers")


class Machine:
    """A host with its own network, mounts, processes and Docker engine. Its disk is `folder`."""

    def __init__(self, number: int, folder: Path, group: str, shared: Path | None = None) -> None:
        self.name, self.address = f"node{number}", f"{HUB[:-1]}{10 + number}"
        self.folder, self.socket = folder, f"unix:///run/{self.name}/docker.sock"
        self._group, self._shared = group, shared
        self._cable = ""
        self._namespaces: subprocess.Popen[bytes] | None = None

    def docker(self, *arguments: object, **options: object) -> str:
        return succeed("docker", "--host", self.socket, *arguments, **options)

    def boot(self) -> None:
        run = Path("/run", self.name, secrets.token_hex(3))
        run.mkdir(parents=True)
        self.socket_path.unlink(missing_ok=True)
        self.socket_path.symlink_to(run / "docker.sock")
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / "daemon.json").write_text("{}")
        self._cable = f"{self.name}-{run.name}"
        mount = " ".join(_mount_command(self._shared)) if self._shared else ""
        script = f"""
            read plugged_in
            mount --bind {run} /run
            hostname {self.name}
            ip link set lo up
            ip address add {self.address}/24 dev eth0
            ip link set eth0 up
            {mount and f"umount --lazy {self._shared}; {mount}"}
            dockerd --config-file {self.folder}/daemon.json --data-root {self.folder}/docker \\
                --storage-driver overlay2 --cgroup-parent /{self._group}/{self.name} --dns {HUB} &
            wait"""
        with (self.folder / "engine.log").open("ab") as log:
            self._namespaces = process = subprocess.Popen(
                [*ISOLATED, "sh", "-ec", script], stdin=subprocess.PIPE, stdout=log, stderr=log
            )
        eventually(self._processes, "the machine's namespaces")
        inside = ["name", "eth0", "address", f"02:00:00:00:00:{self.address[-2:]}"]
        plug = ["ip", "link", "add", self._cable, "up", "master", "switch", "type", "veth", "peer"]
        succeed(*plug, *inside, "netns", process.pid)
        process.stdin.write(b"\n")
        process.stdin.close()
        ask = ["docker", "--host", self.socket, "version"]
        eventually(
            lambda: (
                self.socket_path.exists()
                and not subprocess.run(ask, capture_output=True).returncode
            ),
            f"the engine of {self.name}",
            180,
        )

    @property
    def socket_path(self) -> Path:
        return Path(self.socket.removeprefix("unix://"))

    def kill(self) -> None:
        """As a power cut: the cable goes first, so that no peer is told of a closed connection."""
        if self._namespaces and (processes := self._processes()):
            self.set_cable(plugged=False)
            processes[0].kill()
            self._namespaces.wait()
        self._namespaces = None

    def set_cable(self, *, plugged: bool) -> None:
        succeed(
            "ip", "link", "set", self._cable, *(["master", "switch"] if plugged else ["nomaster"])
        )

    def set_isolated(self, *, isolated: bool) -> None:
        """Cut it off from the other machines, but not from the storage."""
        rules = f"""table bridge cut {{ chain forward {{
            type filter hook forward priority 0
            iifname "{self._cable}" drop
            oifname "{self._cable}" drop
        }}
        }}"""
        succeed("nft", "-f", "-", input=rules if isolated else "delete table bridge cut")

    def set_frozen(self, *, frozen: bool) -> None:
        self.set_cable(plugged=not frozen)
        for process in self._processes():
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(signal.SIGSTOP if frozen else signal.SIGCONT)

    def servers(self) -> list[psutil.Process]:
        """Its fusion servers, as the kernel knows them and whatever Swarm believes."""
        found = []
        for process in self._processes():
            with contextlib.suppress(psutil.Error):
                if process.cmdline()[1:3] == ["/usr/local/bin/viewfuse", "fusion"]:
                    found.append(process)
        return found

    def _processes(self) -> list[psutil.Process]:
        namespaces = self._namespaces
        return psutil.Process(namespaces.pid).children(recursive=True) if namespaces else []
