"""The wire format: each message is one msgpack array, `[version, kind, body]`."""

import math
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, get_args

import msgpack
import numpy as np
from pydantic import BaseModel, ConfigDict, Field, field_validator

from common.features.descriptor import Descriptor, pack_descriptor, unpack_descriptor
from common.features.recipe import Recipe
from common.features.trajectories import TRACKS
from common.settings import Name, PrivacyMasks

WIRE_VERSION = 1
MAX_MESSAGE_BYTES = 256 * 1024
EVIDENCE_PIECE_BYTES = 64 * 1024
MAX_FAULT_LENGTH = 300
PING_INTERVAL_S = 0.5
BACKLOG_LEAD_IN_S = 3.0
"""Descriptors from this long before an unscored span are fetched too, to warm the scorers."""

Condition = Literal[
    "ok",
    "starting",
    "unreachable",
    "login_refused",
    "stalled",
    "frozen",
    "dark",
    "turned_away",
    "unknown",
]
"""What an edge says of its camera. `dark` also stands for a covered lens, and `unknown` for a
condition that a later release added."""

MissCause = Literal["overloaded", "broken_stream", "unsteady"]
"""Why an edge made no descriptor of a picture that it should have analysed."""

_Count = Annotated[int, Field(ge=0, lt=2**53)]


class MalformedMessageError(ValueError):
    """A message that cannot be decoded, or does not fit its recipe."""


@dataclass(frozen=True, slots=True)
class DescriptorMessage:
    """An edge's message for each analysed frame."""

    recipe: bytes
    """The fingerprint of the recipe that made the descriptor."""
    descriptor: Descriptor


class _Control(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, hide_input_in_errors=True)


class Ping(_Control):
    """An edge's status message. It holds all that the server needs, so either end may restart."""

    sent_s: float
    """On any clock of the edge's; the answer repeats it."""
    recipe: bytes = Field(b"", max_length=8)
    """The fingerprint of the recipe that the edge has, if any."""
    condition: Condition = "starting"
    playing: str = Field("", max_length=200)
    """The take that a replaying edge is in."""
    clock_offset_s: float = 0.0
    """The server's clock less the edge's, which the edge has already added to capture times."""
    damaged_frames: _Count = 0
    skipped_frames: _Count = 0
    """Frames passed over because the edge was behind, since it started."""
    unsent: _Count = 0
    """Descriptors for which the link had no room, since the edge started."""
    missed: dict[str, _Count] | None = None
    """For each `MissCause`, the pictures that gave no descriptor since the edge started."""
    kept_s: tuple[float, float] | None = None
    """The capture times of the oldest and the newest descriptor that no server has settled."""
    unavailable: dict[Name, Annotated[str, Field(max_length=MAX_FAULT_LENGTH)]] | None = None
    """Why each extractor that cannot run does not. None from an edge of the first release."""

    @field_validator("condition", mode="before")
    @classmethod
    def _admit_later_conditions(cls, given: object) -> object:
        return "unknown" if isinstance(given, str) and given not in get_args(Condition) else given


class Pong(_Control):
    """The server's answer to a ping."""

    ping_sent_s: float
    server_s: float
    recipe: Recipe | None = None
    """Present when the ping named another."""
    fingerprint: bytes = Field(b"", max_length=8)
    """The server's name for `recipe`. An edge repeats it, as it may not know every field."""
    keeps_shape: bool = False
    """`Recipe.keeps_shape`, which may change while the fingerprint stays."""
    settled_s: float | None = None
    """The edge need not keep descriptors that it captured before this."""
    pictures: bool = True
    """The camera's `pictures`, since an edge's own copy of the config may be older."""
    optional: tuple[Name, ...] = ()
    """The extractors that an overloaded edge may pause, since another detector watches on."""


class BacklogRequest(_Control):
    """The server's request for the next batch of kept descriptors between two times."""

    after_s: float
    until_s: float


class BacklogBatch(_Control):
    """An edge's kept descriptors after `after_s`, up to and including `until_s`."""

    after_s: float
    until_s: float
    messages: tuple[bytes, ...]
    """Each is a whole descriptor message."""


