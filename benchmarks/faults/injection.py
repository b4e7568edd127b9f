"""The kinds of fault, and a seeded plan of them. Each fault ends with an operator's repair."""

import contextlib
import os
import random
import signal
import threading
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

import psutil

from benchmarks.faults.live_site import SERVER, LiveSite, Scenes, cameras_of
from tests.support.proxy import Proxy

WHOLE_SITE = ""
_SHORT_S, _LONG_S = (1.0, 10.0), (10.0, 40.0)


@dataclass(frozen=True)
class Fault:
    kind: str
    target: str
    """A camera, a scene or `WHOLE_SITE`."""
    start_s: float
    """Since the campaign began."""
    length_s: float
    severity: float
    """From 0 to 1. It sets the delay, the overload or the manner of damage."""

    def __str__(self) -> str:
        where = f" at {self.target}" if self.target else ""
        return (
            f"{self.start_s:.0f} s: {self.kind}{where} for {self.length_s:.0f} s, "
            f"severity {self.severity:.2f}"
        )

    def inflict(self, site: LiveSite, abort: threading.Event) -> None:
        """Returns after the repair, which `abort` brings forward."""
        end_s = time.monotonic() + self.length_s

        def wait(seconds: float = self.length_s) -> bool:
            aborted = abort.wait(min(seconds, end_s - time.monotonic()))
            return not aborted and time.monotonic() < end_s

        KINDS[self.kind].inflict(site, self, wait)


Wait = Callable[..., bool]
"""Sleeps for some seconds, or to the fault's end. Returns whether the fault goes on."""


def _signal(process: psutil.Process | None, number: int) -> None:
    with contextlib.suppress(psutil.NoSuchProcess):
        if process:
            process.send_signal(number)


def _running(site: LiveSite, fault: Fault, wait: Wait) -> psutil.Process | None:
    """An earlier fault may have ended the process, and `up` pauses before it starts another."""
    while not (process := site.process(fault.target or SERVER)) and wait(0.2):
        pass
    return process


def _kill(site: LiveSite, fault: Fault, wait: Wait) -> None:
    _signal(_running(site, fault, wait), signal.SIGKILL)


def _stop(site: LiveSite, fault: Fault, wait: Wait) -> None:
    _pause(_running(site, fault, wait), wait)


def _pause(process: psutil.Process | None, wait: Callable[[], bool]) -> None:
    _signal(process, signal.SIGSTOP)
    wait()
    _signal(process, signal.SIGCONT)


def _overload(site: LiveSite, fault: Fault, wait: Wait) -> None:
    """The process runs for 20 ms at a time, and gets from a tenth to a hundredth of a core."""
    while wait(0.02):
        _pause(_running(site, fault, wait), partial(wait, 0.2 + 1.8 * fault.severity))


def _kill_camera(site: LiveSite, fault: Fault, wait: Wait) -> None:
    camera = site.cameras[fault.target]
    camera.off = True
    _signal(camera.process, signal.SIGKILL)
    wait()
    camera.off = False


def _stop_camera(site: LiveSite, fault: Fault, wait: Wait) -> None:
    _pause(site.cameras[fault.target].process, wait)


def _proxies(site: LiveSite, fault: Fault) -> list[Proxy]:
    proxies = site.streams if KINDS[fault.kind].part == "stream" else site.links
    return [proxy for name, proxy in proxies.items() if fault.target in (WHOLE_SITE, name)]


def _delay(site: LiveSite, fault: Fault, wait: Wait) -> None:
    for proxy in _proxies(site, fault):
        proxy.delay_s = 0.2 + 2.8 * fault.severity
    wait()
    for proxy in _proxies(site, fault):
        proxy.delay_s = 0.0


def _cut(site: LiveSite, fault: Fault, wait: Wait) -> None:
    """In half of the cuts the connections are lost, and what was on its way with them."""
    for proxy in _proxies(site, fault):
        proxy.cut = True
    wait()
    for proxy in _proxies(site, fault):
        if fault.severity > 0.5:
            proxy.hang_up()
        proxy.mend()


def _fill_disk(site: LiveSite, _fault: Fault, wait: Wait) -> None:
    filler = site.folder / "state" / "filler"
    with filler.open("wb", buffering=0) as file:
        # The server makes room by deleting old clips, so the filler keeps growing.
        while wait(0.1):
            with contextlib.suppress(OSError):
                while True:
                    file.write(bytes(1 << 20))
    filler.unlink()


