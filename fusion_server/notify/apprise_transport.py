"""Notices for people: chat, push and mail through Apprise, with the event's picture."""

import base64
import json
import subprocess
from multiprocessing import Pipe
from multiprocessing.connection import Connection

from common.config.folder import Site
from common.config.notifications import AppriseConfig
from common.runtime.process import start_child
from fusion_server.notify.context import NoticeContext
from fusion_server.notify.failures import DeliveryError
from fusion_server.notify.notices import Notice, tls_context

ATTEMPT_S = 30.0
"""Longer than a webhook's, since some services take several requests and an upload."""

_LEVELS = {
    "event.raised": "failure",
    "event.updated": "failure",
    "scene.blind": "failure",
    "scene.degraded": "warning",
    "scene.recovered": "success",
}


class AppriseTransport:
    """The transport to an Apprise service. It reads the address at each attempt."""

    def __init__(self, site: Site, config: AppriseConfig, context: NoticeContext | None) -> None:
        self._site = site
        self._config = config
        self._context = context
        self._child: tuple[subprocess.Popen[bytes], Connection] | None = None

    def send(self, notice: Notice) -> None:
        body, picture = json.loads(notice.body), b""
        if self._context and self._config.pictures:
            picture = self._context.picture_for(notice)
        request = {
            "address": self._site.read_secret(self._config.url_secret).strip(),
            "title": body.get("title", ""),
            "message": body.get("message", body["text"]),
            "level": _LEVELS.get(notice.type, "info"),
            "picture": base64.b64encode(picture).decode(),
        }
        if failure := self._exchange(json.dumps(request).encode()):
            raise failure

    def keep_alive(self) -> bool:
        self._open()
        return False

    def close(self) -> None:
        if self._child:
            process, connection = self._child
            connection.close()
            process.kill()
            process.wait()
        self._child = None

    def _exchange(self, request: bytes) -> DeliveryError | None:
        connection = self._open()
        reason = f"It did not answer within {ATTEMPT_S:.0f} s."
        try:
            connection.send_bytes(request)
            if connection.poll(ATTEMPT_S):
                failure = json.loads(connection.recv_bytes())
                return DeliveryError(failure[0], refused=failure[1]) if failure else None
        except (EOFError, OSError):
            reason = "The process that sends with Apprise ended during the attempt."
        self.close()
        return DeliveryError(reason)

    def _open(self) -> Connection:
        if self._child is None:
            if pem := self._config.certificate:
                tls_context(self._site, pem)
            ours, theirs = Pipe()
            with theirs:
                process = start_child(
                    "fusion_server.notify.apprise_process",
                    str(theirs.fileno()),
                    str(self._site.folder / pem) if pem else "",
                    niceness=0,
                    pass_fds=[theirs.fileno()],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                )
            self._child = process, ours
        return self._child[1]
