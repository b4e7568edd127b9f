import numpy as np

from common.features.descriptor import Descriptor
from common.link.messages import DescriptorMessage, Ping, decode, encode
from common.link.sockets import Delivery
from fusion_server.ingest.loop import TURN_DESCRIPTORS, shed


def descriptors(key, count):
    messages = (
        DescriptorMessage(b"", Descriptor(n, np.zeros(1, np.float16))) for n in range(count)
    )
    return [Delivery(key, b"", encode(message)) for message in messages]


def test_a_backlog_that_fits_a_turn_is_kept_whole():
    backlog = descriptors("a", TURN_DESCRIPTORS)
    assert shed(backlog) == (backlog, ())


def test_under_overload_each_camera_keeps_its_newest_and_pings_pass():
    ping = Delivery("busy", b"", encode(Ping(sent_s=0)))
    quiet = descriptors("quiet", 5)
    kept, dropped = shed([ping, *quiet, *descriptors("busy", 2000)])
    assert kept[:6] == [ping, *quiet]
    share = TURN_DESCRIPTORS // 2
    assert [decode(d.data).descriptor.time_s for d in kept[6:]] == list(range(2000 - share, 2000))
    assert len(dropped) == 2000 - share
