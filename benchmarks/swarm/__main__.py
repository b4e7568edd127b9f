"""Three Docker engines in a Swarm, whose machines are killed, cut off and frozen in turn.

It fails if a scene is unwatched for over a minute, if an event, a model or a gap is lost, or if
two servers run at once. It needs root, Docker and Debian's glusterfs-server and nftables.
"""

import argparse
import contextlib
import math
import os
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import psutil

from benchmarks.report import print_table
from benchmarks.swarm.machines import ISOLATED, Machine, control_group, start_storage, start_switch
from benchmarks.swarm.site import SCENE, SCENE_LABEL, SERVER_LABEL, SwarmSite, create_site
from common.config.folder import Site
from tests.support.containers import stand_in_images, succeed
from tests.support.processes import eventually
from viewfuse.deployment.tree import build_context, write_tree

TARGET_S = 60
FAULTS = ("kill-edges", "kill-server", "isolate-server", "freeze-server")
_GROUP = "VIEWFUSE_SWARM_GROUP"
_IMAGE = "viewfuse:swarm"
_PATIENCE_S = 240


def say(text: str) -> None:
    print(f"{time.strftime('%H:%M:%S')} {text}", file=sys.stderr, flush=True)


def build_image(images: Path, group: str) -> None:
    """Fill one engine's disk. The machines get links to its files, which saves three loads."""
    builder = Machine(0, images, group)
    builder.boot()
    builder.docker("load", "--input", images / "stand-ins.tar")
    with tempfile.TemporaryDirectory(dir=images) as context:
        write_tree(Path(context), build_context(), private=False)
        options = ["--network=none", "--build-arg=PYTHON_IMAGE", "-f", "deploy/Dockerfile"]
        builder.docker("build", "-t", _IMAGE, *options, ".", cwd=context)
    builder.kill()
    (images / "built").touch()


def start_swarm(folder: Path, images: Path, shared: Path, heartbeat: str) -> list[Machine]:
    """Three managers. The second leads, so that the first server to be lost takes the leader."""
    machines = [Machine(n, folder / f"node{n}", os.environ[_GROUP], shared) for n in (1, 2, 3)]
    for machine in machines:
        (disk := machine.folder / "docker").mkdir(parents=True)
        succeed("cp", "-al", images / "docker/image", images / "docker/overlay2", disk)
        machine.boot()
        succeed("docker", "context", "create", machine.name, f"--docker=host={machine.socket}")
    first, leader, third = machines
    options = [f"--advertise-addr={leader.address}", f"--dispatcher-heartbeat={heartbeat}"]
    leader.docker("swarm", "init", *options)
    token = leader.docker("swarm", "join-token", "--quiet", "manager").strip()
    for machine in (first, third):
        machine.docker("swarm", "join", "--token", token, leader.address)
    return machines


@contextlib.contextmanager
def failing(machine: Machine, how: str) -> Iterator[None]:
    fail, repair = {
        "kill": (machine.kill, machine.boot),
        "isolate": [partial(machine.set_isolated, isolated=each) for each in (True, False)],
        "freeze": [partial(machine.set_frozen, frozen=each) for each in (True, False)],
    }[how]
    fail()
    yield
    repair()


def event_ids(swarm: SwarmSite, server: Machine) -> set[str]:
    return {event["id"] for event in swarm.listed(server, "events")}


def is_settled(machines: Sequence[Machine]) -> bool:
    """Whether all managers see all nodes. One that returns may force an election first."""
    time.sleep(3)
    for machine in machines:
        try:
            states = machine.docker("node", "ls", "--format", "{{.Status}} {{.ManagerStatus}}")
        except AssertionError:
            return False
        if set(states.splitlines()) != {"Ready Leader", "Ready Reachable"}:
            return False
    return True


def survive(swarm: SwarmSite, server: Machine, fault: str) -> tuple[Machine, Sequence[object]]:
    """Returns where the server runs afterwards, and the report's row."""
    how, what = fault.split("-")
    victim = server if what == "server" else swarm.machines[2]
    others = [machine for machine in swarm.machines if machine is not victim]
    earlier = event_ids(swarm, server)
    eventually(lambda: event_ids(swarm, server) - earlier, "a new event", _PATIENCE_S)
    events, models = event_ids(swarm, server), swarm.model_versions(server)
    leads = swarm.desk.docker("node", "inspect", "-f", "{{.ManagerStatus.Leader}}", victim.name)
    old = victim.servers()
    assert len(old) == (what == "server"), f"{victim.name} runs {len(old)} servers"
    say(f"{fault}: {victim.name}")
    failed_s = time.time()
    with failing(victim, how):
        server = eventually(lambda: swarm.watching(failed_s, others), "watching", _PATIENCE_S)
        took_s = time.time() - failed_s
        say(f"watched again after {took_s:.0f} s, by {server.name}")
        alive = [
            each for each in old if each.is_running() and each.status() != psutil.STATUS_ZOMBIE
        ]
        assert not alive, "the earlier server is alive beside the new one"

    eventually(partial(is_settled, swarm.machines), "the machine's return", _PATIENCE_S)
    server = eventually(lambda: swarm.watching(0, swarm.machines), "watching", _PATIENCE_S)
    assert events <= event_ids(swarm, server), "events were lost"
    assert swarm.model_versions(server) == models, "the model was lost"
    gaps = [
        gap
        for gap in swarm.listed(server, "gaps")
        if gap["start_s"] < failed_s + took_s and (gap["end_s"] or math.inf) > failed_s
    ]
    # Seeing that the scene is watched again takes a few seconds.
    for time_s in range(int(failed_s) + 2, int(failed_s + took_s) - 5):
        covered = any(gap["start_s"] <= time_s <= (gap["end_s"] or math.inf) for gap in gaps)
        assert covered, f"no gap was recorded at {time_s}: {gaps}"
    causes = ", ".join(dict.fromkeys(gap["cause"] for gap in reversed(gaps)))
    late_s = round(sum(gap["scored_late_s"] for gap in gaps))
    row = fault, leads.strip(), round(took_s), causes, late_s, len(events)
    return server, row


