"""A real edge and a real server, with the line between them cut or slow."""

import time

import pytest

from tests.support.edges import camera_site, edge_thread
from tests.support.processes import eventually
from tests.support.proxy import Proxy
from tests.support.scripted import serving
from tests.support.videos import crowd, there_and_back, write_video

pytestmark = pytest.mark.live


def test_a_link_that_was_dead_refused_or_slow_comes_back_and_carries_every_frame(tmp_path):
    video = write_video(tmp_path / "loop.mp4", there_and_back(crowd(4)))
    site = camera_site(tmp_path / "site", {"plaza": {"cameras": {"a": str(video)}}})
    with (
        serving(site) as server,
        Proxy(server.config.link_port) as line,
        edge_thread(site, "plaza/a", server_address=f"127.0.0.1:{line.port}"),
    ):

        def camera():
            return server.scene("plaza").cameras[0]

        eventually(lambda: camera().up, "the camera is up")
        for cut, delay_s in ((line.stall, 0), (line.switch_off, 1)):
            cut()
            eventually(lambda: camera().state == "no_edge", "the camera is down")
            assert server.scene("plaza").state == "blind"
            line.delay_s = delay_s
            line.mend()
            eventually(lambda: camera().up, "the camera is back")
        time.sleep(3)
        connections, before = line.connections, camera()
        eventually(lambda: camera().descriptors > before.descriptors + 80, "more descriptors")
        assert (line.connections, camera().unsent) == (connections, before.unsent)
        assert camera().dropped == before.dropped
