"""An edge's buffer and a scene's backlog scorer, joined by a link that the test cuts."""

from dataclasses import replace

import pytest

from common.config.site import SceneConfig
from common.link.messages import (
    BacklogRequest,
    DescriptorMessage,
    MalformedMessageError,
    Ping,
    decode,
    encode,
)
from edge_node.app.uplink import DescriptorBuffer
from fusion_server.models.store import LiveModel
from fusion_server.scoring.scene import Scene
from tests.support.scripted import FPS, bolting, calm, model_of


class Site:
    def __init__(self):
        self.buffers = {view: DescriptorBuffer() for view in "ab"}
        self.ticks = self.malformed = 0
        self.live, self.late, self.late_frames = [], [], []
        self.calm = calm() + calm()[::-1]
        self.restart_server()

    def restart_server(self):
        config = SceneConfig(cameras={"a": "x", "b": "x"})
        self.scene = Scene("plaza", config, [LiveModel(1, model_of("a", "b"))])

    @property
    def now_s(self):
        return 1000 + self.ticks / FPS

    def play(self, seconds, linked="ab", bolts=""):
        scene = self.scene

        def ask(view, request):
            try:
                if view in linked:
                    scene.receive_backlog(view, decode(encode(self.buffers[view].batch(request))))
            except MalformedMessageError:
                self.malformed += 1

        for _ in range(round(seconds * FPS)):
            self.ticks += 1
            for view, buffer in self.buffers.items():
                script = bolting() if view in bolts else self.calm
                descriptor = replace(script[self.ticks % len(script)], time_s=self.now_s)
                message = DescriptorMessage(scene.cameras[view].fingerprint, descriptor)
                buffer.add(self.now_s, encode(message))
                if view in linked:
                    scene.receive(view, message, self.now_s)
                if view in linked and self.ticks % 5 == 0:
                    scene.on_ping(
                        view, Ping(sent_s=0, condition="ok", kept_s=buffer.span_s), self.now_s
                    )
                    buffer.settle(scene.cameras[view].unscored.settled_s)
            self.live += [e for step in scene.advance(self.now_s) for e in step.events]
            self.live += scene.tick(self.now_s)
            if scene.start_backlog(self.now_s):
                steps = scene.score_backlog(self.now_s, ask)
                self.late += [event for step in steps for event in step.events]
                self.late_frames += [step.frame for step in steps if step.frame_scores]


@pytest.mark.parametrize("server_restarts", [False, True])
def test_a_bolt_during_an_outage_is_found_late_from_both_views(server_restarts):
    site = Site()
    site.play(10)
    site.play(20, linked="")
    site.play(2, linked="", bolts="ab")
    site.play(20, linked="")
    if server_restarts:
        site.restart_server()
    site.play(2, linked="a")
    site.play(15)
    assert site.live == []
    raised, closed = site.late
    assert (raised.found_late, raised.closed, closed.found_late, closed.closed) == (1, 0, 1, 1)
    assert (closed.start_s, set(closed.views)) == (pytest.approx(1030.1, abs=0.3), {"a", "b"})
    scored = [round(frame.time_s, 1) for frame in site.late_frames if len(frame.views) == 2]
    assert set(scored) >= {round(1010.1 + n / FPS, 1) for n in range(420)}
    assert len(scored) == len(set(scored))
    assert all(b.span_s[1] - b.span_s[0] < 3 for b in site.buffers.values())


def test_what_one_camera_saw_while_it_alone_was_cut_off_is_found_late():
    site = Site()
    site.play(5)
    site.play(5, linked="a")
    site.play(2, linked="a", bolts="b")
    site.play(5, linked="a")
    site.play(10)
    assert (site.live, [event.views for event in site.late]) == ([], [("b",), ("b",)])


def test_a_second_cut_during_the_backlog_loses_nothing():
    site = Site()
    site.play(5)
    site.play(200, linked="")
    site.play(2, linked="", bolts="ab")
    site.play(5, linked="")
    site.play(5)
    assert site.late_frames
    assert not site.late
    site.play(40, linked="")
    site.play(30)
    assert [event.closed for event in site.late] == [False, True]


def test_nothing_is_scored_twice_when_nothing_was_lost():
    site = Site()
    site.play(10)
    site.play(2, bolts="ab")
    site.play(15)
    assert (len(site.live), site.late_frames) == (2, [])


@pytest.mark.parametrize(("size", "seconds"), [(600, 603), (20_000, 240)])
def test_an_edge_keeps_ten_minutes_or_48_megabytes(size, seconds):
    buffer, message = DescriptorBuffer(), bytes(size)
    for tick in range(900 * FPS):
        buffer.add(tick / FPS, message)
    assert buffer.span_s == pytest.approx((899.9 - seconds, 899.9), abs=0.2)
    batch = buffer.batch(BacklogRequest(after_s=0, until_s=900))
    assert 64_000 < len(encode(batch)) < 90_000


def test_one_malformed_descriptor_does_not_hold_up_the_backlog():
    site = Site()
    site.play(5)
    site.play(5, linked="")
    for buffer in site.buffers.values():
        buffer.add(site.now_s + 0.01, b"not a descriptor")
    site.play(2, linked="", bolts="ab")
    site.play(5, linked="")
    site.play(15)
    assert [event.closed for event in site.late] == [False, True]
    assert site.malformed == 2


def test_one_failure_of_the_live_scorer_does_not_discard_the_backlog():
    site = Site()
    site.play(5)
    site.play(2, linked="", bolts="ab")
    site.play(20, linked="")
    site.play(0.8)
    # It fails on the last frame before a ping.
    site.scene.pipeline._scorers["crowd"].score = lambda frames: 1 / 0
    site.play(0.1)
    assert site.scene.status(site.now_s).cameras[0].cause == "scorer_failed"
    site.play(15)
    assert [event.closed for event in site.late] == [False, True]
