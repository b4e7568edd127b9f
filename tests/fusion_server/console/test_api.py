"""What the API does, on a real server with a scripted edge."""

import csv
import hashlib
import io
import json
import subprocess
import time
import zipfile
from datetime import datetime

import pytest

from fusion_server.console.api.events import as_text
from fusion_server.models.store import ModelStore
from fusion_server.store.records import Evidence, Mark
from tests.support.console import PASSWORD, add_users, console_url, with_cookie, with_token
from tests.support.processes import eventually
from tests.support.receivers import Receiver, add_webhook
from tests.support.scripted import ScriptedEdge, make_site, model_of, serving
from tests.support.stored import JPEG, made_up_event, made_up_evidence, store_events
from viewfuse.site.status import describe_server

pytestmark = pytest.mark.live

START_S = round(time.time()) - 86400
CLIP = Evidence("north", "clip", "ready", size=1000)
RECORDER = "recorder_url: https://nvr.example/{camera}?t={start_s}\n"
OLD = [
    made_up_event(
        "yard",
        START_S + 60 * n,
        peak=1 + n / 10,
        quiet="snoozed",
        evidence=(CLIP,),
        mark=Mark("false", "ada", START_S) if n % 10 == 0 else None,
    )
    for n in range(60)
]


@pytest.fixture(scope="module")
def receiver():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture(scope="module")
def server(tmp_path_factory, receiver):
    scenes = {"atrium": ["north"], "yard": ["north", "7"]}
    site = make_site(tmp_path_factory.mktemp("api") / "site", scenes, trained=False)
    ModelStore(site.scene_state("atrium")).supply(model_of("north"))
    add_users(site, ada="admin")
    add_webhook(site, "pager", receiver.url)
    site.config_path.write_text(
        site.config_path.read_text() + RECORDER + "# a remark of the owner's\n"
    )
    store_events(site.server_state("main"), OLD)
    with (
        serving(site) as server,
        ScriptedEdge(site, "atrium/north", answer=made_up_evidence) as edge,
    ):
        server.edge = edge
        server.wait_for("atrium", "watching")
        yield server
    assert "Traceback" not in server.log.read_text()


@pytest.fixture(scope="module")
def api(server):
    return with_token(server.site, "admin", "tests")


def last_action(api):
    entry = api.get("/audit").json()[0]
    assert entry["time_s"] == pytest.approx(time.time(), abs=60)
    return entry["who"], entry["action"], entry["scene"]


def test_the_worst_scene_comes_first_and_a_blind_one_has_no_score(api):
    def watching():
        scenes = api.get("/status").json()["scenes"]
        return scenes[-1]["state"] == "watching" and scenes

    yard, atrium = eventually(watching, "atrium is watched")
    assert (yard["name"], yard["state"], yard["score"]) == ("yard", "blind", None)
    assert 0 <= atrium["score"] < 1


def test_a_camera_without_an_edge_has_no_coverage_and_an_open_gap(api):
    camera = api.get("/scenes/yard").json()["cameras"][0]
    assert (camera["coverage"], camera["cause"]) == (0, "no_edge")
    gap = eventually(lambda: api.get("/gaps?scene=yard").json()["gaps"], "the gap")[0]
    assert (gap["scene"], gap["end_s"], "north" in gap["cameras"]) == ("yard", None, True)
    assert api.get("/gaps?until_s=1000").json() == {"gaps": []}


def test_a_scene_gives_its_live_picture_and_scores_or_says_why_not(api):
    path = "/scenes/atrium/cameras/north/picture"
    eventually(lambda: api.get(path).content.startswith(JPEG), "a live picture")
    assert api.get("/scenes/yard/cameras/north/picture").status_code == 409
    assert "not running" in api.get("/scenes/yard").json()["cameras"][0]["advice"]
    scores = api.get("/scenes/atrium/scores").json()
    assert len(scores["times_s"]) == len(scores["view_scores"]["north"]) > 0


def test_an_event_waits_until_it_is_acknowledged_and_can_be_marked_and_unmarked(server, api):
    server.edge.bolt()
    event = eventually(lambda: api.get("/status").json()["alarms"]["events"], "an alarm")[0]
    assert event["headline"] == "Unusually fast movement"
    path = f"/events/{event['id']}"
    early = {"until_s": event["raised_s"] - 1}
    assert api.post("/alarms/acknowledgement", json=early).json() == {"count": 0}
    api.post(f"{path}/acknowledgement").raise_for_status()
    assert event["id"] not in [each["id"] for each in api.get("/status").json()["alarms"]["events"]]
    api.put(f"{path}/mark", json={"verdict": "real"}).raise_for_status()
    assert api.get(path).json()["mark"]["who"] == "token:tests"
    assert last_action(api) == ("token:tests", "marked real", "atrium")
    api.delete(f"{path}/mark").raise_for_status()
    assert api.get(path).json()["mark"] is None


