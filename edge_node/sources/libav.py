"""Opening an input in the same way on every supported version of PyAV."""

from typing import Any

import av
from av.container import InputContainer

# Before 19, PyAV raises on a tag that is not UTF-8 unless told otherwise. 19 has no such option.
_ANY_TAGS: dict[str, Any] = {"metadata_errors": "ignore"}
if int(av.__version__.partition(".")[0]) >= 19:
    _ANY_TAGS = {}


def open_input(source: str | Any, **arguments: Any) -> InputContainer:
    """`av.open` of an address or a file object, whatever the encoding of the input's tags."""
    container: InputContainer = av.open(source, "r", **arguments, **_ANY_TAGS)
    return container
