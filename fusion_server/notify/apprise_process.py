"""The process that sends one target's messages with Apprise.

It is a process because Apprise logs addresses, and cannot end an attempt that hangs. The address
comes through a socket, and only our own sentences go back.
"""

import base64
import contextlib
import json
import logging
import os
import re
import sys
from multiprocessing.connection import Connection
from typing import Any

from apprise import Apprise, AppriseAsset, NotifyBase, NotifyFormat
from apprise.attachment.memory import AttachMemory

from fusion_server.notify.failures import DeliveryError, answered, unreachable

UNUSABLE = (
    "Apprise cannot use the address. Check it against the service's page at appriseit.com; some "
    "services also need a further Python package."
)

_STATUS = re.compile(r"\berror=([345]\d\d)\b")


class _FailureLog(logging.Handler):
    """Apprise tells why an attempt failed only in its log, from which this takes the cause."""

    def __init__(self) -> None:
        super().__init__()
        self.failure: DeliveryError | None = None

    def emit(self, record: logging.LogRecord) -> None:
        if status := _STATUS.search(record.getMessage()):
            self.failure = answered(int(status[1]))
        elif error := sys.exception():
            self.failure = unreachable(error)


def service_at(address: str) -> NotifyBase | None:
    """None if Apprise cannot use the address. It connects to nothing."""
    logging.getLogger("apprise").propagate = False
    asset = AppriseAsset(
        app_id="viewfuse",
        app_desc="viewfuse",
        image_url_mask="",
        image_url_logo="",
        image_path_mask=False,
        service_timeout=0,
    )
    try:
        return Apprise.instantiate(address, asset)
    except Exception:  # noqa: BLE001 - each service has its own parser, whose error may quote it
        return None


def _send(request: dict[str, Any]) -> DeliveryError | None:
    if (service := service_at(request["address"])) is None:
        return DeliveryError(UNUSABLE)
    if request["picture"] and service.attachment_support:
        picture = AttachMemory(base64.b64decode(request["picture"]), "event.jpg", "image/jpeg")  # type: ignore[no-untyped-call]
        failure = _attempt(service, request, picture)
        # A service that takes no pictures, or not this one, must still get the words.
        if failure is None or not failure.refused:
            return failure
    return _attempt(service, request, None)


def _attempt(
    service: NotifyBase, request: dict[str, Any], picture: AttachMemory | None
) -> DeliveryError | None:
    log, logger = _FailureLog(), logging.getLogger("apprise")
    logger.addHandler(log)
    try:
        texts = request["message"], request["title"]
        if Apprise(service).notify(*texts, request["level"], NotifyFormat.TEXT, attach=picture):
            return None
    finally:
        logger.removeHandler(log)
    return log.failure or DeliveryError("It did not take the message. Check it.", refused=True)


def main(descriptor: str, certificate: str) -> None:
    if certificate:
        os.environ["REQUESTS_CA_BUNDLE"] = os.environ["SSL_CERT_FILE"] = certificate
    # Loading the services takes a second, which the first alert should not wait for.
    service_at("json://localhost")
    with Connection(int(descriptor)) as server, contextlib.suppress(EOFError, OSError):
        while True:
            failure = _send(json.loads(server.recv_bytes()))
            server.send_bytes(json.dumps(failure and [str(failure), failure.refused]).encode())


if __name__ == "__main__":
    main(*sys.argv[1:])
