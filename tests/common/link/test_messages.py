import contextlib

import msgpack
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from common.features.descriptor import Descriptor
from common.features.recipe import Recipe
from common.link.messages import (
    DescriptorMessage,
    EvidencePiece,
    EvidenceRequest,
    MalformedMessageError,
    Ping,
    Pong,
    checked,
    decode,
    encode,
)

MOTION = np.linspace(0, 1, Recipe().motion_size).astype(np.float16)
DESCRIBED = DescriptorMessage(
    b"12345678", Descriptor(5.25, MOTION, 7, True, {"t": MOTION[:6].reshape(2, 3)})
)
CONTROLS = [
    Ping(sent_s=1.5, condition="dark", playing="14-55"),
    Pong(ping_sent_s=1.5, server_s=2.0, recipe=Recipe(masks=[[(0, 0), (1, 0), (1, 1)]])),
    EvidenceRequest(request=1, kind="clip", start_s=1, end_s=2),
    EvidencePiece(request=1, index=0, last=True, data=b"\xff\x00"),
]
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**64 - 1)
    | st.floats()
    | st.binary(max_size=8)
    | st.text(max_size=4),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=3)
    ),
)


def test_a_descriptor_has_the_documented_bytes():
    message = DescriptorMessage(b"r", Descriptor(1.0, np.array([1, -2], np.float16), 3))
    assert msgpack.unpackb(encode(message)) == [
        1,
        0,
        [b"r", 1.0, 3, False, b"\x00\x3c\x00\xc0", None],
    ]


def test_a_descriptor_crosses_unchanged():
    descriptor = decode(encode(DESCRIBED)).descriptor
    assert (descriptor.time_s, descriptor.frame, descriptor.after_cut) == (5.25, 7, True)
    np.testing.assert_array_equal(descriptor.motion, MOTION)
    np.testing.assert_array_equal(descriptor.tables["t"], MOTION[:6].reshape(2, 3))


@pytest.mark.parametrize("message", CONTROLS)
def test_control_messages_cross_unchanged(message):
    assert decode(encode(message)) == message


@pytest.mark.parametrize("number", [np.nan, np.inf, -np.inf])
def test_numbers_that_are_not_finite_are_refused(number):
    bad = np.array([[0, number]], np.float16)
    for descriptor in (
        Descriptor(number, MOTION),
        Descriptor(0.0, bad[0]),
        Descriptor(0.0, MOTION, tables={"t": bad}),
    ):
        with pytest.raises(MalformedMessageError):
            decode(encode(DescriptorMessage(b"", descriptor)))


def test_another_wire_version_is_named():
    with pytest.raises(MalformedMessageError, match="wire version 1"):
        decode(msgpack.packb([2, 0, []]))


def test_a_descriptor_must_have_the_shapes_of_its_recipe():
    behaviour = Recipe(behaviour={})
    tracks = np.zeros((1, behaviour.behaviour.table_limits["tracks"][1]), np.float16)
    assert checked(Descriptor(0.0, MOTION), Recipe()).tables is None
    for bad in (
        Descriptor(0.0, MOTION[1:]),
        Descriptor(0.0, MOTION, tables={"pairs": tracks}),
        Descriptor(0.0, MOTION, tables={"tracks": tracks}),
    ):
        with pytest.raises(MalformedMessageError):
            checked(bad, behaviour)


def test_what_a_later_release_adds_is_ignored():
    def with_more(message, change):
        version, kind, body = msgpack.unpackb(encode(message))
        change(body)
        return decode(msgpack.packb([version, kind, body]))

    assert with_more(DESCRIBED, lambda body: body.append(7)).recipe == DESCRIBED.recipe
    later_table = Descriptor(0.0, MOTION, tables={"later": np.ones((1, 2), np.float16)})
    assert checked(later_table, Recipe(behaviour={})).tables is None
    ping = with_more(Ping(sent_s=1), lambda body: body.update(condition="on_fire", more=1))
    assert ping.condition == "unknown"

    def extend_recipe(body):
        body["recipe"]["more"] = body["recipe"]["behaviour"]["more"] = 1

    sent = Pong(ping_sent_s=1, server_s=2, recipe=Recipe(behaviour={}), fingerprint=b"12345678")
    assert with_more(sent, extend_recipe) == sent


def read_or_refuse(data):
    with contextlib.suppress(MalformedMessageError):
        message = decode(data)
        assert type(decode(encode(message))) is type(message)


@settings(max_examples=400)
@given(
    st.sampled_from([DESCRIBED, *CONTROLS]),
    st.lists(st.tuples(st.integers(0), st.integers(0, 255)), max_size=4),
    st.integers(0, 3),
)
def test_damaged_bytes_are_read_or_refused(message, damage, cut):
    data = bytearray(encode(message))
    for place, byte in damage:
        data[place % len(data)] = byte
    read_or_refuse(bytes(data[: len(data) - cut]))


@settings(max_examples=400)
@given(st.sampled_from([DESCRIBED, *CONTROLS]), st.integers(0, 20), VALUES)
def test_any_value_in_any_field_is_read_or_refused(message, place, value):
    version, kind, body = msgpack.unpackb(encode(message))
    body[place % len(body) if isinstance(body, list) else list(body)[place % len(body)]] = value
    read_or_refuse(msgpack.packb([version, kind, body]))
