"""A caller who is limited to the yard can neither see nor change the vault, by any route."""

import re
import time

import pytest
from fastapi.routing import APIRoute

from fusion_server.console import pages
from fusion_server.console.access.logins import LoginStore
from fusion_server.console.app import _application
from fusion_server.console.schemas import API
from fusion_server.console.viewing import ViewingTracker
from fusion_server.models.recipes import recipes_for
from fusion_server.store.records import Evidence
from tests.support.console import PASSWORD, add_users, with_cookie, with_token
from tests.support.history import made_up_moment, store_moments
from tests.support.plaza import run_here
from tests.support.processes import eventually
from tests.support.scripted import ScriptedEdge, make_site, serving
from tests.support.stored import made_up_event, made_up_evidence, store_events

pytestmark = pytest.mark.live

NOW_S = round(time.time())
FILES = tuple(Evidence("north", kind, "ready", size=1000) for kind in ("picture", "clip"))
OWN, OTHER = (made_up_event(name, NOW_S - 60, evidence=FILES) for name in ("yard", "vault"))
MOMENT = made_up_moment("vault", NOW_S - 300, 0.8)
ROUTES = {
    (method.upper(), path.removeprefix(API)): operation
    for path, operations in _application().openapi()["paths"].items()
    for method, operation in operations.items()
}
PERIOD = f"since_s={NOW_S - 3600}&until_s={NOW_S + 3600}"

# Every operator's route with neither `{scene}` nor `{event}` must be in one of these three.
LISTS = {
    "/status": "",
    "/gaps": "",
    "/events": "",
    "/events/export.csv": "",
    "/events/export.json": "",
    "/moments": "",
    "/report": "",
    "/mutes": "",
    "/timeline": PERIOD,
}
TESTED_BELOW = {
    ("GET", "/events/count"),
    ("PUT", "/armed"),
    ("POST", "/mutes"),
    ("DELETE", "/mutes/{mute}"),
    ("POST", "/alarms/acknowledgement"),
    ("POST", "/alarms/blind/acknowledgement"),
}
OF_NO_SCENE = {"/reasons", "/storage", "/session", "/session/password", "/session/renewal"}


def filled(path, event):
    known = {"scene": event.scene, "event": event.id, "kind": "clip", "version": "1"}
    return re.sub(r"{(\w+)}", lambda name: known.get(name[1], "north"), path)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    site = make_site(
        tmp_path_factory.mktemp("limits") / "site", {"yard": ["north"], "vault": ["north"]}
    )
    add_users(site, ada="admin")
    store_events(site.server_state("main"), [OWN, OTHER])
    store_moments(site.server_state("main"), [MOMENT])
    with serving(site) as server:
        yield server
    assert "Traceback" not in server.log.read_text()


@pytest.fixture(scope="module")
def admin(server):
    return with_token(server.site, "admin")


@pytest.fixture(scope="module")
def porter(server):
    return with_token(server.site, "operator", "porter", ("yard",))


@pytest.fixture(scope="module")
def mutes(admin):
    """Planned for tomorrow: the vault's, and one for all scenes."""
    plan = {"start_s": NOW_S + 86_400, "end_s": NOW_S + 90_000, "reason": "Works"}
    return [admin.post("/mutes", json={**plan, "scene": s}).json()["id"] for s in ("vault", None)]