def test_events_are_filtered_and_paged_without_loss(api):
    def ids(**search):
        found, page = [], {"next": ""}
        while page["next"] is not None:
            cursor = {"cursor": page["next"]} if page["next"] else {}
            page = api.get("/events", params={"scene": "yard", **search, **cursor}).json()
            found += [event["id"] for event in page["events"]]
        return found[::-1]

    assert ids(limit=7) == [event.id for event in OLD]
    assert ids(verdict="false") == [event.id for event in OLD[::10]]
    assert ids(min_peak=6.75) == [event.id for event in OLD[58:]]
    assert ids(since_s=START_S + 30, until_s=START_S + 150) == [OLD[1].id, OLD[2].id]
    assert api.get("/events/count", params={"scene": "yard"}).json() == {"count": 60}
    exported = api.get("/events/export.json", params={"scene": "yard"}).json()
    assert [event["id"] for event in exported[::-1]] == ids()
    assert api.get("/events/export.json", params={"scene": "none"}).json() == []


def test_a_clip_can_be_sought_and_an_event_kept_and_downloaded(server, api):
    path = f"/events/{OLD[3].id}"
    url = console_url(server.site) + api.get(path).json()["evidence"][0]["url"]
    part = api.get(url, headers={"range": "bytes=100-199"})
    assert (part.status_code, len(part.content)) == (206, 100)
    assert part.headers["content-type"] == "video/mp4"
    api.put(f"{path}/keep").raise_for_status()
    assert [e["id"] for e in api.get("/events?kept=true").json()["events"]] == [OLD[3].id]


def test_a_download_has_the_evidence_a_summary_and_checksums_that_are_audited(api, tmp_path):
    event = OLD[7]
    api.post(f"/events/{event.id}/notes", json={"text": "<script>Zoë</script>"}).raise_for_status()
    zipfile.ZipFile(io.BytesIO(api.get(f"/events/{event.id}/download").content)).extractall(
        tmp_path
    )
    folder = tmp_path / f"yard-{event.id}"
    checked = subprocess.check_output(["sha256sum", "-c", "SHA256SUMS"], cwd=folder, text=True)
    assert checked.split()[::2] == ["event.json:", "trace.csv:", "north.mp4:", "summary.html:"]
    sealed = hashlib.sha256((folder / "SHA256SUMS").read_bytes()).hexdigest()
    assert api.get("/audit").json()[0]["detail"].endswith(sealed)

    assert (folder / "north.mp4").read_bytes() == bytes(CLIP.size)
    rows = csv.DictReader(io.StringIO((folder / "trace.csv").read_text()))
    assert max(float(row["score_north"]) for row in rows) == 1.7
    raised = json.loads((folder / "event.json").read_text())["clock"]["raised"]
    assert datetime.fromisoformat(raised).timestamp() == event.raised_s
    summary = (folder / "summary.html").read_text()
    link = f"https://nvr.example/north?t={event.raised_s - 6}"
    assert api.get(f"/events/{event.id}/recorder").json()["north"] == link
    for text in (raised[:19].replace("T", " "), "&lt;script&gt;Zoë", "Unusually fast", link):
        assert text in summary


def test_the_timeline_has_the_live_scores_and_the_report_the_model_that_went_live(api):
    def recent(**more):
        period = {"since_s": time.time() - 300, "until_s": time.time(), **more}
        return api.get("/timeline", params=period).json()

    eventually(lambda: 1 in recent(scene="atrium")["watched"], "a second is written")
    assert 0 < max(filter(None, recent()["activity"])) < 1
    eventually(lambda: api.get("/report?scene=atrium").json()["scenes"][0]["learned"], "the model")


@pytest.mark.parametrize(
    ("path", "status", "words"),
    [
        ("/timeline?since_s=5&until_s=5", 400, "ends after it begins"),
        ("/timeline?since_s=0&until_s=1e10", 400, "five years"),
        ("/timeline?since_s=0&until_s=9&scene=..", 404, "no such scene"),
        ("/moments?daily_from=22:00", 400, "time_zone"),
        ("/events?daily_from=22:00&time_zone=../Europe", 400, "time_zone"),
        ("/report?week=0001-01-01", 400, "week"),
    ],
)
def test_a_period_that_makes_no_sense_is_refused(api, path, status, words):
    answer = api.get(path)
    assert (answer.status_code, words in answer.json()["detail"]) == (status, True)


