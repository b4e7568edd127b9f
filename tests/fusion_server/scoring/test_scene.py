import itertools
from dataclasses import replace

import numpy as np
import pytest

from common.config.site import SceneConfig
from common.link.messages import DescriptorMessage, Ping
from fusion_server.models.store import LiveModel
from fusion_server.scoring.scene import Scene
from tests.support.scripted import FPS, bolting, calm, model_of

MASKED = {"source": "x", "masks": [[(0, 0), (0.1, 0), (0, 0.1)]]}


class Stage:
    """A scene of cameras a and b, on a clock that the test turns."""

    def __init__(self, *, trained=True, model=None, **options):
        models = [LiveModel(1, model or model_of("a", "b"))] if trained else []
        self.scene = Scene("plaza", SceneConfig(cameras={"a": "x", "b": "x"}), models, **options)
        self.now_s = 1000.0
        self.steps = []
        self._calm = itertools.cycle(calm())

    def play(self, seconds, views="ab", script=None):
        for _ in range(round(seconds * FPS)):
            self.now_s = round(self.now_s + 1 / FPS, 3)
            descriptor = replace(next(script or self._calm), time_s=self.now_s)
            for view in views:
                message = DescriptorMessage(self.scene.cameras[view].recipe.fingerprint, descriptor)
                self.scene.receive(view, message, self.now_s)
            steps = self.scene.advance(self.now_s)
            self.steps += steps
            events = [event for step in steps for event in step.events]
            for event in events + self.scene.tick(self.now_s):
                self.scene.publish_event(event)
        return self.scene.status(self.now_s)


def test_blind_has_no_score_and_outranks_learning():
    assert Stage(trained=False).play(1, views="").state == "blind"
    assert Stage(trained=False).play(1, views="a").state == "learning"
    stage = Stage()
    assert stage.play(2).state == "watching"
    status = stage.play(4, views="")
    assert (status.state, status.scores) == ("blind", {})
    assert [(c.state, c.score, c.rate_hz) for c in status.cameras] == [("no_edge", None, 0)] * 2


def test_scoring_goes_on_without_a_view_and_raises_nothing():
    stage = Stage()
    stage.play(2)
    status = stage.play(5, views="a")
    assert (status.state, status.score < 1) == ("degraded", True)
    status = stage.play(25)
    assert (status.state, status.events, status.fused_frames) == ("watching", 0, 320)
    assert status.cameras[0].rate_hz == pytest.approx(FPS)


def test_a_camera_is_down_as_soon_as_its_edge_names_a_fault():
    stage = Stage()
    stage.play(2)
    stage.scene.on_ping("b", Ping(sent_s=0, condition="dark"), stage.now_s)
    status = stage.play(0.1, views="a")
    assert (status.state, status.cameras[1].state) == ("degraded", "dark")
    assert list(stage.steps[-1].frame.views) == ["a"]


def test_a_bolt_is_one_event_that_ends():
    stage = Stage()
    stage.play(3)
    status = stage.play(2, script=itertools.cycle(bolting()))
    assert (status.events, status.event_active) == (1, True)
    assert status.recent_events[0].raised_s - 1003 < 1
    status = stage.play(8)
    assert (status.events, status.event_active, len(status.recent_events)) == (1, False, 1)


def test_an_event_ends_when_the_scene_goes_blind():
    stage = Stage()
    stage.play(2, script=itertools.cycle(bolting()))
    status = stage.play(6, views="")
    assert (status.events, status.event_active) == (1, False)


def test_a_new_mask_acts_at_once_even_on_an_edge_that_lacks_it_and_keeps_the_model():
    stage = Stage()
    stage.play(2)
    old = stage.scene.cameras["b"].recipe.fingerprint
    hidden = {"source": "x", "masks": [[(0, 0), (1, 0), (1, 1), (0, 1)]]}
    stage.scene.configure(SceneConfig(cameras={"a": MASKED, "b": hidden}))
    assert stage.play(1).state == "watching"
    for descriptor in bolting():
        stage.now_s = round(stage.now_s + 1 / FPS, 3)
        message = DescriptorMessage(old, replace(descriptor, time_s=stage.now_s))
        assert stage.scene.receive("b", message, stage.now_s) is None
        stage.steps += stage.scene.advance(stage.now_s)
    assert "b" in stage.steps[-1].frame_scores[0].view_scores
    assert max(step.score for step in stage.steps) < 1
    assert stage.play(2, views="a", script=itertools.cycle(bolting())).event_active


def test_after_a_new_aim_that_view_relearns_and_the_other_watches_on():
    stage = Stage()
    stage.play(2)
    old = stage.scene.cameras["b"].recipe.fingerprint
    stage.scene.configure(SceneConfig(cameras={"a": "x", "b": {"source": "x", "aim": 1}}))
    assert stage.scene.receive("b", DescriptorMessage(old, calm()[0]), stage.now_s) == "recipe"
    status = stage.play(2)
    assert (status.state, [c.learning for c in status.cameras]) == ("degraded", [False, True])
    assert list(stage.steps[-1].frame_scores[0].view_scores) == ["a"]
    assert stage.play(4, views="b").state == "blind"


def test_a_model_is_swapped_with_no_gap():
    swapped, kept = Stage(), Stage()
    swapped.play(6)
    swapped.scene.use(LiveModel(2, model_of("a", "b")))
    assert swapped.play(2).model_versions == {"crowd": 2}
    kept.play(8)
    assert [s.score for s in swapped.steps] == pytest.approx(
        [s.score for s in kept.steps], abs=0.01
    )