def test_no_route_shows_or_changes_another_scene(admin, porter, mutes):
    eventually(lambda: admin.get("/gaps?scene=vault").json()["gaps"], "the vault's gap")
    before = admin.get("/audit").json()
    for (method, path), operation in ROUTES.items():
        if "{scene}" in path or "{event}" in path:
            for event in (OTHER, MOMENT):
                answer = porter.request(method, filled(path, event), json={})
                assert answer.status_code == 404, (method, path)
            if method == "GET" and "{version}" not in path:
                # The 404 above is for the limit, since the same address works in the yard.
                assert porter.get(filled(path, OWN)).status_code in (200, 403, 409), path
        elif {"token": ["admin"]} in operation["security"]:
            assert porter.request(method, filled(path, OWN), json={}).status_code == 403, path
        elif method == "GET" and path in LISTS:
            address = f"{path}?{LISTS[path]}"
            assert "vault" in admin.get(address).text, path
            assert "vault" not in porter.get(address).raise_for_status().text, path
            assert porter.get(f"{address}&scene=vault").status_code == 404, path
        elif path in OF_NO_SCENE:
            answer = porter.request(method, path, json={})
            assert answer.status_code in (200, 400), path
            assert "vault" not in answer.text, path
        else:
            assert (method, path) in TESTED_BELOW, f"Test how {method} {path} keeps to limits."
    assert not [e for e in admin.get("/audit").json()[: -len(before)] if e["scene"] == "vault"]


def test_no_route_is_outside_the_api_but_the_known_pages(server, porter):
    def flat(routes):
        for route in routes:
            inner = getattr(route, "original_router", None)
            yield from flat(inner.routes) if inner else [route]

    routes = [route for route in flat(_application().routes) if isinstance(route, APIRoute)]
    hidden = {route.path for route in routes if not route.include_in_schema}
    of_pages = {f"{API}/openapi.json", "/reference", "/{place:path}", "/login", "/login/{code}"}
    assert (
        hidden == of_pages == {r.path for r in (*pages.router.routes, *pages.login_router.routes)}
    )
    assert all(path.startswith(API) for path in _application().openapi()["paths"])


def test_what_acts_on_all_scenes_acts_on_ones_own(admin, porter, mutes):
    assert porter.get("/events/count").json() == {"count": 1}
    assert porter.get("/status").json()["alarms"]["count"] == 1
    assert list(porter.put("/armed", json={"armed": False}).json()) == ["yard"]
    armed = {s["name"]: s["quiet"]["armed"] for s in admin.get("/status").json()["scenes"]}
    assert armed == {"yard": False, "vault": True}
    porter.put("/armed", json={"armed": True})

    plan = {"end_s": NOW_S + 3600, "reason": "Drill"}
    planned = [porter.post("/mutes", json={**plan, "scene": s}) for s in (None, "vault", "yard")]
    assert [answer.status_code for answer in planned] == [403, 404, 201]
    ids = *mutes, planned[-1].json()["id"]
    assert [porter.delete(f"/mutes/{id}").status_code for id in ids] == [404, 403, 204]

    group = {"events": [OTHER.id], "verdict": "false"}
    assert porter.put("/scenes/yard/marks", json=group).status_code == 404
    seen, path = {"until_s": NOW_S}, "/alarms/acknowledgement"
    assert porter.post(path, json={**seen, "scene": "vault"}).status_code == 404
    assert porter.post(path, json=seen).json() == {"count": 1}
    other = admin.get(f"/events/{OTHER.id}").json()
    assert (other["acknowledged"], other["mark"]) == (None, None)


def test_a_limit_is_set_by_command_or_api_and_follows_a_rename(server, admin, capsys, tmp_path):
    def command(*words):
        return run_here(capsys, *words[:2], server.site.folder, *words[2:])

    def scenes():
        return [scene["name"] for scene in bea.get(f"{API}/status").json()["scenes"]]

    (tmp_path / "password").write_text(PASSWORD)
    command("user", "add", "bea", "--scene", "yard", "--password-file", tmp_path / "password")
    bea = with_cookie(server.site, "bea")
    assert scenes() == ["yard"]
    assert "yard, vault" in command("user", "scenes", "bea", "Yard").stderr
    assert "Only an operator" in command("user", "scenes", "ada", "yard").stderr
    assert admin.put("/users/bea/scenes", json={"scenes": []}).status_code == 400
    admin.put("/users/bea/scenes", json={"scenes": ["vault"]}).raise_for_status()
    assert scenes() == ["vault"]

    logins = LoginStore(server.site, "main")
    logins.rename_scene("vault", "safe")
    assert re.search(r"bea .* safe", command("user", "list").stdout)
    logins.forget_scene("safe")
    assert scenes() == []
    assert "does not have" in bea.get(f"{API}/status").json()["faults"][0]
    for path, query in LISTS.items():
        assert not re.search("yard|vault", bea.get(f"{API}{path}?{query}").raise_for_status().text)
    command("user", "scenes", "bea", "--all")
    assert sorted(scenes()) == ["vault", "yard"]


