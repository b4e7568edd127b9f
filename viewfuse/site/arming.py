"""Arming and muting from the command line, in the database of each server that it concerns."""

import re
import secrets
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from common.config.folder import Site, load_config
from common.errors import InputError
from fusion_server.app.takeover import runs_here
from fusion_server.store.database import Database
from fusion_server.store.flags import Flags
from fusion_server.store.overrides import Overrides, quiet_state
from fusion_server.store.records import QuietState
from viewfuse.site.access import shell_user
from viewfuse.site.status import fetch_status

_TIME = re.compile(r"(\d{4}-\d\d-\d\d[ T]+)?(\d\d?)[:.](\d\d)(:\d\d)?\s*(Z|[+-]\d\d:?\d\d)?", re.I)


class SiteArming:
    """The arming and the mutes of some of a site's scenes. The methods return the text to print.

    With no scene named they concern all scenes, or all those of `server`.
    """

    def __init__(self, site: Site, scenes: Sequence[str], server: str | None) -> None:
        self._site = site
        self._config = config = load_config(site).config
        self._named = list(dict.fromkeys(scenes))
        self._servers = [config.server_name(server)] if server else list(config.servers)
        self._scenes = {name: config.scene(name) for name in self._named or config.scenes}
        for name, scene in list(self._scenes.items()):
            if scene.server not in self._servers and self._named:
                raise InputError(f'Scene "{name}" is on server "{scene.server}". Drop --server.')
            if scene.server not in self._servers:
                del self._scenes[name]
        if self._named:
            self._servers = sorted({scene.server for scene in self._scenes.values()})
        for name in self._servers:
            if not runs_here(site, name) and fetch_status(config.servers[name]):
                raise InputError(
                    f'Nothing was done. Server "{name}" runs from another folder or machine. Run '
                    "this command there, or use its console. --server chooses one server."
                )

    def set_armed(self, armed: bool) -> str:
        for server in self._servers:
            with self._changing(server) as overrides:
                for name, scene in self._scenes.items():
                    if scene.server == server:
                        overrides.set_armed(name, scene, armed, shell_user())
        return "\n".join(self._scene_lines()) or "The site has no scenes."

    def plan_mute(self, start: str | None, end: str | None, length_s: float, reason: str) -> str:
        start_s = self._instant_s(start, time.time() - 60) if start else time.time()
        end_s = self._instant_s(end, start_s) if end else start_s + length_s
        ids = {scene: secrets.token_hex(4) for scene in self._named or [""]}
        for server in self._servers:
            with self._changing(server) as overrides:
                for scene, id in ids.items():
                    if not scene or self._scenes[scene].server == server:
                        overrides.plan_mute(scene, start_s, end_s, reason, shell_user(), id)
        return "\n".join(line for id, line in self._mute_lines().items() if id in ids.values())

    def remove_mute(self, id: str) -> str:
        id, now_s = id.strip().lower(), time.time()
        having = [s for s in self._servers if id in (m.id for m in self._read(s)[1].mutes(now_s))]
        if not having:
            raise InputError("There is no such mute. See `viewfuse mute list`.")
        for server in having:
            with self._changing(server) as overrides:
                overrides.remove_mute(id, shell_user())
        return f"Removed mute {id}."

    def summary(self) -> str:
        mutes = list(self._mute_lines().values()) or ["No mute is planned."]
        return "\n".join([*self._scene_lines(), "", *mutes])

    def _scene_lines(self) -> Iterator[str]:
        stored = {server: self._read(server) for server in self._servers}
        for name, scene in self._scenes.items():
            quiet = quiet_state(*stored[scene.server], name, scene, time.time())
            yield f"{name}: {self._describe(name, quiet)}"

    def _describe(self, scene: str, quiet: QuietState) -> str:
        text = "armed" if quiet.armed else "NOT ARMED"
        if quiet.by_hand:
            end_s = quiet.by_hand.end_s
            until = f"its schedule takes over at {self._clock(scene, end_s)}" if end_s else ""
            text += f", by {quiet.by_hand.who}, until {until or 'it is armed'}"
        elif quiet.schedule_changes_s:
            text += f", by its schedule, until {self._clock(scene, quiet.schedule_changes_s)}"
        if quiet.snooze:
            text += f"; SNOOZED until {self._clock(scene, quiet.snooze.until_s)}"
        if quiet.mute:
            text += f"; MUTED until {self._clock(scene, quiet.mute.over_s)}"
        return text

    def _mute_lines(self) -> dict[str, str]:
        return {
            mute.id: f"{mute.id}  {mute.scene or 'all scenes'}: muted from "
            f"{self._clock(mute.scene, mute.start_s)} to {self._clock(mute.scene, mute.over_s)}, "
            f"by {mute.who}: {mute.reason}"
            for server in self._servers
            for mute in self._read(server)[1].mutes(time.time())
        }

    def _zones(self) -> set[str | None]:
        return {scene.time_zone for scene in self._scenes.values()} or {None}

    def _clock(self, scene: str, time_s: float) -> str:
        zones = {self._scenes[scene].time_zone} if scene in self._scenes else self._zones()
        zone = zones.pop() if len(zones) == 1 else None
        local = datetime.fromtimestamp(time_s, UTC).astimezone(ZoneInfo(zone) if zone else None)
        return f"{local:%a %Y-%m-%d %H:%M %Z}"

    def _instant_s(self, text: str, after_s: float) -> float:
        """A time in the scenes' zone. One with no date is the first such after `after_s`."""
        if text.strip().lower() == "now":
            return time.time()
        form = "Write a time as 18:30 or '2027-03-14 18:30', with +01:00 after it for another zone."
        if not (found := _TIME.fullmatch(text.strip())):
            raise InputError(f"Cannot read the time {text[:40]!r}. {form}")
        day, hour, minute, second, offset = found.groups("")
        if not offset and len(self._zones()) > 1:
            raise InputError(f"These scenes are in different time zones. {form}")
        name = next(iter(self._zones()))
        zone = ZoneInfo(name) if name else None
        today = datetime.fromtimestamp(after_s, UTC).astimezone(zone).date()
        days = [day[:10]] if day else [today + timedelta(days=ahead) for ahead in range(-1, 3)]
        try:
            texts = [f"{each}T{hour:0>2}:{minute}{second}{offset.upper()}" for each in days]
            times = [t.replace(tzinfo=t.tzinfo or zone) for t in map(datetime.fromisoformat, texts)]
            chosen = next(each for each in times if day or each.timestamp() > after_s)
        except (ValueError, OverflowError):
            raise InputError(f"There is no such time as {text.strip()}. {form}") from None
        if chosen.timestamp() != chosen.replace(fold=1).timestamp():
            raise InputError(
                f"The clocks change at {text.strip()}, so it comes twice or never. Add its offset, "
                "as in 02:30+01:00."
            )
        return chosen.timestamp()

    def _read(self, server: str) -> tuple[Flags, Overrides]:
        flags, overrides = Flags(), Overrides(lambda _: None)
        with closing(self._database(server)) as database, database.reading() as connection:
            flags.load(connection)
            overrides.load(connection)
        return flags, overrides

    @contextmanager
    def _changing(self, server: str) -> Iterator[Overrides]:
        with closing(self._database(server)) as database, database.writing() as connection:
            overrides = Overrides(lambda changes: [each.write(connection) for each in changes])
            overrides.load(connection)
            yield overrides

    def _database(self, server: str) -> Database:
        self._site.state.mkdir(mode=0o700, exist_ok=True)
        self._site.server_state(server).mkdir(parents=True, exist_ok=True)
        return Database(self._site.server_state(server))