@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_a_note_stays_text_in_a_spreadsheet_whatever_separator_it_expects(api, separator):
    note = 'Zoë said "no",=1+1;=2+2\t@SUM(A1)\n-3+3'
    api.post(f"/events/{OLD[5].id}/notes", json={"text": note}).raise_for_status()
    text = api.get("/events/export.csv", params={"scene": "yard"}).content.decode("utf-8-sig")
    cells = [c for row in csv.reader(io.StringIO(text), delimiter=separator) for c in row]
    assert not [cell for cell in cells if cell.lstrip().startswith(("=", "+", "-", "@"))]
    rows = {row["id"]: row for row in csv.DictReader(io.StringIO(text))}
    assert len(rows) == 60
    assert note in rows[OLD[5].id]["notes"].replace("'", "")


def test_plain_text_is_exported_as_it_is():
    assert as_text("car-park: 2 people; a@b") == "car-park: 2 people; a@b"
    assert as_text("=1+1") == "'=1+1"


def test_one_answer_settles_a_group_of_recurring_events_and_can_be_undone(api):
    def groups():
        return [each["events"] for each in api.get("/scenes/yard/questions").json()["questions"]]

    def answer(scene, events, verdict):
        return api.put(f"/scenes/{scene}/marks", json={"events": events, "verdict": verdict})

    first, *others = groups()
    assert answer("atrium", first, "drill").status_code == 404
    assert answer("yard", [*first, "none"], "drill").status_code == 404
    assert groups() == [first, *others]
    answer("yard", [*first, OLD[0].id], "drill").raise_for_status()
    drills = api.get("/events", params={"verdict": "drill"}).json()["events"]
    assert {event["id"] for event in drills} == set(first)
    assert groups() == others
    answer("yard", first, None).raise_for_status()
    assert groups() == [first, *others]


def test_masks_reach_the_config_with_its_comments_kept_and_the_server_follows(server, api):
    masks = [[[0, 0], [0.5, 0], [0.25, 0.5]]]
    api.put("/scenes/yard/cameras/7/masks", json={"masks": masks}).raise_for_status()
    assert [camera["masks"] for camera in api.get("/scenes/yard").json()["cameras"]] == [masks, []]
    assert "- [[0.0, 0.0], [0.5, 0.0], [0.25, 0.5]]\n" in server.site.config_path.read_text()
    assert "# a remark of the owner's" in server.site.config_path.read_text()
    assert last_action(api) == ("token:tests", "changed masks", "yard")
    api.put("/scenes/yard/cameras/7/masks", json={"masks": []}).raise_for_status()
    api.post("/scenes/yard/cameras/7/aim").raise_for_status()
    camera = server.site.read_config().camera("yard", "7")
    assert (camera.masks, camera.aim) == ((), 1)


def test_a_schedule_and_a_snooze_quiet_a_scene_until_they_are_removed(server, api):
    far_day = time.strftime("%a", time.gmtime(time.time() + 3 * 86400))
    schedule = {"time_zone": "UTC", "armed": [f"{far_day} 01:00-02:00"]}
    api.put("/scenes/yard/schedule", json=schedule).raise_for_status()
    assert api.get("/scenes/yard").json()["quiet"]["armed"] is False
    api.delete("/scenes/yard/schedule").raise_for_status()
    assert server.metric("viewfuse_scene_quiet", scene="yard") == 0
    api.put("/scenes/yard/snooze", json={"seconds": 600}).raise_for_status()
    assert server.metric("viewfuse_scene_quiet", scene="yard") == 1
    assert api.get("/scenes/yard").json()["quiet"]["snooze"]["who"] == "token:tests"
    assert api.delete("/scenes/yard/snooze").json()["snooze"] is None


def test_an_operator_arms_and_mutes_and_the_metrics_and_status_say_so(server):
    api = with_token(server.site, "operator", "alarm-panel")
    assert api.put("/scenes/yard/armed", json={"armed": False}).json()["armed"] is False
    assert server.metric("viewfuse_scene_quiet", scene="yard") == 1
    assert "yard: BLIND, NOT ARMED" in describe_server(server.status())
    assert api.put("/armed", json={"armed": True}).json()["yard"]["armed"] is True
    plan = {"scene": "yard", "start_s": time.time() + 600, "end_s": time.time() + 900}
    mute = api.post("/mutes", json={**plan, "reason": "Roofers"}).json()
    assert (mute["who"], api.get("/mutes").json()["mutes"]) == ("token:alarm-panel", [mute])
    assert server.metric("viewfuse_scene_quiet", scene="yard") == 0
    assert [api.delete(f"/mutes/{mute['id']}").status_code for _ in range(2)] == [204, 404]