def test_the_blindness_of_another_scene_is_neither_shown_nor_acknowledged(admin, porter):
    def blind(api):
        return sorted(alarm["scene"] for alarm in api.get("/status").json()["alarms"]["blind"])

    eventually(lambda: blind(admin) == ["vault", "yard"], "both scenes are blind")
    assert blind(porter) == ["yard"]
    porter.post("/alarms/blind/acknowledgement", json={"scenes": ["vault", "yard"]})
    assert blind(admin) == ["vault"]


def test_viewing_is_audited_once_however_often_the_browser_asks(server, admin):
    wall, live = with_token(server.site, "operator", "wall"), "/scenes/yard/cameras/north/picture"
    assert wall.get("/scenes/vault/cameras/north/picture").status_code == 409
    with ScriptedEdge(server.site, "yard/north", answer=made_up_evidence):
        for _ in range(3):
            eventually(lambda: wall.get(live).is_success, "a picture")
            wall.get(f"/events/{OWN.id}/views/north/clip", headers={"range": "bytes=0-9"})
    entries = [e for e in admin.get("/audit").json() if e["who"] == "token:wall"]
    assert [(e["action"], e["scene"], e["event"], e["detail"]) for e in entries] == [
        ("viewed a clip", "yard", OWN.id, "north"),
        ("viewed live pictures", "yard", "", "north"),
    ]


def test_a_wall_display_is_recorded_twice_a_day_and_a_return_at_once():
    viewings = ViewingTracker()
    assert [s for s in range(0, 86_400, 5) if viewings.is_new("wall", s)] == [0, 43_200]
    assert [viewings.is_new("ada", s) for s in (0, 500, 1000, 1700)] == [True, False, False, True]


def test_an_administrator_draws_a_privacy_mask_sets_retention_and_deletes(server, admin, porter):
    window, requests = [[[0, 0], [0.5, 0], [0.5, 0.5]]], []

    def blanking_edge(request):
        requests.append(request)
        return [piece.model_copy(update={"blanked": True}) for piece in made_up_evidence(request)]

    camera = "/scenes/yard/cameras/north"
    assert porter.put(f"{camera}/privacy-masks", json={"masks": []}).status_code == 403
    admin.put(f"{camera}/privacy-masks", json={"masks": window}).raise_for_status()
    assert admin.get("/scenes/yard").json()["cameras"][0]["privacy_masks"] == window
    with ScriptedEdge(server.site, "yard/north", answer=blanking_edge):
        eventually(lambda: admin.get(f"{camera}/picture").is_success and requests, "a picture")
    assert requests[0].model_dump(mode="json")["privacy_masks"] == window
    recipe = recipes_for(server.site.read_config().scene("yard"), [])["north"]
    assert recipe.masks == recipe.privacy_masks == requests[0].privacy_masks

    admin.put("/scenes/yard/retention", json={"evidence_days": 3}).raise_for_status()
    assert porter.get("/scenes/yard/retention").json() == {
        "own": {"event_days": None, "evidence_days": 3},
        "site": {"event_days": 400, "evidence_days": 30},
    }
    statuses = [api.delete(f"/events/{OWN.id}").status_code for api in (porter, admin, admin)]
    assert statuses == [403, 204, 404]
