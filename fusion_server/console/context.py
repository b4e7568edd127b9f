"""What the routes work with: the server, the cached status, and the role that each needs."""

import asyncio
import gzip
import logging
import math
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Annotated

from fastapi import Depends, HTTPException, Request, Security
from fastapi.security import HTTPBearer
from pydantic import TypeAdapter

from common.config.folder import Site
from common.errors import ViewfuseError
from fusion_server.console.access.logins import LoginStore
from fusion_server.console.access.middleware import SessionCookies
from fusion_server.console.access.throttle import LoginThrottle
from fusion_server.console.access.users import Caller, Role, SceneLimit
from fusion_server.console.schemas import Event, SceneGlance, glance
from fusion_server.console.viewing import ViewingTracker
from fusion_server.control.channel import ControlClient, NoAnswerError
from fusion_server.control.requests import (
    NEWEST_ALARMS,
    EventRequests,
    HoursRequests,
    ModelRequests,
    ServerOverview,
    ServerRequests,
)
from fusion_server.domain.status import SceneStatus
from fusion_server.store.evidence_files import EvidenceFiles
from fusion_server.store.queries import ReadOnlyDatabase, StoreReader
from fusion_server.store.records import Blindness, NotFoundError, SceneBrief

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
    """The state of the server. Scenes come worst first.

    `revision` rises whenever a stored event may have changed.
    """

    server: str
    time_s: float
    revision: int
    faults: list[str]
    alarms: Alarms
    scenes: list[SceneGlance]


@dataclass(frozen=True, slots=True)
class CachedStatus:
    """One status: encoded for the response, and by scene."""

    json: bytes
    gzipped: bytes
    scenes: Mapping[str, tuple[SceneGlance, SceneStatus]]
    overview: ServerOverview


_as_json = TypeAdapter(Status).dump_json


class StatusCache:
    """The status that all open consoles share, or the error with which the server gave none."""

    def __init__(self, events: EventRequests) -> None:
        self._events = events
        self._fetching = asyncio.Lock()
        self._latest: CachedStatus | str = ""
        self._limited: dict[tuple[str, ...], CachedStatus] = {}
        self._fetched_s = self._expires_s = self._changed_s = -math.inf

    def invalidate(self) -> None:
        """Call it after an action, so that whoever acted sees the result at once."""
        self._changed_s = time.monotonic()

    async def get(self, root: str, limit: SceneLimit = None) -> CachedStatus:
        """Fails if scoring does not answer, so that a stuck server never looks calm."""
        async with self._fetching:
            now_s = time.monotonic()
            if now_s >= self._expires_s or self._changed_s >= self._fetched_s:
                try:
                    # Not on the routes' threads, which may all be waiting for pictures.
                    self._latest = await asyncio.to_thread(self._fetch, root)
                    # A small site's status is cheap, and so can be fresher.
                    self._expires_s = now_s + min(0.2 + len(self._latest.scenes) / 100, 1.0)
                except ViewfuseError as error:
                    # The requests that queued meanwhile fail too, without a timeout each.
                    self._latest, self._expires_s = str(error), time.monotonic() + 0.2
                self._fetched_s, self._limited = now_s, {}
            if isinstance(self._latest, str):
                raise ViewfuseError(self._latest)
            if limit is None:
                return self._latest
            if limit not in self._limited:
                overview = self._latest.overview
                self._limited[limit] = await asyncio.to_thread(self._narrow, overview, limit, root)
            return self._limited[limit]

    def _fetch(self, root: str) -> CachedStatus:
        return self._encode(self._events.overview(), root)

    def _narrow(self, overview: ServerOverview, limit: tuple[str, ...], root: str) -> CachedStatus:
        """The server's faults may name other scenes, so they are told without their details."""
        server, alarms = overview.status, overview.alarms
        scenes = tuple(scene for scene in server.scenes if scene.name in limit)
        troubles = {
            "You are limited to scenes that this server does not have": not scenes,
            "The server has a fault": any(
                (server.config_error, *server.faults.values(), overview.heartbeat_error)
            ),
            "Some notifications are not being delivered": overview.failing_targets,
        }
        faults = {text: f"{text}. Tell an administrator." for text, has in troubles.items() if has}
        narrowed = replace(
            overview,
            status=replace(server, scenes=scenes, config_error="", faults=faults),
            alarms=self._events.alarms(NEWEST_ALARMS, list(limit)) if alarms.count else alarms,
            blind_alarms=[alarm for alarm in overview.blind_alarms if alarm.scene in limit],
            failing_targets=(),
            heartbeat_error="",
        )
        return self._encode(narrowed, root)

    @staticmethod
    def _encode(overview: ServerOverview, root: str) -> CachedStatus:
        server, pictures, quiet = overview.status, overview.pictures, overview.quiet
        scenes = {
            scene.name: (glance(scene, pictures[scene.name], quiet[scene.name]), scene)
            for scene in server.scenes
            if scene.name in pictures and scene.name in quiet
        }
        newest = [Event.of(event, root) for event in overview.alarms.newest]
        faults = [server.config_error, *server.faults.values()]
        if overview.failing_targets:
            faults.append(f"Notifications do not reach {', '.join(overview.failing_targets)}.")
        if overview.heartbeat_error:
            faults.append(f"The heartbeat address cannot be called. {overview.heartbeat_error}")
        faults += _scene_faults(server.scenes, overview.degraded_views)
        status = Status(
            server=server.name,
            time_s=server.time_s,
            revision=overview.revision,
            faults=[fault for fault in faults if fault],
            alarms=Alarms(overview.alarms.count, newest, list(overview.blind_alarms)),
            scenes=sorted((scene for scene, _ in scenes.values()), key=_worst_first),
        )
        json = _as_json(status)
        return CachedStatus(json, gzip.compress(json, 1), scenes, overview)


