"""Opening and reading an input in the same way on every supported version of PyAV."""

import logging
from collections.abc import Iterator
from typing import Any

import av
import av.logging
from av.container import InputContainer

# Before 19, PyAV raises on a tag that is not UTF-8 unless told otherwise. 19 has no such option.
_ANY_TAGS: dict[str, Any] = {"metadata_errors": "ignore"}
if int(av.__version__.partition(".")[0]) >= 19:
    _ANY_TAGS = {}


def open_input(source: str | Any, **arguments: Any) -> InputContainer:
    """`av.open` of an address or a file object, whatever the encoding of the input's tags."""
    container: InputContainer = av.open(source, "r", **arguments, **_ANY_TAGS)
    return container


def packets_and_losses(container: InputContainer) -> Iterator[tuple["av.Packet[Any]", bool]]:
    """Each packet, and whether any of the stream was lost while it was being read."""
    # FFmpeg tells of a gap in RTP's sequence numbers only in its log. That log may hold addresses,
    # so it goes nowhere else.
    log = logging.getLogger("libav")
    log.propagate, log.handlers = False, [logging.NullHandler()]
    av.logging.set_skip_repeated(False)
    av.logging.set_level(av.logging.WARNING)
    packets = container.demux()
    while True:
        with av.logging.Capture() as lines:
            packet = next(packets, None)
        if packet is None:
            return
        yield packet, packet.is_corrupt or any("RTP: missed" in text for _, _, text in lines)