def test_the_test_button_reaches_the_webhook(api, receiver):
    assert api.post("/targets/pager/test").json() == {"delivered": True, "error": ""}
    assert receiver.taken("test")
    assert [target["name"] for target in api.get("/targets").json()] == ["pager"]


def test_an_administrator_manages_users_and_tokens_and_each_step_is_audited(server, api):
    api.post("/users", json={"name": "Zoë O'Neil", "password": PASSWORD}).raise_for_status()
    user = with_cookie(server.site, "zoë o'neil")
    user.headers["x-viewfuse-console"] = "1"
    assert user.get("/api/v1/users").status_code == 403
    own = {"current": "not the password", "password": "another password"}
    assert user.put("/api/v1/session/password", json=own).status_code == 400
    user.put("/api/v1/session/password", json=own | {"current": PASSWORD}).raise_for_status()
    api.put("/users/Zoë O'Neil/role", json={"role": "admin"}).raise_for_status()
    made = user.post("/api/v1/tokens", json={"name": "reports"}).json()
    bearer = {"authorization": f"Bearer {made['secret']}"}
    assert api.get("/session", headers=bearer).json()["role"] == "operator"
    api.delete("/tokens/reports").raise_for_status()
    api.delete("/users/Zoë O'Neil").raise_for_status()
    assert api.get("/session", headers=bearer).status_code == 401
    assert user.get("/api/v1/session").status_code == 401
    trail = api.get("/audit")
    assert [entry["action"] for entry in trail.json() if entry["who"] == "Zoë O'Neil"] == [
        "made a token",
        "changed a password",
        "logged in",
    ]
    assert made["secret"] not in trail.text + server.log.read_text()


@pytest.mark.parametrize(
    ("request_line", "body", "status", "says"),
    [
        ("GET /scenes/nowhere", None, 404, "no such scene"),
        ("GET /scenes/nowhere/models", None, 404, "no such scene"),
        ("GET /scenes/atrium/models/99999999999999999999/preview", None, 404, "no model version"),
        ("GET /scenes/atrium/scores?since_s=nan", None, 400, "since_s"),
        ("GET /events/none", None, 404, "no such event"),
        pytest.param(
            f"GET /events/{OLD[0].id}/views/%2e%2e/clip", None, 404, "no such view", id="view .."
        ),
        ("GET /events?sceen=yard", None, 400, "sceen"),
        ("GET /events?cursor=x", None, 400, "cursor"),
        ("GET /nothing", None, 404, "no such address"),
        ("PUT /scenes/yard/snooze", '{"seconds": 86401}', 400, "86400"),
        ("PUT /scenes/yard/snooze", '{"seconds": NaN}', 400, "seconds"),
        ("PUT /scenes/yard/armed", '{"armed": 0}', 400, "armed"),
        ("PUT /scenes/nowhere/armed", '{"armed": false}', 404, "scene"),
        ("POST /mutes", '{"end_s": 5, "reason": "Over"}', 400, "future"),
        ("POST /mutes", '{"end_s": 1e300, "reason": "Ever"}', 400, "92 days"),
        ("POST /mutes", '{"end_s": 5, "reason": " "}', 400, "reason"),
        ("PUT /scenes/yard/snooze", "{", 400, "JSON"),
        ("PUT /scenes/yard/cameras/west/masks", '{"masks": []}', 404, "no such camera"),
        ("PUT /scenes/yard/cameras/7/masks", '{"masks": [[[0, 0], [1, 1]]]}', 400, "at least 3"),
        ("PUT /scenes/yard/schedule", '{"time_zone": "Moon", "armed": "mon"}', 400, "time zone"),
        ("POST /targets/none/test", None, 404, "no "),
        ("POST /users", '{"name": "a", "password": ["secret-word"]}', 400, "password"),
        ("POST /users", '{"name": "\\ud800", "password": "secret-word"}', 400, "name"),
        ("DELETE /users/ada", None, 400, "only administrator"),
    ],
)
def test_bad_input_gets_a_sentence_and_changes_nothing(
    server, api, request_line, body, status, says
):
    before = server.site.config_path.read_bytes()
    headers = {"content-type": "application/json"}
    answer = api.request(*request_line.split(), content=body, headers=headers)
    assert (answer.status_code, says in answer.json()["detail"]) == (status, True), answer.text
    assert "secret-word" not in answer.text
    assert server.site.config_path.read_bytes() == before
