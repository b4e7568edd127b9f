"""What the sending threads ask of their server: pictures, acknowledgements and commands."""

import contextlib
import io
import json
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from PIL import Image, ImageDraw

from common.config.site import SiteConfig
from common.errors import StorageError
from fusion_server.notify.notices import Notice
from fusion_server.store import event_table
from fusion_server.store.database import Database
from fusion_server.store.evidence_files import EvidenceFiles
from fusion_server.store.flags import Flags
from fusion_server.store.records import EventFilter, StoredEvent
from fusion_server.store.writer import DatabaseWriter

PICTURE_WAIT_S = 2.0
"""A notice waits for its picture until it is this old."""
_BOX_COLOUR = 255, 60, 60


class SceneCommands(Protocol):
    """The operator's actions that a broker may ask for. The layer above provides them."""

    def set_armed(self, scene: str, armed: bool, who: str) -> object: ...
    def snooze(self, scene: str, seconds: float, who: str) -> object: ...
    def end_snooze(self, scene: str, who: str) -> object: ...
    def acknowledge_all(self, who: str, until_s: float, scene: str) -> object: ...
    def acknowledge_blind(self, scene: str, who: str) -> None: ...
    def audit(self, who: str, action: str, *, scene: str, detail: str) -> None: ...


@dataclass(slots=True)
class NoticeContext:
    """A server's config and events, for any thread but the scoring one.

    A fault of the disk costs a notice its picture, and never stops it.
    """

    config: Callable[[], SiteConfig]
    database: Database
    files: EvidenceFiles
    writer: DatabaseWriter
    flags: Flags
    commands: SceneCommands | None = None

    def is_unanswered(self, notice: Notice) -> bool:
        """Whether an event, or a blindness that still lasts, waits to be acknowledged."""
        if notice.type == "scene.blind":
            outage = self.flags.get("blind_told", notice.scene)
            is_same = outage is not None and outage.time_s <= notice.made_s
            return is_same and self.is_blind_unanswered(notice.scene)
        if any(notice.subject in ids for ids, _ in self.writer.waiting("acknowledgement").values()):
            return False
        stored = self._stored(notice.subject)
        return stored is None or stored.acknowledged is None

    def is_blind_unanswered(self, scene: str) -> bool:
        return self.flags.get("blind_alarm", scene) is not None

    def picture_for(self, notice: Notice) -> bytes:
        """The JPEG of a notice's event, or nothing. It waits briefly for the best view's."""
        is_event = notice.type.startswith("event.")
        id = notice.subject if is_event else json.loads(notice.body).get("picture_event")
        age_s = max(time.time() - notice.made_s, 0.0)
        deadline_s = time.monotonic() + PICTURE_WAIT_S - age_s
        while event := id and self._event(id):
            if time.monotonic() >= deadline_s or not _awaits_picture(event):
                return self._picture(event)
            time.sleep(0.05)
        return b""

    def latest_picture(self, scene: str) -> bytes:
        """The JPEG of the scene's latest event that was not quiet, or nothing."""
        with contextlib.suppress(StorageError):
            with self.database.reading() as connection:
                page = event_table.page(connection, EventFilter(scene, quiet=False), None, 1)
            return self._picture(page.events[0]) if page.events else b""
        return b""

    def _event(self, id: str) -> StoredEvent | None:
        unwritten: StoredEvent | None = self.writer.waiting("event").get(id, [None])[0]
        return unwritten or self._stored(id)

    def _stored(self, id: str) -> StoredEvent | None:
        with contextlib.suppress(StorageError), self.database.reading() as connection:
            return event_table.one(connection, id)
        return None

    def _picture(self, event: StoredEvent) -> bytes:
        """The event's cover, with a box around each cause."""
        cover, scene = event.cover, self.config().scenes.get(event.scene)
        camera = scene.cameras.get(cover.view) if cover and scene else None
        if cover is None or camera is None or not camera.pictures:
            return b""
        try:
            with Image.open(self.files.path(event.id, cover), formats=["JPEG"]) as file:
                file.thumbnail((1280, 1280))
                picture = file.convert("RGB")
        except (OSError, Image.DecompressionBombError):
            return b""
        width, height = picture.size
        for left, top, right, bottom in (c.region for c in event.causes if c.view == cover.view):
            box = left * width, top * height, max(left, right) * width, max(top, bottom) * height
            ImageDraw.Draw(picture).rectangle(box, outline=_BOX_COLOUR, width=max(width // 320, 2))
        picture.save(jpeg := io.BytesIO(), "JPEG", quality=85)
        return jpeg.getvalue()


def _awaits_picture(event: StoredEvent) -> bool:
    states = {e.view: e.state for e in event.evidence if e.kind == "picture" and not e.note}
    return (
        next((states[view] for view in (*event.views, *states) if view in states), "") == "pending"
    )