def _damage(pattern: str, site: LiveSite, fault: Fault, wait: Wait, *, restore: bool) -> None:
    """Overwrites the start or the second half of a file, and kills the server, which reads it."""
    paths = list(site.folder.glob(pattern.format(scene=fault.target)))
    if not paths:
        raise FileNotFoundError(f"The site has no {pattern} to damage.")
    sound = {path: path.read_bytes() for path in paths}
    for path, content in sound.items():
        half = len(content) // 2
        noise = random.Random(fault.severity).randbytes(half)
        _overwrite(path, noise, half if fault.severity < 0.5 else 0)
    # The server first runs on for a while with the damage.
    wait(fault.length_s / 4)
    _signal(site.process(SERVER), signal.SIGKILL)
    wait()
    if restore:
        for path, content in sound.items():
            _overwrite(path, content, 0)
    if pattern.endswith(".model"):
        _signal(site.process(SERVER), signal.SIGTERM)


def _overwrite(path: Path, content: bytes, offset: int) -> None:
    """In place, which also works on a full disk."""
    with path.open("r+b") as file:
        os.pwrite(file.fileno(), content, offset)


@dataclass(frozen=True)
class FaultKind:
    part: str
    """Faults overlap, but not on the same part of the same target."""
    scope: Literal["camera", "scene", "site"]
    weight: float
    inflict: Callable[[LiveSite, Fault, Wait], None]


def _file(pattern: str, *, restore: bool) -> FaultKind:
    """A file that is not restored is one that the server has to rebuild."""
    part, scope = ("models", "scene") if "{scene}" in pattern else (pattern, "site")
    return FaultKind(part, scope, 1.5, partial(_damage, pattern, restore=restore))


# A fault of the server takes out every scene, so those are rarer, or few bolts would be seen live.
KINDS = {
    "server-killed": FaultKind("server", "site", 3, _kill),
    "server-stopped": FaultKind("server", "site", 3, _stop),
    "server-overloaded": FaultKind("server", "site", 1.5, _overload),
    "edge-killed": FaultKind("edge", "camera", 10, _kill),
    "edge-stopped": FaultKind("edge", "camera", 10, _stop),
    "edge-overloaded": FaultKind("edge", "camera", 10, _overload),
    "camera-killed": FaultKind("camera", "camera", 8, _kill_camera),
    "camera-stopped": FaultKind("camera", "camera", 6, _stop_camera),
    "stream-delayed": FaultKind("stream", "camera", 7, _delay),
    "stream-cut": FaultKind("stream", "camera", 7, _cut),
    "link-delayed": FaultKind("link", "camera", 9, _delay),
    "link-cut": FaultKind("link", "camera", 10, _cut),
    "all-links-cut": FaultKind("link", "site", 2, _cut),
    "disk-full": FaultKind("disk", "site", 6, _fill_disk),
    "model-damaged": _file("state/scenes/{scene}/models/*.model", restore=True),
    "index-damaged": _file("state/scenes/{scene}/models/index.json", restore=False),
    "events-damaged": _file("state/servers/main/events.sqlite", restore=False),
    "logins-damaged": _file("state/servers/main/logins.sqlite", restore=True),
    "config-damaged": _file("viewfuse.yml", restore=True),
}


def plan(
    seed: int, count: int, scenes: Scenes, spacing_s: float, kinds: Collection[str] = KINDS
) -> list[Fault]:
    """Faults that start `spacing_s` apart on average. Half of them are as short as a blip."""
    dice, faults, start_s = random.Random(seed), [], 0.0
    targets = {"camera": cameras_of(scenes), "scene": list(scenes), "site": [WHOLE_SITE]}
    while len(faults) < count:
        [kind] = dice.choices(list(kinds), [KINDS[each].weight for each in kinds])
        target = dice.choice(targets[KINDS[kind].scope])
        length_s = dice.uniform(*dice.choice((_SHORT_S, _LONG_S)))
        fault = Fault(kind, target, start_s, length_s, dice.random())
        if not any(_collide(earlier, fault) for earlier in faults):
            faults.append(fault)
        start_s += dice.uniform(0, 2 * spacing_s)
    return faults


def _collide(earlier: Fault, later: Fault) -> bool:
    return (
        later.start_s < earlier.start_s + earlier.length_s + 1
        and KINDS[earlier.kind].part == KINDS[later.kind].part
        and (earlier.target == later.target or WHOLE_SITE in (earlier.target, later.target))
    )
