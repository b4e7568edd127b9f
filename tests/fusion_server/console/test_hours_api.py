"""The learned week, closed hours and the sensitivity on a real server."""

import time
from datetime import UTC, datetime, timedelta

import pytest

from common.features.recipe import Recipe
from fusion_server.detectors.activity.model import train_week
from fusion_server.learning.activity import ActivityLearner
from fusion_server.models.model_file import combine, save_model
from fusion_server.store.records import Mark
from tests.support.console import with_token
from tests.support.history import made_up_moment, store_moments
from tests.support.hours import footage
from tests.support.processes import eventually
from tests.support.scripted import ScriptedEdge, make_site, model_of, serving
from tests.support.stored import made_up_event, store_events

pytestmark = pytest.mark.live

NOW = datetime.now(UTC)
NOON_S = (NOW - timedelta(days=2)).replace(hour=12, minute=0).timestamp()
EVENTS = [
    made_up_event("yard", NOON_S, peak=1.1, mark=Mark("real", "ada", NOON_S)),
    made_up_event("yard", NOON_S + 60, peak=3.0, gain=2.0),
    made_up_event("yard", NOON_S + 120, peak=1.2, detectors=("closed",)),
    made_up_event("yard", NOON_S - 7 * 86_400, peak=1.1),
]
MOMENTS = [made_up_moment("yard", NOON_S + 8 * 3600 * n, peak) for n, peak in ((1, 0.9), (2, 0.6))]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """The hall gets a model for which it was empty around this hour on the last three days."""
    folder = tmp_path_factory.mktemp("hours")
    scenes = {"hall": ["north"], "yard": ["north"]}
    site = make_site(folder / "site", scenes, trained=False, time_zone="UTC")
    local = NOW.replace(tzinfo=None, minute=0)
    starts = [local + timedelta(days=-day, hours=hour) for day in (1, 2, 3) for hour in (0, 1)]
    week = train_week([footage(start, 200) for start in starts], {"north": Recipe()})
    save_model(combine([model_of("north"), week]), folder / "hall.model")
    store_events(site.server_state("main"), EVENTS)
    store_moments(site.server_state("main"), MOMENTS)
    with serving(site, "--model", f"hall={folder / 'hall.model'}") as server:
        yield server
    assert "Traceback" not in server.log.read_text()
    # The server stored what it had seen when it stopped.
    tables = ActivityLearner(site.scene_state("yard")).store(
        {}, site.read_config().scene("yard"), 0
    )
    assert tables["north"]["seconds"].sum() > 0


@pytest.fixture(scope="module")
def api(server):
    return with_token(server.site, "admin")


def reasons(api, scene):
    found = api.get("/events", params={"scene": scene, "since_s": NOW.timestamp()}).json()
    return [event["causes"][0]["reason"] for event in found["events"]]


def test_an_ordinary_crowd_raises_activity_at_an_hour_that_the_given_model_knows_as_empty(
    server, api
):
    with ScriptedEdge(server.site, "hall/north"):
        assert eventually(lambda: reasons(api, "hall"), "an event") == ["activity"]
    usual = api.get("/scenes/hall/hours").json()["weeks"]["north"]["usual"]
    assert (usual.count(0), usual.count(None)) == (7 * 4, 7 * 44)


def test_closed_hours_raise_while_the_scene_is_still_learning(server, api):
    closed = [{"periods": ["daily"], "zones": {"north": [[[0, 0], [1, 0], [1, 1], [0, 1]]]}}]
    with ScriptedEdge(server.site, "yard/north"):
        server.wait_for("yard", "learning")
        since_s = time.time()
        api.put("/scenes/yard/closed", json={"closed": closed}).raise_for_status()
        assert eventually(lambda: reasons(api, "yard"), "an event") == ["closed"]
        scene = server.scene("yard")
    assert (scene.state, scene.recent_events[0].raised_s >= since_s - 1) == ("learning", True)
    assert api.get("/scenes/yard/hours").json()["closed"] == closed


def test_the_preview_names_what_a_level_gains_and_loses(api):
    def preview(**sensitivity):
        found = api.post("/scenes/yard/sensitivity/preview", json=sensitivity).json()
        return [[each["id"] for each in found[part]] for part in ("gained", "lost")], found[
            "lost_real"
        ]

    assert preview() == ([[], []], 0)
    assert preview(level=1) == ([[MOMENTS[0].id], []], 0)
    assert preview(level=-1) == ([[], [EVENTS[0].id]], 1)
    assert preview(level=-5) == ([[], [EVENTS[0].id, EVENTS[1].id]], 1)
    assert preview(during=[{"periods": "22:00-06:00", "level": 4}]) == ([[MOMENTS[1].id], []], 0)


def test_only_an_administrator_changes_them_and_bad_input_changes_nothing(server, api):
    assert (
        with_token(server.site, "operator").put("/scenes/yard/sensitivity", json=1).status_code
        == 403
    )
    before = server.site.config_path.read_text()
    for path, body, text in (
        ("sensitivity", {"level": 6}, "5"),
        ("time-zone", {"time_zone": "Moon"}, "no time zone"),
        ("closed", {"closed": [{"periods": "noon"}]}, "noon"),
        ("closed", {"closed": [{"periods": "sat", "zones": {"x": [[[0, 0]] * 3]}}]}, "camera"),
    ):
        answer = api.put(f"/scenes/yard/{path}", json=body)
        assert (answer.is_client_error, text in answer.json()["detail"]) == (True, True)
    assert server.site.config_path.read_text() == before
    api.put("/scenes/hall/sensitivity", json={"level": -2}).raise_for_status()
    assert api.get("/scenes/hall/hours").json()["sensitivity"] == {"level": -2, "during": []}
