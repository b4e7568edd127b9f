"""Moments and the score series: finding, recording, thinning, searching and marking."""

import time
from collections import Counter
from contextlib import closing
from dataclasses import replace
from datetime import datetime
from functools import partial
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from common.config.file import editing
from common.config.site import StorageConfig
from common.features.descriptor import Descriptor
from common.features.motion import MOTION_SIZE, SPEEDS
from fusion_server.domain.events import EventTracker
from fusion_server.domain.frames import Cause, FrameScore, FusedFrame
from fusion_server.events.history import MomentFinder
from fusion_server.scoring.pipeline import ScoredFrame
from fusion_server.store.daily_hours import DailyHours
from fusion_server.store.database import Database
from fusion_server.store.evidence_files import EvidenceFiles
from fusion_server.store.maintenance import Retention
from fusion_server.store.queries import StoreReader
from fusion_server.store.records import EventFilter, Evidence
from fusion_server.store.score_series import ScoreSeries
from tests.support.history import CAUSE, made_up_moment, store_moments, store_series
from tests.support.processes import eventually
from tests.support.scripted import ScriptedEdge
from tests.support.stored import JPEG, made_up_event, made_up_evidence, running_store, store_events

DAY_S = 86_400
NOW_S = time.time() // DAY_S * DAY_S


def scored(start_s, seconds, bumps, view="north"):
    """Ten frames a second at 0.1, but for bumps of (start, length, score)."""
    tracker, motion, results = EventTracker(), np.zeros(MOTION_SIZE, np.float16), []
    motion[SPEEDS.start] = 0.25
    for n in range(seconds * 10):
        time_s = start_s + n / 10
        score = max([0.1, *(s for at, length, s in bumps if at <= n / 10 < at + length)])
        frame = FusedFrame(time_s, {view: Descriptor(time_s, motion)})
        scores = (FrameScore(time_s, "crowd", score, {view: score}, (replace(CAUSE, view=view),)),)
        results.append(ScoredFrame(frame, scores, tuple(tracker.add(frame, scores))))
    return results


@pytest.fixture
def reader(site, state):
    state.mkdir(parents=True, exist_ok=True)
    with closing(Database(state)) as database:
        yield StoreReader(database, EvidenceFiles(state), site)


def test_a_moment_is_a_held_peak_that_is_apart_from_higher_ones_and_from_events():
    twin_peaks, flicker = [(5, 1, 0.6), (9, 1, 0.7)], [(30, 0.1, 5.0)]
    long_event = [(50, 40, 0.85), (50, 1, 2.0), (75, 1, 0.95), (93, 1, 0.9)]
    finder = MomentFinder()
    for each in scored(1000, 125, [*twin_peaks, *flicker, *long_event, (120, 1, 0.9)]):
        finder.add(each)
    finder.finish()
    assert [(m.time_s - 1000, m.held) for m in finder.moments] == [(9, 0.7), (120, 0.9)]
    assert [second.peak for second in finder.seconds[29:32]] == [0.1, 5.0, 0.1]


def test_a_moment_gets_a_picture_unless_its_camera_is_private_and_outlasts_a_restart(site):
    with editing(site.config_path) as config:
        config["scenes"]["yard"]["cameras"]["north"]["pictures"] = False
    asked = []

    def answer(scene, request):
        asked.append(scene)
        return made_up_evidence(request)

    with (
        ScriptedEdge(site, "plaza/north", answer=partial(answer, "plaza")) as plaza,
        ScriptedEdge(site, "yard/north", answer=partial(answer, "yard")) as yard,
    ):
        plaza.condition = yard.condition = "dark"
        with running_store(site) as (service, store):
            eventually(lambda: plaza.recipe and yard.recipe, "the edges connect")
            start_s = int(time.time()) - 20
            for scene in service.scenes.values():
                frames = scored(start_s, 19, [(5, 1, 0.9)])
                service.call(partial(service.observers[0].observe, scene, frames))
            eventually(lambda: len(store.most_unusual()) == 2, "both moments are stored")
    with running_store(site) as (service, store):
        found = {moment.scene: moment for moment in store.most_unusual()}
        assert asked == ["plaza"]
        assert found["yard"].evidence[0].state == "private"
        moment = store.event(found["plaza"].id)
        assert (moment.peak, moment.quiet, int(moment.peak_s)) == (0.9, "moment", start_s + 5)
        assert store.count() == store.alarms().count == 0

        marked = store.mark(moment.id, "real", "ann")
        assert store.marked_events("plaza") == store.moments("plaza", 0, start_s + 9) == [marked]
        assert [each.id for each in store.most_unusual(EventFilter("plaza"))] == [moment.id]
        assert store.evidence_path(marked, "north", "picture").read_bytes().startswith(JPEG)
        assert max(filter(None, store.trace(moment.id).scores)) == pytest.approx(0.9, abs=0.001)
    totals = {
        scene: ScoreSeries(site.scene_state(scene)).buckets(start_s, 30, 1) for scene in found
    }
    assert totals["plaza"]["activity"] == 0.25
    assert [totals["plaza"][n] for n in ("scored_s", "complete_s", "near_misses")] == [19, 0, 1]
    assert totals["yard"]["complete_s"] == 19


