"""The status that every open console polls. It is made once, however many ask."""

import asyncio
import gzip
import math
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from pydantic import TypeAdapter

from fusion_server.console.schemas import Event, SceneGlance, glance
from fusion_server.domain.status import SceneStatus
from fusion_server.events.commands import EventService
from fusion_server.ingest.service import FusionService
from fusion_server.notify.notices import cause_words
from fusion_server.store.records import Blindness

_NEWEST_ALARMS = 5
_MOST_NAMED = 3
_STATES = ("blind", "degraded", "learning", "watching")


@dataclass(frozen=True, slots=True)
class Alarms:
    """What waits to be acknowledged: how many events, the newest of them, and blind scenes."""

    count: int
    events: list[Event]
    blind: list[Blindness]


@dataclass(frozen=True, slots=True)
class Status:
    """The scenes come worst first. `revision` rises whenever a stored event may have changed."""

    server: str
    time_s: float
    revision: int
    faults: list[str]
    alarms: Alarms
    scenes: list[SceneGlance]


@dataclass(frozen=True, slots=True)
class CachedStatus:
    json: bytes
    gzipped: bytes
    scenes: Mapping[str, tuple[SceneGlance, SceneStatus]]


_as_json = TypeAdapter(Status).dump_json


class StatusCache:
    def __init__(self, service: FusionService, store: EventService) -> None:
        self._service = service
        self._store = store
        self._making = asyncio.Lock()
        self._posting: CachedStatus | None = None
        self._made_s = self._changed_s = -math.inf

    def outdate(self) -> None:
        """Call it after an action, so that whoever acted sees the result at once."""
        self._changed_s = time.monotonic()

    async def posting(self, root: str) -> CachedStatus:
        """Fails if scoring does not answer, so that a stuck server never looks calm."""
        async with self._making:
            now_s = time.monotonic()
            if self._posting is None or not self._changed_s < self._made_s > now_s - self._life_s:
                # Not on the routes' threads, which may all be waiting for pictures.
                self._posting = await asyncio.to_thread(self._make, root)
                self._made_s = now_s
            return self._posting

    @property
    def _life_s(self) -> float:
        """A small site's status is cheap, and so can be fresher."""
        return min(0.2 + len(self._service.scenes) / 100, 1.0)

    def _make(self, root: str) -> CachedStatus:
        revision = self._store.revision
        server = self._service.status()
        configs, quiet = self._service.config_snapshot.config.scenes, self._store.quiet_states()
        scenes = {
            scene.name: (glance(scene, configs[scene.name], quiet[scene.name]), scene)
            for scene in server.scenes
            if scene.name in configs and scene.name in quiet
        }
        alarms = self._store.alarms(_NEWEST_ALARMS)
        newest = [Event.of(event, root) for event in alarms.newest]
        faults = [server.config_error, *server.faults.values()]
        if failing := [target.name for target in self._store.targets() if target.error]:
            faults.append(f"Notifications do not reach {', '.join(failing)}.")
        if error := self._store.heartbeat_error():
            faults.append(f"The heartbeat address cannot be called. {error}")
        faults += _scene_faults(server.scenes, self._store.degraded_views())
        status = Status(
            server=server.name,
            time_s=server.time_s,
            revision=revision,
            faults=[fault for fault in faults if fault],
            alarms=Alarms(alarms.count, newest, self._store.blind_alarms()),
            scenes=sorted((scene for scene, _ in scenes.values()), key=_worst_first),
        )
        json = _as_json(status)
        return CachedStatus(json, gzip.compress(json, 1), scenes)


def _scene_faults(
    scenes: Sequence[SceneStatus], degraded_views: Mapping[str, Sequence[str]]
) -> list[str]:
    """Lost models and failing detectors, and the cameras whose loss people have been told of."""
    faults = [f"{scene.name}: {scene.fault}" for scene in scenes if scene.fault]
    views = [
        f"{scene.name}/{camera.name} ({cause_words(camera.cause)}, {camera.coverage:.0%} scored)"
        for scene in scenes
        if scene.state == "degraded"
        for camera in scene.cameras
        if camera.cause and camera.name in degraded_views.get(scene.name, ())
    ]
    if more := len(faults[_MOST_NAMED:]):
        faults[_MOST_NAMED:] = [f"{more} more scenes have a fault."]
    if more := len(views[_MOST_NAMED:]):
        views[_MOST_NAMED:] = [f"{more} more"]
    return [*faults, f"Not watched in full: {', '.join(views)}." if views else ""]


def _worst_first(scene: SceneGlance) -> tuple[bool, int, str]:
    return not scene.event_active, _STATES.index(scene.state), _in_counting_order(scene.name)


@lru_cache(maxsize=4096)
def _in_counting_order(name: str) -> str:
    """So that gate-2 comes before gate-10."""
    return re.sub(r"\d+", lambda number: number[0].zfill(12), name.lower())