class EvidenceRequest(_Control):
    """The server's request for a picture or clip. Times are on the server's clock."""

    request: _Count
    kind: Literal["live", "picture", "clip"]
    start_s: float = 0.0
    end_s: float = 0.0
    flow: bool = True
    """Whether a live picture has the flow drawn on it."""
    privacy_masks: PrivacyMasks = ()
    """What to blank. Each request says so, so no picture depends on what the edge heard before."""


class EvidencePiece(_Control):
    """One piece of an edge's picture or clip. Descriptors pass between the pieces."""

    request: _Count
    index: _Count
    last: bool
    data: bytes = Field(b"", max_length=EVIDENCE_PIECE_BYTES)
    start_s: float = 0.0
    """The capture time of the first frame."""
    refusal: str = Field("", max_length=200)
    """Why there is nothing to send."""
    blanked: bool = False
    """The request's privacy masks were applied. An edge of the first release ignores them."""


_ControlMessage = Ping | Pong | EvidenceRequest | EvidencePiece | BacklogRequest | BacklogBatch
Message = DescriptorMessage | _ControlMessage

_DESCRIPTOR = 0
_DESCRIPTOR_PREFIX: bytes = msgpack.packb([WIRE_VERSION, _DESCRIPTOR, None])[:-1]
_CONTROLS: dict[int, type[_ControlMessage]] = {
    1: Ping,
    2: Pong,
    3: EvidenceRequest,
    4: EvidencePiece,
    5: BacklogRequest,
    6: BacklogBatch,
}
_KINDS = {control: kind for kind, control in _CONTROLS.items()}


def encode(message: Message) -> bytes:
    if isinstance(message, DescriptorMessage):
        fields = [WIRE_VERSION, _DESCRIPTOR, [message.recipe, *pack_descriptor(message.descriptor)]]
    else:
        fields = [WIRE_VERSION, _KINDS[type(message)], message.model_dump()]
    packed: bytes = msgpack.packb(fields)
    return packed


def decode(data: bytes) -> Message:
    """Any bytes give a well-formed message with finite numbers, or MalformedMessageError."""
    try:
        version, kind, body = msgpack.unpackb(data, max_array_len=1024, max_map_len=64)
        if version != WIRE_VERSION:
            raise MalformedMessageError(
                f"it is not in wire version {WIRE_VERSION}; run the same viewfuse on both ends"
            )
        if kind == _DESCRIPTOR:
            return _descriptor_message(*body[:6])
        # Unknown fields are ignored, so that edges and servers can be upgraded one at a time.
        return _CONTROLS[kind].model_validate(body, extra="ignore")
    except MalformedMessageError:
        raise
    except (ValueError, TypeError, KeyError, AttributeError, msgpack.UnpackException):
        raise MalformedMessageError("it is not a viewfuse message") from None


def is_descriptor(data: bytes) -> bool:
    """Decided from the first bytes alone, for a server that has no time to decode."""
    return data.startswith(_DESCRIPTOR_PREFIX)


def checked(descriptor: Descriptor, recipe: Recipe) -> Descriptor:
    """The descriptor without the tables that its recipe does not know. Its shapes must fit."""
    if descriptor.tables is None and len(descriptor.motion) == recipe.motion_size:
        return descriptor
    limits = recipe.table_limits
    tables = {name: table for name, table in (descriptor.tables or {}).items() if name in limits}
    if (
        len(descriptor.motion) != recipe.motion_size
        or TRACKS in tables
        or any(
            len(table) > limits[name][0] or table.shape[1] != limits[name][1]
            for name, table in tables.items()
        )
    ):
        raise MalformedMessageError("it does not have its recipe's shapes")
    if len(tables) == len(descriptor.tables or ()):
        return descriptor
    return replace(descriptor, tables=tables or None)


def _descriptor_message(recipe: Any, *fields: Any) -> DescriptorMessage:
    if (type(recipe), *map(type, fields[:3])) != (bytes, float, int, bool):
        raise TypeError
    descriptor = unpack_descriptor(*fields)
    if not math.isfinite(descriptor.time_s) or not 0 <= descriptor.frame < 2**53:
        raise MalformedMessageError("its time or frame number is out of range")
    for numbers in (descriptor.motion, *(descriptor.tables or {}).values()):
        if np.count_nonzero(np.isfinite(numbers)) < numbers.size:
            raise MalformedMessageError("it holds a number that is not finite")
    return DescriptorMessage(recipe, descriptor)