def test_an_old_moment_is_drawn_from_the_coarser_scores_and_not_as_unwatched(site, state):
    moment = made_up_moment("plaza", NOW_S - 50 * DAY_S, 0.3)
    store_moments(state, [moment])
    store_series(site, "plaza", moment.peak_s - 600, moment.peak_s + 600, 60)
    with running_store(site) as (_, store):
        scores = store.trace(moment.id).scores
    assert (len(scores), len(set(scores)), None in scores) == (15, 2, False)


def sweep(state, **settings):
    with closing(Database(state)) as database:
        retention = Retention(database, EvidenceFiles(state))
        while retention.sweep(StorageConfig(**settings), NOW_S):
            pass
    return retention


def test_fewer_moments_stay_as_they_age_and_always_the_highest(state, reader):
    peaks = [0.1, 0.2, 0.3, 0.4, 0.45]
    store_moments(
        state,
        [
            made_up_moment("plaza", NOW_S - days * DAY_S + 300 * n, peak, size=10)
            for days in (1, 3, 20, 100, 500)
            for n, peak in enumerate(peaks)
        ],
    )
    sweep(state)
    left = reader.most_unusual(limit=100)
    days = Counter(round((NOW_S - moment.peak_s) / DAY_S) for moment in left)
    assert days == {1: 5, 3: 3, 20: 1, 100: 1}
    assert [moment.peak for moment in left[:4]] == [0.45] * 4
    assert len(list(state.rglob("*.jpg"))) == sum(bool(moment.cover) for moment in left) == 9


def test_moments_keep_to_their_share_and_give_way_to_the_clips_of_events(state, reader):
    found = [made_up_moment("plaza", NOW_S - 600 * n, n / 20, size=30_000) for n in range(1, 11)]
    store_moments(state, found)
    sweep(state, max_gb=0.001)
    assert [m.peak for m in reader.most_unusual() if m.cover] == [0.5, 0.45, 0.4]
    free_bytes = 1_000_000 - sweep(state, max_gb=0.001).used_bytes
    clip = Evidence("north", "clip", "ready", size=free_bytes + 20_000)
    store_events(state, [made_up_event("plaza", NOW_S - 5, evidence=(clip,))])
    sweep(state, max_gb=0.001)
    event, *rest = reader.most_unusual()
    assert event.evidence[0].state == "ready"
    assert [m.peak for m in rest if m.cover] in ([0.5, 0.45], [0.5])


@pytest.mark.parametrize("zone", ["Europe/Berlin", "Australia/Lord_Howe", "Asia/Kolkata"])
def test_hours_of_the_day_follow_the_zones_clock_through_its_changes(state, reader, zone):
    start_s = datetime(2025, 1, 1, tzinfo=ZoneInfo("UTC")).timestamp()
    times_s = start_s + np.random.default_rng(1).uniform(0, 365 * DAY_S, 450)
    store_moments(state, [made_up_moment("plaza", time_s, 0.5) for time_s in times_s])
    night = EventFilter(hours=DailyHours(22 * 3600, 3 * 3600, zone))
    hours = {t: datetime.fromtimestamp(t, ZoneInfo(zone)).hour for t in times_s}
    expected = {time_s for time_s, hour in hours.items() if not 3 <= hour < 22}
    assert {moment.peak_s for moment in reader.most_unusual(night, 500)} == expected


def test_events_and_moments_are_found_by_camera_reason_and_note(site, state):
    east = Cause("north-east", "direction", (0, 0, 1, 1))
    first, second = (
        made_up_event("plaza", NOW_S - n, causes=c) for n, c in enumerate([(CAUSE,), (east,)])
    )
    store_events(state, [first, second])
    calm = made_up_moment("plaza", NOW_S - 60, 0.2, causes=(), view="north-east")
    store_moments(state, [calm])
    with running_store(site) as (_, store):
        store.add_note(first.id, 'The CAFÉ\'s van, 100% "ours"', "text")

        def found(**wanted):
            return [each.id for each in store.most_unusual(EventFilter(**wanted))]

        assert found(camera="north") == found(reason="speed") == [first.id]
        assert found(camera="north-east") == [second.id, calm.id]
        store.mark(calm.id, "real", "ann")
        assert found(camera="north-east") == [second.id, calm.id]
        assert found(note="van cafe") == found(note='% "ours') == [first.id]
        assert found(note="text") == found(note="van bus") == found(scenes=("yard",)) == []


def test_others_like_an_event_share_its_reason_and_view_and_the_same_place_comes_first(
    state, reader
):
    event = made_up_event("plaza", NOW_S - DAY_S)
    corner = made_up_event(
        "plaza", NOW_S - 2 * DAY_S, causes=(replace(CAUSE, region=(0, 0, 0.1, 0.1)),)
    )
    unlike = [
        made_up_event("yard", NOW_S - 9),
        made_up_event("plaza", NOW_S - 8, causes=(replace(CAUSE, view="east"),)),
        made_up_event("plaza", NOW_S - 7, causes=(replace(CAUSE, reason="direction"),)),
    ]
    same, weaker = made_up_event("plaza", NOW_S - 9 * DAY_S), made_up_moment("plaza", NOW_S, 0.9)
    store_events(state, [event, corner, same, *unlike])
    store_moments(state, [weaker])
    assert [each.id for each in reader.similar(event)] == [same.id, weaker.id, corner.id]
