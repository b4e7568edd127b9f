"""The timeline and the weekly report against known weeks, and the report as a notice."""

import json
import time
from datetime import date
from types import SimpleNamespace

import pytest

from common.config.file import editing, entry
from fusion_server.events.weekly_notice import SENT_AFTER_S, WeeklyReporter
from fusion_server.store.records import Mark, Stamp
from fusion_server.store.score_series import ScoreSeries, Second
from fusion_server.store.weekly_report import Week, note_models
from tests.support.history import store_series
from tests.support.processes import eventually
from tests.support.receivers import Mosquitto, Receiver, add_broker, add_service, add_webhook
from tests.support.stored import made_up_event, running_store, store_events

HOUR_S, DAY_S = 3600, 86_400
WEEK = Week.at(time.time() - SENT_AFTER_S, None).previous
MONDAY_S, END_S = WEEK.span_s


def handled(scene, hours, verdict=None, wait_s=None, **changes):
    time_s = MONDAY_S + hours * HOUR_S
    mark, seen = verdict and Mark(verdict, "ann", time_s), wait_s and Stamp("ann", time_s + wait_s)
    return made_up_event(scene, time_s, mark=mark, acknowledged=seen, **changes)


@pytest.fixture
def week(site, state):
    """The plaza was down for the first half of Tuesday, and the yard was added on Thursday."""
    outage_s = MONDAY_S + DAY_S, MONDAY_S + 1.5 * DAY_S
    store_series(site, "plaza", MONDAY_S - DAY_S, END_S, 60, unwatched=[outage_s])
    silenced = {
        "disarmed_s": (END_S - 5 * HOUR_S, END_S),
        "snoozed_s": (END_S - DAY_S, END_S - DAY_S + 1800),
    }
    store_series(site, "yard", MONDAY_S + 3 * DAY_S, END_S, 60, silenced=silenced)
    events = [
        handled("plaza", -1, "real", 1),
        handled("plaza", 1, "real", 10),
        handled("plaza", 2, "drill", 30),
        handled("plaza", 3),
        handled("plaza", 4, quiet="snoozed"),
        handled("plaza", 5, "real", 9000, quiet="moment"),
        handled("plaza", 6, "false", 9000, found_late=True),
        *(handled("yard", 100 + n, "false", 600) for n in range(5)),
    ]
    store_events(state, events)


def test_a_week_is_seven_days_by_the_zones_clock():
    since_s, until_s = Week.around(date(2026, 3, 29), "Europe/Berlin").span_s
    assert (since_s, until_s - since_s) == (1_774_220_400, 7 * DAY_S - HOUR_S)


def test_the_timeline_tells_no_record_from_not_watched_and_shows_the_worst_scene(site, week):
    start_s = int(MONDAY_S + 40 * HOUR_S) // 3600 * 3600
    snoozed = Second(0.9, seen=True, scored=True, snoozed=True, near_miss=True)
    with running_store(site) as (_, store):
        both = store.timeline(["plaza", "yard"], WEEK.span_s, 170, END_S + 60, 2)
        ScoreSeries(site.scene_state("plaza")).add(
            dict.fromkeys(range(start_s, start_s + 30), snoozed)
        )
        minute = store.timeline(["plaza"], (start_s, start_s + 60), 3, start_s + 600, 2)
    plaza, yard = both.scenes
    assert both.bucket_s == HOUR_S
    assert (plaza.watched[30], plaza.scores[30], yard.watched[30]) == (0, None, None)
    assert (both.watched[30], both.watched[40], yard.watched[100]) == (0, 1, 1)
    assert (sum(plaza.events), sum(both.events)) == (5, 10)
    assert both.scores[100] == pytest.approx(max(plaza.scores[100], yard.scores[100]), abs=0.01)
    assert minute.watched == minute.snoozed == [1, 0.5, 0]
    assert (minute.near_misses, minute.scores[2], minute.scenes) == ([20, 10, 0], None, [])


def test_the_report_has_the_weeks_figures_and_each_target_hears_once_of_its_scenes(site, week):
    version = SimpleNamespace(
        live_s=MONDAY_S + 5, detector="crowd", version=4, origin="caught_up", notes=("It learned.",)
    )
    with Receiver() as everything, Receiver() as yard_only:
        add_webhook(site, "all", everything.url, notices=["report.weekly"])
        add_webhook(site, "yard", yard_only.url, notices=["report.weekly"], scenes=["yard"])
        for _ in range(2):
            with running_store(site) as (service, store):
                handler = service.observers[0]
                with handler.database.writing() as connection:
                    note_models(connection, "plaza", [version])
                WeeklyReporter(handler, store, models=None).check()
                eventually(lambda: everything.taken() and yard_only.taken(), "both are told")
                report = store.weekly_report(store.scenes(), WEEK, time.time())
        (notice,), (limited,) = everything.taken(), yard_only.taken()

    plaza, yard = (scene.figures for scene in report.scenes)
    week_s = END_S - MONDAY_S
    assert (plaza.due_s, plaza.watched_s) == (week_s, week_s - DAY_S / 2)
    assert yard.due_s == yard.watched_s == week_s - 3 * DAY_S
    assert (plaza.events, plaza.real, plaza.drill, plaza.false, plaza.unmarked) == (5, 1, 1, 1, 2)
    assert (yard.disarmed_s, yard.snoozed_s, plaza.disarmed_s) == (5 * HOUR_S, 1800, 0)
    assert (plaza.missed, plaza.unacknowledged) == (1, 1)
    assert (plaza.median_acknowledge_s, plaza.longest_acknowledge_s) == (20, 30)
    assert (plaza.budget, yard.budget, report.total.median_acknowledge_s) == (7, 4, 600)

    assert notice["url"].endswith(f"/report?week={WEEK.monday}")
    assert notice["report"]["total"]["events"] == 10
    for words in (
        "Least watched: plaza 92.",
        "a budget of 11. Over budget: yard",
        "plaza: It learned",
    ):
        assert words in notice["text"]
    assert limited["report"]["total"]["events"] == 5
    assert "plaza" not in str(limited)


def test_the_report_reaches_a_chat_and_a_broker_and_says_when_alerts_were_off(site, week, tmp_path):
    with editing(site.config_path) as document:
        entry(document, "scenes", "yard")["display_name"] = "Back yard"
    with (
        Receiver() as chat,
        Mosquitto(tmp_path / "broker").running() as broker,
        broker.subscription() as messages,
    ):
        add_service(site, "chat", f"json://127.0.0.1:{chat.port}/", notices=["report.weekly"])
        add_broker(site, "home", broker.port)
        with running_store(site) as (service, store):
            WeeklyReporter(service.observers[0], store, models=None).check()
            (said,) = eventually(chat.taken, "the chat is told")
            (published,) = eventually(
                lambda: [text for topic, text in messages if topic.endswith("/reports")], "a report"
            )
    assert said["title"].startswith("viewfuse: Report of the week from ")
    off = "Alerts were off: 5 h not armed, 30 min snoozed or muted. Scenes: Back yard."
    assert off in said["message"].splitlines()
    assert [scene["name"] for scene in json.loads(published)["report"]["scenes"]] == [
        "plaza",
        "yard",
    ]


def test_a_new_site_sends_no_report_of_the_week_before_it(site):
    with Receiver() as receiver:
        add_webhook(site, "all", receiver.url, notices=["report.weekly"])
        with running_store(site) as (service, store):
            WeeklyReporter(service.observers[0], store, models=None).check()
            assert service.observers[0].flags.get("reported")
        assert receiver.taken() == []
