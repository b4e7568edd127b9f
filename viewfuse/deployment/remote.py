"""Reaching the servers of a Swarm stack, for the commands that read or change what they store.

A database with a write-ahead log may be opened on one machine only. So these commands run in the
server's own container, through `docker exec`, where this module is also the receiving end.
"""

import json
import pickle
import subprocess
import sys
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import IO, Any, TypeVar, cast

from common.config.folder import Site, load_config
from common.errors import InputError, ViewfuseError
from viewfuse.deployment.stack import SITE_IN_CONTAINER, ServiceStack, fingerprint
from viewfuse.deployment.swarm import STACK

SITE_THERE = Site(Path(SITE_IN_CONTAINER))
_ANSWER_S = 30
_Commands = TypeVar("_Commands")


class ServerContainer:
    """The running container of one of a site's servers."""

    def __init__(self, site: Site, server: str) -> None:
        services = ServiceStack(site, load_config(site).config, "", ()).servers
        service = f"{STACK}_{services[server]}"
        here = _ask(
            ["info", "--format", "{{.Swarm.NodeID}}"], "Run this where Docker reaches a manager."
        )
        ids = _ask(
            ["service", "ps", "--quiet", "--filter", "desired-state=running", service],
            f"{site.folder} is deployed to Swarm, so run this on a manager. If it no longer runs "
            f"under Swarm, delete {site.folder / 'deploy/deployment.json'}.",
        ).split()
        tasks = json.loads(_ask(["inspect", "--type", "task", *ids], "Try again.")) if ids else []
        task = next((each for each in tasks if each["Status"]["State"] == "running"), None)
        if task is None:
            raise ViewfuseError(
                f'Nothing was done. Server "{server}" is not running. Try again when '
                f"`docker service ps {service}` says that it is."
            )
        key = f"{STACK}_{fingerprint(site, site.server_key.read_bytes())}"
        if key not in (each["SecretName"] for each in task["Spec"]["ContainerSpec"]["Secrets"]):
            raise InputError(
                f"Nothing was done. This Swarm's stack {STACK} runs another site than "
                f"{site.folder}. Name that site's folder, or use a manager of this site's Swarm."
            )
        engine = []
        if task["NodeID"] != here:
            hostname = ["node", "inspect", "--format", "{{.Description.Hostname}}", task["NodeID"]]
            node = _ask(hostname, "Try again.")
            engine = [f"--context={node}"]
            _ask(
                [*engine, "version"],
                f'Server "{server}" runs on {node}. Give Docker a way there with:\n'
                f"  docker context create {node} --docker host=ssh://USER@{node}",
            )
        container = task["Status"]["ContainerStatus"]["ContainerID"]
        self._exec = ["docker", *engine, "exec", "--interactive", container]
        self._server = server

    def call(self, make: Callable[[], object], method: str, arguments: list[object]) -> str:
        """What `make().method(*arguments)` returns there. Passwords go by standard input."""
        request = pickle.dumps((make, method, arguments), protocol=5)
        done = self._run(["python", "-m", __name__], request, subprocess.PIPE)
        sys.stderr.write(done.stderr.decode(errors="replace"))
        return done.stdout.decode(errors="replace").rstrip("\n")

    def back_up(self, file: IO[bytes]) -> list[str]:
        """Write a backup of what the container sees to `file`. Returns its warnings."""
        # In its own folder, the next server deletes what a lost machine leaves of the backup.
        folders = SITE_THERE.folder, SITE_THERE.server_state(self._server)
        script = (
            'f="$1/.backup-$$.partial"; trap \'rm -f "$f"\' EXIT; '
            'viewfuse backup "$0" "$f" --replace >/dev/null && cat "$f"'
        )
        said = self._run(["sh", "-c", script, *map(str, folders)], b"", file).stderr
        return [line.removeprefix("warning: ") for line in said.decode().splitlines()]

    def _run(
        self, command: list[str], given: bytes, output: IO[bytes] | int
    ) -> subprocess.CompletedProcess[bytes]:
        done = subprocess.run(
            [*self._exec, *command], input=given, stdout=output, stderr=subprocess.PIPE
        )
        if done.returncode:
            said = done.stderr.decode(errors="replace").strip().removeprefix("error: ")
            raise ViewfuseError(f'On server "{self._server}": {said or "it stopped. Try again."}')
        return done


def _ask(arguments: list[str], remedy: str) -> str:
    try:
        done = subprocess.run(
            ["docker", *arguments], capture_output=True, text=True, timeout=_ANSWER_S
        )
    except FileNotFoundError:
        said = "it is not installed"
    except subprocess.TimeoutExpired:
        said = f"no answer in {_ANSWER_S} s"
    else:
        if not done.returncode:
            return done.stdout.strip()
        said = done.stderr.strip().rpartition("\n")[2].rstrip(".")
    raise ViewfuseError(f"Nothing was done. Docker failed: {said}.\n{remedy}")


def on_servers(site: Site, makers: Mapping[str, Callable[[], _Commands]]) -> _Commands:
    """Stands for the object that each server's maker gives in that server's container.

    Its methods must return the text to print. A function among their arguments, which asks for
    a password, is called here and once.
    """
    return cast(_Commands, _Forwarder(site, makers))


class _Forwarder:
    def __init__(self, site: Site, makers: Mapping[str, Callable[[], object]]) -> None:
        self._makers = makers
        self._containers = {server: ServerContainer(site, server) for server in makers}

    def __getattr__(self, method: str) -> Callable[..., str]:
        return partial(self._call, method)

    def _call(self, method: str, *given: Any) -> str:
        arguments = [partial(str, each()) if callable(each) else each for each in given]
        answers, failures = [], []
        for server, container in self._containers.items():
            heading = f'On server "{server}":\n' if len(self._containers) > 1 else ""
            try:
                answers.append(heading + container.call(self._makers[server], method, arguments))
            except ViewfuseError as error:
                failures.append(str(error))
        if failures:
            sys.stdout.writelines(f"{answer}\n" for answer in answers)
            raise ViewfuseError("\n".join(failures))
        return "\n".join(answers)


def _answer() -> None:
    make, method, arguments = pickle.load(sys.stdin.buffer)
    try:
        print(getattr(make(), method)(*arguments))
    except (ViewfuseError, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    _answer()