def test_descriptors_that_are_too_old_make_a_camera_behind_not_up():
    stage = Stage()
    message = DescriptorMessage(
        stage.scene.cameras["a"].recipe.fingerprint, replace(calm()[0], time_s=990.0)
    )
    assert stage.scene.receive("a", message, 1000.0) == "stale"
    status = stage.scene.status(1000.0)
    assert (status.state, status.cameras[0].state) == ("blind", "behind")


def test_scoring_resumes_after_the_clock_is_set_back():
    stage = Stage()
    stage.play(2)
    stage.now_s -= 600
    stage.scene.restart_time()
    status = stage.play(2)
    assert (status.state, status.fused_frames, status.events) == ("watching", 40, 0)


@pytest.mark.parametrize("values", [[0], [65504], [-65504], [-1, 0, 1e-7, 65504]])
def test_no_finite_descriptor_breaks_scoring(values):
    stage, random = Stage(), np.random.default_rng(0)
    motions = random.choice(values, (30, len(calm()[0].motion))).astype(np.float16)
    stage.play(3, script=(replace(calm()[0], motion=motion) for motion in motions))
    assert stage.play(15).score < 1
    assert np.isfinite([step.score for step in stage.steps if step.frame_scores]).all()


def coverage(status):
    return {camera.name: (round(camera.coverage, 1), camera.cause) for camera in status.cameras}


def test_a_flapping_camera_keeps_its_scene_degraded_until_a_good_minute_has_nearly_passed():
    stage = Stage()
    for _ in range(8):
        stage.play(3)
        stage.play(5, views="a")
    status = stage.play(3)
    assert (status.state, status.cameras[1].scored) == ("degraded", True)
    assert coverage(status) == {"a": (1, None), "b": (0.4, "no_edge")}
    assert stage.play(30).state == "degraded"
    assert stage.play(15).state == "watching"


@pytest.mark.parametrize("names_causes", [True, False])
def test_an_edge_that_skips_most_pictures_is_not_watching(names_causes):
    stage = Stage()
    for second in range(20):
        skipped = 15 * second
        missed = {"overloaded": skipped} if names_causes else None
        ping = Ping(sent_s=0, condition="ok", skipped_frames=skipped, missed=missed)
        stage.scene.on_ping("b", ping, stage.now_s)
        status = stage.play(1)
    assert status.state == "degraded"
    assert coverage(status) == {"a": (1, None), "b": (0.4, "overloaded")}


def test_abnormal_frames_too_few_to_hold_and_then_silence_raise_nothing():
    stage = Stage()
    stage.play(3)
    stage.play(0.2, views="b", script=iter(bolting()[10:]))
    assert stage.play(5, views="a").events == 0
    assert sum((step.score or 0) > 1 for step in stage.steps) >= 4


def test_what_only_a_camera_five_seconds_behind_sees_raises_one_whole_event():
    stage = Stage()
    scene, script = stage.scene, calm()[:150] + bolting()[:20] * 3 + calm()[150:]
    events = []
    for tick in range(400):
        now_s = 1000 + tick / FPS
        for view, descriptor, lag_s in (("a", calm()[tick % 390], 0), ("b", script[tick], 5)):
            message = DescriptorMessage(
                scene.cameras[view].fingerprint, replace(descriptor, time_s=now_s - lag_s)
            )
            scene.receive(view, message, now_s)
        events += [event for step in scene.advance(now_s) for event in step.events]
        events += scene.tick(now_s)
        assert tick < 10 or scene.status(now_s).state != "blind"
    assert [(event.closed, event.views) for event in events] == [(False, ("b",)), (True, ("b",))]
    assert events[1].end_s - events[1].start_s > 5
    assert coverage(scene.status(now_s)) == {"a": (1, None), "b": (1, None)}


class Wrapped:
    """A crowd model that scores only some views, and fails when told to."""

    def __init__(self, scored_views="ab"):
        self.model, self.scored_views, self.broken = model_of("a", "b"), set(scored_views), False

    def __getattr__(self, name):
        return getattr(self.model, name)

    def scorer(self):
        self._scorer = self.model.scorer()
        return self

    def score(self, frames):
        return 1 / 0 if self.broken else self._scorer.score(frames)


def test_a_view_that_the_model_does_not_score_is_not_watched():
    status = Stage(model=Wrapped(scored_views="a")).play(2)
    assert (status.state, coverage(status)) == ("degraded", {"a": (1, None), "b": (0, "learning")})


def test_a_failing_scorer_blinds_its_scene_says_so_and_is_tried_again(caplog):
    stage = Stage(model=(model := Wrapped()))
    stage.play(20)
    model.broken = True
    status = stage.play(2)
    assert (status.state, status.cameras[0].cause) == ("blind", "scorer_failed")
    assert "The crowd detector failed" in status.fault
    assert caplog.text.count("ZeroDivisionError") == 1
    model.broken = False
    assert stage.play(2).state == "watching"
    assert stage.play(60).fault == ""


def test_a_scene_that_lost_its_model_is_blind_until_it_has_another():
    stage = Stage(trained=False, lost_model=True)
    status = stage.play(2)
    assert (status.state, status.cameras[0].cause) == ("blind", "model_lost")
    assert "cannot be read" in status.fault
    stage.scene.use(LiveModel(2, model_of("a", "b")))
    status = stage.play(2)
    assert (status.state, status.fault) == ("watching", "")


def test_a_camera_that_loses_packets_stays_up_for_a_while_but_does_not_count_as_scored():
    stage, seen = Stage(), {}
    stage.play(5)
    for second in range(1, 13):
        ping = Ping(sent_s=0, condition="ok", damaged_frames=10 * second)
        stage.scene.on_ping("b", ping, stage.now_s)
        status = stage.play(1, views="a")
        seen[second] = status.state, status.cameras[1].up, status.cameras[1].cause
    assert seen[5] == ("degraded", True, "broken_stream")
    assert seen[12] == ("degraded", False, "stalled")
