"""Notices, each one JSON document, and what the transports that carry them have in common."""

import json
import socket
import ssl
import time
from dataclasses import asdict, dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, Protocol

import httpx

from common.config.folder import Site
from common.config.notifications import GapNoticeType, ReportNoticeType
from common.errors import InputError
from fusion_server.domain.events import headline
from fusion_server.domain.status import ADVICE, SceneStatus
from fusion_server.store.event_table import new_id
from fusion_server.store.records import Gap, StoredEvent

FORMAT_VERSION = 1


@dataclass(frozen=True, slots=True)
class Sender:
    """The server that a notice comes from, and the base of its links."""

    server: str
    console_url: str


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


def of_event(sender: Sender, event: StoredEvent, *, updated: bool = False) -> Notice:
    """`updated` is for an event that was notified already, and now has a graver reason."""
    if not event.closed:
        seen = f", seen by {', '.join(event.views)}" if event.views else ""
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
    if event.found_late:
        text = f"found late, from {_clock(event.start_s)}: {text}"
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
    return _notice(sender, id, type, event.scene, event.id, text, page, event=described)


def of_gap(sender: Sender, type: GapNoticeType, status: SceneStatus, gap: Gap) -> Notice:
    """A scene or some of its views are not being scored, or were not."""
    cameras, why = ", ".join(gap.cameras), ADVICE[gap.cause].rstrip(".")
    extent = "watched only in part" if gap.partial else "not watched"
    if gap.end_s is None:
        text = f"degraded, with {cameras} {extent}"
        if type == "scene.blind":
            text = "blind on and off" if gap.partial else "blind, so nothing has been watched"
        text += f" since {_clock(gap.start_s)}. {cameras}: {why}"
    else:
        length = timedelta(seconds=round(gap.end_s - gap.start_s))
        text = f"{cameras} {'were' if gap.cameras[1:] else 'was'} {extent} from "
        text += f"{_clock(gap.start_s)}, for {length}. Cause: {gap.cause.replace('_', ' ')}"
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
    return _notice(sender, id, type, scene, scene, text, f"/scenes/{scene}", **more)


def of_report(
    sender: Sender, type: ReportNoticeType, scene: str, text: str, page: str, **more: Any
) -> Notice:
    """News that needs no quick action. An empty `scene` stands for the whole server.

    `text` has no full stop at its end, and `page` is a path of the console.
    """
    id = f"{new_id(time.time())}-{type.removeprefix('report.')}"
    return _notice(sender, id, type, scene, id, text, page, **more)


def of_test(sender: Sender) -> Notice:
    id = f"{new_id(time.time())}-test"
    return _notice(sender, id, "test", "", id, "this is a test, and nothing has happened", "/")


def _clock(time_s: float) -> str:
    return f"{datetime.fromtimestamp(time_s, UTC).astimezone():%Y-%m-%d %H:%M:%S %Z}"


def _notice(
    sender: Sender, id: str, type: str, scene: str, subject: str, text: str, page: str, **more: Any
) -> Notice:
    made_s, url = time.time(), sender.console_url + page
    body = {
        "version": FORMAT_VERSION,
        "id": id,
        "type": type,
        "timestamp": datetime.fromtimestamp(made_s, UTC).isoformat(timespec="milliseconds"),
        "server": sender.server,
        "scene": scene or None,
        "text": f"{scene or 'viewfuse'}: {text}. {url}",
        "url": url,
        "scene_url": f"{sender.console_url}/scenes/{scene}" if scene else None,
        **more,
    }
    return Notice(id, type, scene, subject, made_s, json.dumps(body).encode())


TIMEOUT_S = 10.0

_UNTRUSTED = (
    "Its TLS certificate is not trusted. For a private one, `certificate` must name a file that "
    "holds it, or the authority that signed it."
)
_OTHER_HOST = "Its TLS certificate names another host. Use the name that the certificate has."
# By OpenSSL's verification code.
_CERTIFICATE_FAULTS = {
    9: "Its TLS certificate is not valid yet. Check this server's clock.",
    10: "Its TLS certificate has expired. Renew it.",
    62: _OTHER_HOST,
    64: _OTHER_HOST,
}


class DeliveryError(Exception):
    """A failed delivery. Its text is for operators, and never holds an address or a password."""

    def __init__(self, reason: str, *, refused: bool = False, retry_after_s: float = 0.0) -> None:
        super().__init__(reason)
        self.refused = refused
        """The receiver is there, and may object to this notice alone."""
        self.retry_after_s = retry_after_s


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


def unreachable(error: BaseException) -> DeliveryError:
    """Libraries' own texts may quote the address, so only the kind of failure is used."""
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, ssl.SSLCertVerificationError):
            return DeliveryError(_CERTIFICATE_FAULTS.get(cause.verify_code, _UNTRUSTED))
        if isinstance(cause, TimeoutError | httpx.TimeoutException):
            return DeliveryError(f"It did not answer within {TIMEOUT_S:.0f} s.")
        if isinstance(cause, ssl.SSLError):
            return DeliveryError("The TLS handshake failed. Check that its port speaks TLS.")
        if isinstance(cause, socket.gaierror):
            return DeliveryError("Its host name is not known. Check the address.")
        if isinstance(cause, ConnectionRefusedError):
            return DeliveryError("It refused the connection. Check that it runs, and its port.")
        if isinstance(cause, ExceptionGroup):  # One error for each of the host's addresses.
            cause = cause.exceptions[-1]
        else:
            cause = cause.__cause__ or cause.__context__
    return DeliveryError("The connection failed. Check its address and the network.")
