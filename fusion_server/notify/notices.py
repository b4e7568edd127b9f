"""Notices, each one JSON document, and what the transports that carry them have in common."""

import json
import ssl
import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime, timedelta
from typing import Any, Protocol
from zoneinfo import ZoneInfo

import httpx

from common.config.folder import Site
from common.config.notifications import GapNoticeType, ReportNoticeType
from common.errors import InputError
from common.text import duration
from fusion_server.domain.events import explanation, headline
from fusion_server.domain.status import ADVICE, SceneStatus
from fusion_server.store.event_table import new_id
from fusion_server.store.records import Gap, StoredEvent

FORMAT_VERSION = 1

_GAP_TITLES = {
    "scene.blind": "Blind",
    "scene.recovered": "Watched again",
    "scene.degraded": "Not watched in full",
    "scene.gap": "There was a gap",
}
_REPORT_TITLES = {"report.weekly": "Weekly report", "report.model": "The model has changed"}


@dataclass(frozen=True, slots=True)
class Sender:
    """The server that a notice comes from, and the base of its links."""

    server: str
    console_url: str
    time_zones: Mapping[str, str | None] = field(default_factory=dict)
    """By scene. The others follow the server's own zone."""
    display_names: Mapping[str, str] = field(default_factory=dict)
    """By `SCENE` and `SCENE/CAMERA`."""

    def camera(self, scene: str, name: str) -> str:
        return self.display_names.get(f"{scene}/{name}", name)

    def clock(self, scene: str, time_s: float) -> str:
        """An instant in a scene's local time."""
        zone = self.time_zones.get(scene)
        local = datetime.fromtimestamp(time_s, UTC).astimezone(ZoneInfo(zone) if zone else None)
        return f"{local:%Y-%m-%d %H:%M:%S %Z}"


@dataclass(frozen=True, slots=True)
class Notice:
    """One message for receivers. `body` is its JSON document."""

    id: str
    """The same in every attempt, and after a restart."""
    type: str
    scene: str
    subject: str
    """Notices of one subject, an event or a scene's coverage, are delivered in order."""
    made_s: float
    body: bytes
    event: StoredEvent | None = field(default=None, compare=False)
    """What it is about, for choosing its targets. It is not stored."""

    @property
    def held_s(self) -> float:
        """How long an escalated notice waits for an acknowledgement; 0 for any other."""
        return float(json.loads(self.body).get("escalated_after_s", 0.0))


def of_event(sender: Sender, event: StoredEvent, *, updated: bool = False) -> Notice:
    """`updated` is for an event that was notified already, and now has a graver reason."""
    if not event.closed:
        views = ", ".join(sender.camera(event.scene, view) for view in event.views)
        seen = f", seen by {views}" if views else ""
        stage, text = "raised", f"{headline(event.causes).lower()}{seen}, score {event.peak:.2f}"
    elif event.interrupted:
        stage, text = "closed", f"the server stopped during an event of peak {event.peak:.2f}"
    else:
        seconds = event.end_s - event.start_s
        stage, text = "closed", f"the event ended after {seconds:.1f} s, peak {event.peak:.2f}"
    id = f"{event.id}-{stage}"
    if updated and not event.closed:
        stage, text = "updated", f"now {text}"
        id = f"{event.id}-updated-{event.causes[0].reason}"
    began = sender.clock(event.scene, event.start_s)
    title = "The event is over" if event.closed else headline(event.causes)
    named = [replace(c, view=sender.camera(event.scene, c.view)) for c in event.causes]
    said = f"It began at {began}, and {text}." if event.closed else f"{began}. {explanation(named)}"
    if event.found_late:
        text, title = f"found late, from {began}: {text}", f"{title} (found late)"
    described = {
        "id": event.id,
        "start_s": round(event.start_s, 3),
        "raised_s": round(event.raised_s, 3),
        "end_s": round(event.end_s, 3) if event.closed else None,
        "peak": round(event.peak, 3),
        "views": event.views,
        "causes": [{"view": c.view, "reason": c.reason, "region": c.region} for c in event.causes],
        "detectors": event.detectors,
        "model_versions": dict(event.model_versions),
        "interrupted": event.interrupted,
        "found_late": event.found_late,
    }
    type, page = f"event.{stage}", f"/events/{event.id}"
    words = text, title, said
    notice = _notice(sender, id, type, event.scene, event.id, words, page, event=described)
    return replace(notice, event=event)


def escalated(notice: Notice, after_s: float) -> Notice:
    """The copy for a target that hears only of what nobody has acknowledged."""
    body = json.loads(notice.body)
    waited = f"Not acknowledged for {duration(after_s, 0)}"
    body |= {name: f"{waited}: {body[name]}" for name in ("text", "title")}
    return replace(notice, body=json.dumps(body | {"escalated_after_s": after_s}).encode())


