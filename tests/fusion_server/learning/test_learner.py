"""Learning's policy, on the real detector and descriptors of the generated square."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from common.config.hours import Sensitivity
from common.errors import InputError
from common.features.motion import MOTION_SIZE
from common.runtime.files import remove_partial_files
from edge_node.images.frames import Frame
from edge_node.pipeline.frame_pipeline import Describer
from fusion_server.domain.frames import FusedFrame
from fusion_server.learning import overview
from fusion_server.learning.event_spans import Spans
from fusion_server.learning.job import TrainingResult, run_job
from fusion_server.learning.learner import SETTLING_S, rename_view
from fusion_server.learning.regression import by_priority
from fusion_server.learning.replay import rescore, verdict
from fusion_server.models.model_file import load_model
from fusion_server.models.store import ModelStore, renamed
from fusion_server.scoring.align import fuse
from fusion_server.scoring.pipeline import ScoredFrame
from tests.fusion_server.detectors.appearance.test_appearance_scoring import (
    LYING,
    STANDING,
    WALKERS,
    changing,
    going_down,
    take,
)
from tests.support.faults import crashes, full_disk
from tests.support.simulated import MONDAY_S, SimulatedScene, scene_config
from tests.support.week import VIEWS, Square, described
from viewfuse.demo.crowd import mill
from viewfuse.demo.render import Renderer
from viewfuse.demo.world import CAMERAS

MASK = {"masks": [[[0, 0], [0.1, 0], [0, 0.1]]]}


def config(views=("north",), **learning):
    return scene_config(views, learning={"first_model_after_s": 60, **learning})


def watching(folder, views=1, **learning):
    """A scene with its first model, and its square."""
    scene = SimulatedScene(folder, config(VIEWS[:views], **learning))
    square = Square(MONDAY_S, views)
    scene.play(square.footage(65, day=1))
    assert scene.version == 1
    return scene, square


def supplied(folder, views=1, **learning):
    scene, square = watching(folder / "elsewhere", views)
    ModelStore(folder).supply(scene.scene.models["crowd"].model)
    return SimulatedScene(folder, config(VIEWS[:views], **learning), square.now_s), square


def raised(scene, square, happening, calm_s=12):
    """The event that something raises, or None."""
    events = scene.play(happening()) + scene.play(square.footage(calm_s, day=1))
    return max(events, key=lambda event: event.peak, default=None)


def verdict_on(scene, event):
    reader = scene.learner.reader_for(scene.learner.model_store.live_entry("crowd"))
    return verdict(scene.scene.models["crowd"].model, reader, (event.start_s, event.end_s))


def origins(scene):
    return [origin for _, origin, outcome in scene.trainings if outcome.trained]


def test_a_scene_shows_its_progress_and_then_watches(tmp_path):
    scene, square = SimulatedScene(tmp_path, config()), Square(MONDAY_S)
    assert "no usable pictures" in scene.status.waiting_for
    scene.play(square.footage(45, day=1))
    assert scene.status.progress == pytest.approx(0.75, abs=0.01)
    assert "45 s of 60 s" in scene.status.waiting_for
    scene.play(square.footage(20, day=1))
    assert (scene.version, scene.status.waiting_for) == (1, "")
    assert raised(scene, square, square.bolt)


def test_an_empty_scene_says_why_it_waits_and_becomes_overdue_across_a_restart(tmp_path):
    settings, square = config(overdue_after_s=200), Square(MONDAY_S)
    scene = SimulatedScene(tmp_path, settings)
    scene.play(square.footage(200, empty=1))
    assert "too empty" in scene.status.waiting_for
    assert not scene.status.overdue
    scene = SimulatedScene(tmp_path, settings)
    scene.play(square.footage(100, empty=1))
    assert scene.status.overdue
    assert not scene.trainings
    scene.play(square.footage(60, day=1))
    assert scene.version == 1
    assert not scene.status.overdue


def test_the_schedule_starts_dense_and_relaxes(tmp_path):
    scene, square = watching(tmp_path, retrain_every_s=1500, learn_recurring_events=False)
    # Every fifth frame is enough to count the footage.
    scene.play(list(square.footage(4500, empty=1))[::5], batch=5)
    minutes = [(at_s - MONDAY_S) / 60 for at_s, _, _ in scene.trainings]
    assert minutes == pytest.approx([1, 11, 23, 47, 72], rel=0.1)


def test_an_isolated_event_is_not_learned(tmp_path):
    scene, square = watching(tmp_path, retrain_every_s=100)
    assert raised(scene, square, square.bolt, calm_s=140)
    assert scene.version == 2
    assert "Left out as unmarked: 1 event." in scene.learner.model_store.entries[2].notes
    assert raised(scene, square, square.bolt)


def test_a_stampede_that_is_played_every_five_minutes_raises_as_strongly_as_ever(tmp_path):
    scene, square = watching(tmp_path, retrain_every_s=500)
    square.thins_stillness, peaks = True, []
    for _ in range(5):
        peaks.append(raised(scene, square, square.bolt).peak)
        scene.play(square.footage(290, day=0.3, empty=0.7))
    assert scene.version > 2
    assert min(peaks) > 0.7 * peaks[0]


@pytest.mark.parametrize(("happening", "calm_s"), [("jogger", 15), ("bolt", 3)])
def test_a_brief_event_is_never_learned_however_often_it_recurs(tmp_path, happening, calm_s):
    scene, square = watching(tmp_path, normal_after_s=40, retrain_every_s=100)
    for _ in range(200 // (calm_s + 4)):
        assert raised(scene, square, getattr(square, happening), calm_s)
    assert scene.version > 1
    assert not scene.learner.record.learned


def at_level(folder, level, **learning):
    scene, square = watching(folder, **learning)
    sensitivity = Sensitivity(level=level)
    scene.configure(scene.scene.config.model_copy(update={"sensitivity": sensitivity}))
    return scene, square


def test_what_a_low_sensitivity_hides_is_not_learned(tmp_path):
    scene, square = at_level(tmp_path, -5, retrain_every_s=100)
    jogger = partial(square.frames, described("jogger", 1, 3.0), 0.6, cut=False)
    for _ in range(12):
        raised(scene, square, jogger)
    assert scene.version > 1
    assert not scene.events
    assert not scene.learner.is_overspent(scene.now_s)
    scene.configure(config())
    assert raised(scene, square, jogger)


def test_a_high_sensitivity_does_not_lower_the_next_thresholds(tmp_path):
    def peak(level):
        scene, square = at_level(tmp_path / str(level), level, retrain_every_s=60)
        for _ in range(6):
            raised(
                scene, square, partial(square.frames, described("jogger", 1, 3.0), 0.405, cut=False)
            )
        assert bool(scene.events) == bool(level)
        scene.configure(config())
        return raised(scene, square, square.bolt).peak

    assert peak(5) == pytest.approx(peak(0))


def test_an_incident_in_closed_hours_joins_the_regression_set(tmp_path):
    scene, square = watching(tmp_path)
    scene.configure(scene_config(["north"], closed="daily"))
    raised(scene, square, square.bolt, calm_s=0)
    scene.flush()
    (event,) = by_priority(scene.learner.record.events, Spans())
    assert event.reason == "closed"


@pytest.mark.parametrize("is_new", [False, True])
def test_a_new_model_or_setting_does_not_end_the_event_of_someone_who_is_down(tmp_path, is_new):
    settings = scene_config(["a"], detectors=["appearance"], learning={"first_model_after_s": 60})
    scene = SimulatedScene(tmp_path, settings)
    moving = np.full(MOTION_SIZE, 0.01, np.float16)
    fall = WALKERS + going_down(stay_s=60)
    found = [replace(frame.views["a"], motion=moving) for frame in take(fall + WALKERS[:45])]
    frames = [FusedFrame(each.time_s, {"a": each}) for each in found]
    scene.play(frames[: len(fall) - 30], batch=15)
    pipeline, live = scene.scene.pipeline, scene.scene.models["appearance"]
    scene.scene.use(replace(live, model=replace(live.model)) if is_new else live)
    scene.play(frames[len(fall) - 30 : len(fall)], batch=15)
    assert pipeline.tracker.active.causes[0].reason == "person_down"
    assert not scene.events
    assert scene.play(frames[len(fall) :], batch=15)


def test_someone_who_lies_for_a_long_time_is_not_learned(tmp_path):
    learning = {"first_model_after_s": 60, "normal_after_s": 20, "retrain_every_s": 90}
    scene = SimulatedScene(
        tmp_path, scene_config(["a"], detectors=["appearance"], learning=learning)
    )
    moving = np.full(MOTION_SIZE, 0.01, np.float16)

    def play(script):
        start_s = scene.now_s + 1 / 3
        found = (frame.views["a"] for frame in take(script))
        found = (replace(each, time_s=start_s + each.time_s, motion=moving) for each in found)
        return scene.play((FusedFrame(each.time_s, {"a": each}) for each in found), batch=15)

    play(WALKERS)
    for _ in range(3):
        getting_up = changing(1, LYING, STANDING) + WALKERS[:45]
        [event] = play(going_down(stay_s=100) + getting_up)
        assert event.causes[0].reason == "person_down"
    assert scene.scene.models["appearance"].version > 1


def test_a_model_of_the_night_recovers_in_the_morning_and_says_what_it_silenced(tmp_path):
    scene, square = SimulatedScene(tmp_path, config(normal_after_s=120)), Square(MONDAY_S)
    scene.play(square.footage(200, night=0.5, empty=0.5))
    storm = scene.play(square.footage(200, rush=1))
    assert sum(event.end_s - event.start_s for event in storm) > 30
    assert len(scene.play(square.footage(150, rush=1))) <= 1
    assert not scene.scene.pipeline.tracker.active
    assert storm[0].start_s in scene.learner.untold[0].silenced_s
    assert raised(scene, square, square.bolt)


def test_a_first_crowd_that_does_not_last_is_unlearned(tmp_path):
    scene, square = SimulatedScene(tmp_path, config(normal_after_s=300)), Square(MONDAY_S)
    square.thins_stillness = True
    scene.play(square.footage(200, night=0.5, empty=0.5))
    scene.play(square.footage(120, rush=1))
    assert not scene.play(square.footage(20, rush=1))
    assert not scene.scene.pipeline.tracker.active
    scene.play(square.footage(260, empty=1))
    assert scene.play(square.footage(20, rush=1)) + scene.play(square.footage(5, empty=1))


def test_movement_that_stays_under_the_threshold_is_movement_too(tmp_path):
    # Else the calm end of a long event keeps a model that has learned a rush hour from going live.
    scene, square = watching(tmp_path)
    bolt = raised(scene, square, square.bolt)
    scene.flush()
    live = scene.scene.models["crowd"].model
    scene.learner.request("ada", scene.now_s)
    reader = scene.learner.begin(scene.learner.wanted(scene.now_s), scene.now_s).reader
    lenient = replace(live, thresholds=1.2 * bolt.peak * live.thresholds)
    found = rescore(lenient, reader, (bolt.start_s, bolt.end_s))
    assert 0.5 < found.peak < 1
    assert found.is_movement


def test_a_false_mark_silences_its_pattern_alone_and_can_be_undone(tmp_path):
    scene, square = watching(tmp_path)
    jogger, bolt = raised(scene, square, square.jogger), raised(scene, square, square.bolt)
    scene.mark(jogger, "false")
    scene.mark(bolt, "real")
    candidate = scene.retrain()
    assert (scene.version, candidate.created_by) == (1, "ada")
    scene.make_live(candidate.version)
    assert not raised(scene, square, square.jogger)
    assert raised(scene, square, square.bolt)


def test_an_undone_mark_is_unlearned(tmp_path):
    scene, square = watching(tmp_path)
    jogger = raised(scene, square, square.jogger)
    scene.mark(jogger, "false")
    scene.make_live(scene.retrain().version)
    scene.mark(jogger, None)
    scene.make_live(scene.retrain().version)
    assert raised(scene, square, square.jogger)


def test_a_mark_starts_a_training_once_it_has_stood_for_a_while(tmp_path):
    scene, square = watching(tmp_path)
    scene.mark(raised(scene, square, square.jogger), "false")
    assert not scene.learner.wanted(scene.now_s + SETTLING_S - 1)
    assert scene.learner.wanted(scene.now_s + SETTLING_S).origin == "feedback"


def test_events_marked_real_are_not_learned_however_often_they_recur(tmp_path):
    scene, square = watching(tmp_path, normal_after_s=20, retrain_every_s=100)
    for _ in range(7):
        scene.mark(raised(scene, square, square.bolt, calm_s=20), "real")
    assert scene.version > 1
    assert not scene.status.budget_overspent


def test_a_mark_made_long_after_thinning_still_works(tmp_path):
    scene = SimulatedScene(tmp_path, config(learn_recurring_events=False), max_segments=12)
    square = Square(MONDAY_S)
    scene.play(square.footage(65, day=1))
    jogger = raised(scene, square, square.jogger)
    scene.play(square.footage(900, day=0.3, empty=0.7), train=False)
    scene = SimulatedScene(tmp_path, scene.scene.config, square.now_s, max_segments=12)
    scene.mark(jogger, "false")
    scene.make_live(scene.retrain().version)
    assert not raised(scene, square, square.jogger)


def test_a_scheduled_model_that_would_miss_a_real_event_waits_for_a_person(tmp_path):
    scene, square = watching(tmp_path, retrain_every_s=60, overdue_after_s=50)
    scene.mark(raised(scene, square, square.jogger), "real")
    scene.mark(raised(scene, square, square.jogger), "false")
    scene.play(square.footage(130, day=1))
    newest = overview.versions(scene.learner)[0]
    assert (scene.version, newest.state) == (1, "candidate")
    assert len(newest.missed_s) == 1
    assert [entry.version for entry in scene.learner.untold] == [2]
    assert scene.status.overdue
    assert "would miss events that the live one finds" in scene.status.waiting_for
    scene.make_live(newest.version)
    assert not scene.status.overdue


def test_the_regression_set_outlives_thinning_a_mask_and_a_new_name(tmp_path):
    learning = {"retrain_every_s": 60, "record_mb": 1}
    scene, square = SimulatedScene(tmp_path, config(VIEWS[:2], **learning)), Square(MONDAY_S, 2)
    scene.play(square.footage(65, day=1))
    jogger = raised(scene, square, square.jogger)
    scene.play(square.footage(600, day=1), train=False)
    scene.flush()
    assert sum(segment.seconds for segment in scene.learner.record.segments) < 500
    before = verdict_on(scene, jogger)
    scene.learner.record.save()
    rename_view(tmp_path, "north", "atrium")

    def named(frames):
        return [replace(f, views=renamed(f.views, "north", "atrium")) for f in frames]

    scene = SimulatedScene(tmp_path, config({"atrium": MASK, "east": {}}, **learning), square.now_s)
    assert verdict_on(scene, jogger).peak == pytest.approx(before.peak, rel=0.01)
    # Footage in which jogging is common, and which no model watched.
    for _ in range(40):
        frames = named([*square.jogger(), *square.footage(1, day=1)])
        unscored = [ScoredFrame(frame, (), ()) for frame in frames]
        for footage in scene.recorder.add(unscored, scene.recipes, None):
            scene.learner.keep(footage)
    scene.play(named(square.footage(10, day=1)))
    newest = overview.versions(scene.learner)[0]
    assert (scene.version, newest.state) == (1, "candidate")
    assert jogger.start_s in newest.missed_s


def test_a_supplied_model_outlasts_the_schedule_until_someone_retrains(tmp_path):
    scene, square = supplied(tmp_path, retrain_every_s=30, normal_after_s=200)
    assert all(raised(scene, square, square.bolt, calm_s=26) for _ in range(2))
    assert not scene.trainings
    scene.make_live(scene.retrain().version)
    assert raised(scene, square, square.bolt, calm_s=70)
    assert "scheduled" in origins(scene)


def test_a_roll_back_outlasts_the_schedule_and_a_restart(tmp_path):
    scene, square = watching(tmp_path, retrain_every_s=30)
    scene.play(square.footage(70, day=1))
    assert scene.version > 1
    scene.make_live(1)
    scene = SimulatedScene(tmp_path, scene.scene.config)
    scene.play(square.footage(100, day=1))
    assert (scene.version, scene.trainings) == (1, [])


def test_undoing_a_roll_back_resumes_the_schedule(tmp_path):
    scene, square = watching(tmp_path, retrain_every_s=30)
    scene.play(square.footage(70, day=1))
    newest = scene.version
    scene.make_live(1)
    scene.make_live(newest)
    scene.play(square.footage(70, day=1))
    assert scene.version > newest > 1


def test_a_mask_keeps_the_model_the_record_and_the_way_back(tmp_path):
    scene, square = watching(tmp_path)
    scene.make_live(scene.retrain().version)
    first = raised(scene, square, square.bolt)
    scene.mark(first, "real")
    scene.configure(config({"north": MASK}))
    assert (scene.version, scene.status.waiting_for) == (2, "")
    assert raised(scene, square, square.bolt, calm_s=700).peak > 0.7 * first.peak
    assert scene.version > 2
    assert "relearned" not in origins(scene)
    assert raised(scene, square, square.bolt).peak > 0.7 * first.peak
    scene.make_live(1)
    assert raised(scene, square, square.bolt)


def test_a_turned_view_relearns_while_the_other_keeps_watching(tmp_path):
    scene, square = supplied(tmp_path, views=2)
    scene.play(square.footage(100, day=1))
    scene.configure(config({"north": {}, "east": {"aim": 1}}))
    assert raised(scene, square, square.bolt, calm_s=30).views == ("north",)
    assert scene.judged_views == {"north"}
    assert "Camera east is recording" in scene.status.waiting_for
    scene.play(square.footage(35, day=1))
    assert (origins(scene), scene.judged_views) == (["relearned"], {"north", "east"})
    assert scene.learner.model_store.entries[2].summary.seconds > 140
    with pytest.raises(InputError, match="does not know east"):
        scene.make_live(1)


def test_a_camera_that_is_down_holds_up_no_other(tmp_path):
    scene, square = SimulatedScene(tmp_path, config(VIEWS[:2])), Square(MONDAY_S, 2)
    north = (replace(f, views={"north": f.views["north"]}) for f in square.footage(80, day=1))
    scene.play(north)
    assert scene.judged_views == {"north"}
    assert scene.status.waiting_for.startswith("Camera east has sent no usable pictures")
    scene.play(square.footage(75, day=1))
    assert scene.judged_views == {"north", "east"}


def test_a_roll_back_during_a_scheduled_training_wins(tmp_path):
    scene, square = watching(tmp_path, retrain_every_s=30)
    scene.make_live(scene.retrain().version)
    scene.play(square.footage(70, day=1), train=False)
    job = scene.learner.begin(scene.learner.wanted(scene.now_s), scene.now_s)
    scene.make_live(1)
    scene.finish(job)
    assert scene.version == ModelStore(tmp_path).live()[0].version == 1


def test_an_overspent_budget_survives_a_restart_and_ends_with_real_marks(tmp_path):
    scene, square = supplied(tmp_path)
    events = [raised(scene, square, square.bolt, calm_s=6) for _ in range(5)]
    scene.play(square.footage(36, empty=1))
    scene = SimulatedScene(tmp_path, config(), square.now_s)
    assert scene.status.budget_overspent
    assert not scene.learner.is_overspent(scene.now_s + 86_400)
    scene.mark(events[0], "real")
    assert not SimulatedScene(tmp_path, config(), square.now_s).status.budget_overspent


def test_retraining_on_too_little_is_refused_or_explained(tmp_path):
    scene, square = supplied(tmp_path)
    with pytest.raises(InputError, match="less than 10 s"):
        scene.learner.request("ada", scene.now_s)
    for _ in range(2):
        raised(scene, square, square.bolt, calm_s=4)
    scene.flush()
    scene.learner.request("ada", scene.now_s)
    scene.train()
    state = overview.training_state(scene.learner, scene.now_s)
    assert (state.state, state.by, scene.version) == ("failed", "ada", 1)
    assert "too little movement outside events" in state.message


def test_failing_trainings_back_off_and_raise_the_alert(tmp_path):
    scene = SimulatedScene(tmp_path, config())
    scene.play(Square(MONDAY_S).footage(70, day=1), train=False)
    scene.flush()
    learner, tries = scene.learner, []
    for second in range(100):
        if order := learner.wanted(second):
            learner.begin(order, second)
            learner.finish(TrainingResult(error="Training crashed."), second)
            tries.append(second)
    assert tries == [0, 5, 20, 65]
    assert scene.status.overdue
    assert scene.status.waiting_for.startswith("Training crashed.")


def test_a_watching_scene_says_why_it_is_overdue(tmp_path):
    scene, square = watching(tmp_path, retrain_every_s=30)
    scene.play(square.footage(70, day=1), train=False)
    for second in (0, 100, 200):
        assert (scene.status.overdue, scene.status.waiting_for) == (False, "")
        scene.learner.begin(scene.learner.wanted(second), second)
        scene.learner.finish(TrainingResult(error="Training crashed."), second)
    assert scene.status.overdue
    assert scene.status.waiting_for.startswith("Training crashed.")


def test_a_watching_scene_that_cannot_record_raises_the_alert(tmp_path):
    scene, square = watching(tmp_path)
    with full_disk():
        scene.play(square.footage(40, day=1))
    assert scene.status.overdue
    assert "cannot be written" in scene.status.waiting_for
    scene.play(square.footage(40, day=1))
    assert (scene.status.overdue, scene.status.waiting_for) == (False, "")


def test_a_person_goes_first_then_an_unwatched_scene_then_the_longest_wait(tmp_path):
    scenes = {}
    for name in ("late", "early", "asked"):
        scenes[name], square = watching(tmp_path / name, retrain_every_s=30)
        if name == "late":
            scenes[name].play(square.footage(70, day=1))
        scenes[name].play(square.footage(70, day=1), train=False)
    scenes["asked"].learner.request("ada", square.now_s)
    scenes["new"] = SimulatedScene(tmp_path / "new", config())
    scenes["new"].play(square.footage(70, day=1), train=False)
    order = sorted(scenes, key=lambda name: scenes[name].learner.place_in_queue(square.now_s))
    assert order == ["asked", "new", "early", "late"]


@pytest.mark.parametrize("full_in_training", [True, False])
def test_a_full_disk_loses_no_model(tmp_path, full_in_training):
    scene, square = watching(tmp_path, retrain_every_s=30)
    scene.play(square.footage(70, day=1), train=False)
    job = scene.learner.begin(scene.learner.wanted(scene.now_s), scene.now_s)
    outcome = None if full_in_training else run_job(job)
    with full_disk():
        assert not scene.learner.finish(outcome or run_job(job), scene.now_s)
    assert "cannot be stored" in overview.training_state(scene.learner, scene.now_s).message
    assert sorted(path.name for path in scene.learner.model_store.folder.iterdir()) == [
        "000001.model",
        "index.json",
        "index.spare.json",
    ]
    scene.play(square.footage(10, day=1))
    assert scene.version == ModelStore(tmp_path).live()[0].version == 2


def test_a_crash_at_any_step_leaves_a_live_model_and_a_record_to_learn_from(tmp_path):
    folder = tmp_path / "scene"
    scene, square = watching(folder, retrain_every_s=60, record_mb=1)
    scene.play(square.footage(380, day=1), train=False)
    with crashes(folder, tmp_path / "crashes") as copies:
        scene.play(square.footage(70, day=1))
        scene.make_live(1)
    versions = []
    for copy in copies:
        remove_partial_files(copy)
        again = SimulatedScene(copy, scene.scene.config)
        versions.append(again.version)
        for entry in again.learner.model_store.entries:
            load_model(again.learner.model_store.path(entry))
        reader = again.learner.record.reader("crowd", again.recipes)
        assert len([*reader.frames()]) / 5 == pytest.approx(
            sum(s.seconds for s in reader.segments), abs=1
        )
        assert sum(segment.seconds for segment in reader.segments) > 300
    assert len(copies) > 6
    assert {1, 2} <= set(versions) <= {1, 2, 3}


def test_a_detector_that_is_added_learns_while_the_first_keeps_its_model_and_record(tmp_path):
    scene, square = watching(tmp_path, first_model_after_s=20)
    both = scene.scene.config.model_copy(update={"detectors": ("crowd", "behaviour")})
    scene.configure(both)
    assert scene.status.waiting_for.startswith("Behaviour detector: ")
    describer, eye = Describer(scene.recipes["north"]), Renderer(CAMERAS[0], (320, 180))
    frames = (
        Frame(square.now_s + 1 + moment.time_s, eye.draw(moment)[..., 1].copy(), number)
        for number, moment in enumerate(mill(25, seed=3, fps=10, people=6))
    )
    scene.play(fuse({"north": filter(None, map(describer.add, frames))}, 15))
    assert scene.scene.known_views == {"crowd": {"north"}, "behaviour": {"north"}}
    assert scene.version == 1
    scene.retrain()
    seconds = {e.detector: e.summary.seconds for e in scene.learner.model_store.entries.values()}
    assert seconds["behaviour"] < 26 < 60 < seconds["crowd"]


@pytest.mark.parametrize("weight", [0, 1])
def test_a_scene_with_weights_gets_its_first_model_while_a_camera_is_down(tmp_path, weight):
    settings = scene_config(
        ["north", "zenith"], learning={"first_model_after_s": 60}, training={"mu": [weight, 3]}
    )
    scene = SimulatedScene(tmp_path, settings)
    scene.play(Square(MONDAY_S).footage(65, day=1))
    assert list(scene.scene.models["crowd"].model.recipes) == ["north"]