def check_restore(swarm: SwarmSite, server: Machine, folder: Path, shared: Path) -> None:
    """Back the site up, remove the stack, and run the backup on an empty folder of the storage."""
    events, restored = event_ids(swarm, server), Site(folder / "restored")
    swarm.viewfuse("backup", swarm.site.folder, folder / "site.zip")
    swarm.viewfuse("restore", folder / "site.zip", restored.folder)
    with contextlib.closing(sqlite3.connect(restored.server_state("main") / "events.sqlite")) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    models = [
        {path.name: path.read_bytes() for path in site.scene_state(SCENE).rglob("*.model")}
        for site in (swarm.site, restored)
    ]
    assert models[0] and models[0] == models[1], "the model's file has changed"  # noqa: PT018
    swarm.desk.docker("stack", "rm", "viewfuse")
    eventually(
        lambda: not any("viewfuse" in each.docker("network", "ls") for each in swarm.machines),
        "the stack's end",
        _PATIENCE_S,
    )
    swarm.site = restored
    swarm.deploy(shared / "restored")
    server = eventually(lambda: swarm.watching(0, swarm.machines), "watching", _PATIENCE_S)
    assert events <= event_ids(swarm, server), "the restored site lacks events"
    assert "night-desk" in swarm.viewfuse("user", "list", restored.folder)
    say(f"restored, with {len(events)} events")


def run(folder: Path, images: Path, options: argparse.Namespace) -> list[Sequence[object]]:
    start_switch()
    os.environ |= {"DOCKER_CONFIG": str(folder / "client"), "DOCKER_BUILDKIT": "0"}
    if not (images / "built").exists():
        say("building the image")
        build_image(images, os.environ[_GROUP])
    os.environ["VIEWFUSE_IMAGE"] = _IMAGE
    shared = start_storage(folder / "storage")
    desk, second, third = machines = start_swarm(folder, images, shared, options.heartbeat)
    say("training")
    swarm = SwarmSite(create_site(folder), desk, machines)
    swarm.label(desk, "viewfuse.monitoring")
    swarm.label(second, SERVER_LABEL)
    # The edges end up on the first machine, so that no server is lost together with them.
    swarm.label(third if "kill-edges" in options.faults else desk, SCENE_LABEL)
    try:
        say("deploying")
        swarm.deploy(shared / "viewfuse")
        server = eventually(lambda: swarm.watching(0, [second]), "watching", _PATIENCE_S)
        # Given only now, so that the tasks are known to have started apart.
        swarm.label(desk, SCENE_LABEL)
        swarm.label(third, SERVER_LABEL)
        (password := folder / "password").write_text("a long enough password\n")
        swarm.viewfuse("user", "add", swarm.site.folder, "night-desk", "--password-file", password)
        swarm.token = swarm.viewfuse("token", "add", swarm.site.folder, "benchmark").strip()
        rows = []
        for fault in sorted(set(options.faults), key=FAULTS.index):
            server, row = survive(swarm, server, fault)
            say(str(row))
            rows.append(row)
        check_restore(swarm, server, folder, shared)
    except BaseException:
        subprocess.run(["docker", "--host", desk.socket, "stack", "ps", "--no-trunc", "viewfuse"])
        raise
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", nargs="+", choices=FAULTS, default=FAULTS, metavar="FAULT")
    parser.add_argument("--heartbeat", default="2s", help="the Swarm's; Docker's default is 5s")
    parser.add_argument("--keep", type=Path, help="a new folder in which disks and logs stay")
    parser.add_argument("--images", type=Path, help="keep the image there, or use the one there")
    options = parser.parse_args()
    if _GROUP in os.environ:
        rows = run(options.keep, options.images, options)
        header = ["fault", "the leader", "unwatched, s", "gap", "scored late, s", "events kept"]
        print_table(header, rows)
        sys.exit("That is over a minute." if max(row[2] for row in rows) > TARGET_S else None)
    if options.keep and options.keep.exists():
        parser.error(f"{options.keep} exists. Name a new folder for --keep.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.ExitStack() as stack:
        folder = (
            options.keep or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        ).resolve()
        images = (options.images or folder / "images").resolve()
        for each in (folder, images):
            each.mkdir(parents=True, exist_ok=True)
        names = stand_in_images()
        if not (images / "built").exists():
            succeed("docker", "save", "--output", images / "stand-ins.tar", *names.values())
        # The shell is the first process there, and reaps the daemons' orphans.
        command = [*ISOLATED, "sh", "-c", '"$@"; exit $?', "sh", *sys.orig_argv]
        environment = os.environ | names | {_GROUP: stack.enter_context(control_group())}
        ended = subprocess.run(
            [*command, f"--keep={folder}", f"--images={images}"], env=environment
        )
    sys.exit(ended.returncode)


if __name__ == "__main__":
    main()