def _scene_faults(
    scenes: Sequence[SceneStatus], degraded_views: Mapping[str, Sequence[str]]
) -> list[str]:
    """Lost models and failing detectors, and the cameras whose outage was notified."""
    faults = [
        f"{scene.display_name or scene.name}: {scene.fault}" for scene in scenes if scene.fault
    ]
    views = [
        f"{scene.display_name or scene.name}/{camera.display_name or camera.name} "
        f"({camera.cause.replace('_', ' ')}, {camera.coverage:.0%} scored)"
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
    return not scene.event_active, _STATES.index(scene.state), _natural_sort_key(scene.name)


@lru_cache(maxsize=4096)
def _natural_sort_key(name: str) -> str:
    """So that gate-2 comes before gate-10."""
    return re.sub(r"\d+", lambda number: number[0].zfill(12), name.lower())


log = logging.getLogger(__name__)


class ConsoleContext:
    """The objects that routes use. `events`, `models` and `server` send requests to the server."""

    def __init__(self, site: Site, server: str, client: ControlClient, logins: LoginStore) -> None:
        self.site = site
        self.url = ""
        """The console's address as users open it, which follows the config."""
        self.events: EventRequests = client.proxy(EventRequests)
        self.models: ModelRequests = client.proxy(ModelRequests)
        self.hours: HoursRequests = client.proxy(HoursRequests)
        self.server: ServerRequests = client.proxy(ServerRequests)
        folder = site.server_state(server)
        database = ReadOnlyDatabase(folder, self.events.report_damage)
        self.store = StoreReader(database, EvidenceFiles(folder), site)
        self.status = StatusCache(self.events)
        self.logins = logins
        self.cookies = SessionCookies(logins.secret, lambda: self.url)
        self.throttle = LoginThrottle(logins, self.cookies)
        self._viewings = ViewingTracker()

    def scenes(
        self, caller: Caller, only: str | None = None
    ) -> tuple[list[str], dict[str, SceneBrief]]:
        """The scenes that a timeline or a report covers, in order, and all of the server's."""
        served = self.events.scenes()
        if only is not None and not (only in served and caller.sees(only)):
            raise NotFoundError("This server has no such scene.")
        return [only] if only else sorted(
            filter(caller.sees, served), key=_natural_sort_key
        ), served

    def audit(self, who: str, action: str, **details: str) -> None:
        """Record an action. If the server is stuck it is logged, so that users can still log in."""
        try:
            self.events.audit(who, action, **details)
        except NoAnswerError:
            log.warning("not in the audit trail: %r %s %r", who, action, details)

    def audit_viewing(
        self, who: str, action: str, scene: str, camera: str, event: str = ""
    ) -> None:
        """Record the start of a viewing, and not each request that it takes."""
        if self._viewings.is_new((who, scene, camera, event), time.monotonic()):
            self.audit(who, action, scene=scene, event=event, detail=camera)


TOKEN_SCHEME = HTTPBearer(
    scheme_name="token",
    description="An API token, from `viewfuse token add` or the console's settings.",
    auto_error=False,
)
"""This only describes the API. `AuthMiddleware` checks the token or the cookie."""


# These are coroutines because FastAPI would run each plain function on another thread.
async def _context(request: Request) -> ConsoleContext:
    context: ConsoleContext = request.app.state.context
    return context


async def _caller(request: Request) -> Caller:
    caller: Caller = request.state.caller
    return caller


Console = Annotated[ConsoleContext, Depends(_context)]
Anyone = Annotated[Caller, Depends(_caller)]


async def _admin(caller: Anyone, _: Annotated[object, Depends(TOKEN_SCHEME)]) -> Caller:
    if caller.role is not Role.ADMIN:
        raise HTTPException(403, "Only an administrator may do this.")
    return caller


Admin = Annotated[Caller, Security(_admin, scopes=[Role.ADMIN.value])]