def of_gap(sender: Sender, type: GapNoticeType, status: SceneStatus, gap: Gap) -> Notice:
    """A scene or some of its views are not being scored, or were not."""
    cameras = ", ".join(sender.camera(status.name, camera) for camera in gap.cameras)
    why = ADVICE[gap.cause].rstrip(".")
    began = sender.clock(status.name, gap.start_s)
    extent = "watched only in part" if gap.partial else "not watched"
    if gap.end_s is None:
        text = f"degraded, with {cameras} {extent}"
        if type == "scene.blind":
            text = "blind on and off" if gap.partial else "blind, so nothing has been watched"
        text += f" since {began}. {cameras}: {why}"
    else:
        length = timedelta(seconds=round(gap.end_s - gap.start_s))
        text = f"{cameras} {'were' if gap.cameras[1:] else 'was'} {extent} from "
        text += f"{began}, for {length}. Cause: {gap.cause.replace('_', ' ')}"
        if gap.scored_late_s >= 1:
            text += f". So far {gap.scored_late_s:.0f} s of that were scored late"
        if type == "scene.recovered":
            text = f"no longer blind, and now {status.state}. {text}"
    id, scene = f"{new_id(time.time())}-{type.removeprefix('scene.')}", status.name
    more = {
        "state": status.state,
        "cameras": {camera.name: camera.state for camera in status.cameras},
        "coverage": {camera.name: round(camera.coverage, 2) for camera in status.cameras},
        "gap": asdict(gap),
    }
    words = text, _GAP_TITLES[type], f"{text}."
    return _notice(sender, id, type, scene, scene, words, f"/scenes/{scene}", **more)


def of_report(
    sender: Sender, type: ReportNoticeType, scene: str, text: str, page: str, **more: Any
) -> Notice:
    """News that needs no quick action. An empty `scene` stands for the whole server.

    `text` has no full stop at its end, and `page` is a path of the console. If `text` has
    several lines, the first is the title. `picture_event` names an event whose picture goes along.
    """
    id = f"{new_id(time.time())}-{type.removeprefix('report.')}"
    title, _, rest = text.partition("\n")
    words = (text, title, f"{rest}.") if rest else (text, _REPORT_TITLES[type], f"{text}.")
    return _notice(sender, id, type, scene, id, words, page, **more)


def of_test(sender: Sender) -> Notice:
    id = f"{new_id(time.time())}-test"
    text = "this is a test, and nothing has happened"
    words = text, "Test", f"{sender.clock('', time.time())}. {text.capitalize()}."
    return _notice(sender, id, "test", "", id, words, "/")


def _notice(
    sender: Sender,
    id: str,
    type: str,
    scene: str,
    subject: str,
    words: tuple[str, str, str],
    page: str,
    **more: Any,
) -> Notice:
    """`words` are the one-line text, and the title and sentences of a message to people."""
    (text, title, said), made_s, url = words, time.time(), sender.console_url + page
    shown = sender.display_names.get(scene, scene)
    body = {
        "version": FORMAT_VERSION,
        "id": id,
        "type": type,
        "timestamp": datetime.fromtimestamp(made_s, UTC).isoformat(timespec="milliseconds"),
        "server": sender.server,
        "scene": scene or None,
        "scene_name": shown or None,
        "text": f"{shown or 'viewfuse'}: {text}. {url}",
        "title": f"{shown or 'viewfuse'}: {title}",
        "message": f"{said}\n{url}",
        "url": url,
        "scene_url": f"{sender.console_url}/scenes/{scene}" if scene else None,
        **more,
    }
    return Notice(id, type, scene, subject, made_s, json.dumps(body).encode())


class Transport(Protocol):
    """A way to send notices, for one thread. It raises DeliveryError or InputError."""

    def send(self, notice: Notice) -> None:
        """Returns once the receiver has confirmed it."""
        ...

    def keep_alive(self) -> bool:
        """Keep a connection alive, if there is one. True if that shows the receiver to be there."""
        ...

    def close(self) -> None: ...


def tls_context(site: Site, certificate: str | None) -> ssl.SSLContext:
    path = site.folder / certificate if certificate else None
    try:
        context = ssl.create_default_context(cafile=path) if path else httpx.create_ssl_context()
    except OSError:
        place = path or "the file in SSL_CERT_FILE"
        raise InputError(f"Cannot read a PEM certificate from {place}. Check it.") from None
    if path:
        # Lets a receiver's own certificate be trusted, whoever signed it.
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    # From Python 3.13 this is on, and refuses home-made authorities that lack optional extensions.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context
