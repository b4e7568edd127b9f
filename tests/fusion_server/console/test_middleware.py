"""Who gets what from a real server's console port."""

import re
import time

import pytest

from fusion_server.console.access.logins import LoginStore
from fusion_server.console.access.throttle import PER_SOURCE
from fusion_server.console.pages import STATIC
from fusion_server.store.records import Evidence
from tests.support.console import PASSWORD, add_users, stranger, with_cookie, with_token
from tests.support.containers import PROJECT
from tests.support.scripted import make_site, serving
from tests.support.stored import made_up_event, store_events

SCENE, VIEW = "vault-7", "north"
EVENT = made_up_event(SCENE, time.time(), evidence=(Evidence(VIEW, "picture", "ready", size=9),))
NAMES = {"scene": SCENE, "camera": VIEW, "view": VIEW, "event": EVENT.id, "kind": "picture"}
NAMES |= {"version": 1, "target": "pager", "mute": "none", "user": "spare", "token": "spare"}
SCRIPT = {"x-viewfuse-console": "1"}
SNOOZE = f"/api/v1/scenes/{SCENE}/snooze"

OPERATORS_MAY_CHANGE = {
    "acknowledge_events", "acknowledge_blind_scenes", "acknowledge_event", "mark_event",
    "undo_mark", "add_note", "keep_event", "release_event", "snooze", "end_snooze", "log_out",
    "change_own_password", "set_armed", "set_all_armed", "plan_mute", "remove_mute",
    "preview_sensitivity", "mark_events", "renew_session",
}  # fmt: skip
OPERATORS_MAY_NOT_READ = {"list_users", "list_tokens", "list_targets", "list_audit_entries"}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    site = make_site(tmp_path_factory.mktemp("gate") / "site", {SCENE: [VIEW]}, trained=False)
    add_users(site, ada="admin", night="operator", spare="operator", guessed="operator")
    store_events(site.server_state("main"), [EVENT])
    with serving(site) as server:
        yield site
    assert "Traceback" not in server.log.read_text()


@pytest.fixture(scope="module")
def operations(site):
    paths = with_token(site, "operator").get("/openapi.json").json()["paths"]
    found = [
        (method.upper(), path.format(**NAMES), operation)
        for path, methods in paths.items()
        for method, operation in methods.items()
    ]
    assert len(found) > 40
    return found


def log_in(client, name, password=PASSWORD, **fields):
    return client.post("/login", data={"name": name, "password": password, **fields})


@pytest.mark.parametrize("headers", [{}, {"authorization": "Bearer vft_wrong"}])
def test_every_described_route_refuses_a_caller_without_a_login(site, operations, headers):
    client = stranger(site, **headers)
    for method, path, _ in [*operations, ("GET", "/api/v1/openapi.json", None)]:
        answer = client.request(method, path, headers=SCRIPT)
        assert answer.status_code == 401, (method, path)
        assert set(answer.json()) == {"detail"}
        assert SCENE not in answer.text


def test_every_described_route_needs_the_role_that_it_should_and_says_so(site, operations):
    operator = stranger(site, authorization=with_token(site, "operator").headers["authorization"])
    for method, path, operation in operations:
        name = operation["operationId"]
        reads = method == "GET" and name not in OPERATORS_MAY_NOT_READ
        for_admins = not reads and name not in OPERATORS_MAY_CHANGE
        status = operator.request(method, path).status_code
        assert (status == 403, status < 500) == (for_admins, True), name
        assert operation["security"] == [{"token": ["admin"] if for_admins else []}], name


def test_without_a_login_the_port_gives_no_scene_name_picture_or_event(site):
    client = stranger(site)
    pages = ["/", "/events", "/models", "/settings", "/reference", "/docs", "/openapi.json"]
    tricks = ["/static/%2e%2e/api/v1/status", "/login/%2e%2e/api/v1/status", "/loginx", "/static"]
    tricks += ["/static/%2e%2e/companion.py", "/static/%2e%2e/templates/login.html", "/login/a/b"]
    for path in [*pages, *tricks, "/login/", "//api/v1/status", "/metrics", "/status"]:
        answer = client.get(f"{client.base_url}".rstrip("/") + path)
        assert answer.status_code in (303, 401, 404), path
        assert SCENE not in answer.text
        assert EVENT.id not in answer.text
    real, invented = (client.get(f"/scenes/{name}") for name in (SCENE, "invented"))
    assert (real.status_code, real.content) == (invented.status_code, invented.content)
    assert SCENE not in client.get("/login").text


def test_a_link_from_an_alert_leads_through_the_login_to_its_page(site):
    client = stranger(site)
    form = client.get(f"/events/{EVENT.id}", follow_redirects=True).text
    wanted = re.search(r'name="next" value="(.*?)"', form)[1]
    answer = log_in(client, "Night ", next=wanted)
    assert answer.headers["location"] == f"/events/{EVENT.id}"
    assert client.get("/api/v1/session").json()["name"] == "night"
    session = answer.headers.get_list("set-cookie")[0].lower()
    assert all(flag in session for flag in ("httponly", "samesite=lax", "max-age=50400"))
    assert "secure" not in session


@pytest.mark.parametrize("away", ["//x.example", "/\\x.example", "https://x.example", "/\t/x"])
def test_the_login_never_leads_to_another_site(site, away):
    code = LoginStore(site, "main").make_link("night", 60)
    assert stranger(site).get(f"/login/{code}", params={"next": away}).headers["location"] == "/"


def test_a_link_logs_in_once(site):
    link, first = f"/login/{LoginStore(site, 'main').make_link('night', 60)}", stranger(site)
    stranger(site).head(link)
    assert first.get(link).status_code == 303
    assert stranger(site).get(link).status_code == 401
    assert first.get(link).status_code == 303, "its owner may click it again"


def test_logging_out_ends_the_session_on_the_server(site):
    client = with_cookie(site, "night")
    copied = "; ".join(f"{name}={value}" for name, value in client.cookies.items())
    assert stranger(site, cookie=copied).get("/api/v1/session").status_code == 200
    assert client.delete("/api/v1/session", headers=SCRIPT).status_code == 204
    assert stranger(site, cookie=copied).get("/api/v1/session").status_code == 401


@pytest.mark.parametrize(
    "headers",
    [
        {},
        {"origin": "http://other.example", **SCRIPT},
        {"origin": "http://127.0.0.1:1", **SCRIPT},
        {"origin": "null", **SCRIPT},
        {"sec-fetch-site": "cross-site", **SCRIPT},
        {"sec-fetch-site": "same-site", **SCRIPT},
    ],
)
def test_a_forged_request_changes_nothing(site, operations, headers):
    client = with_cookie(site, "ada")
    for method, path, _ in operations:
        if method != "GET":
            answer = client.request(method, path, headers=headers, json={"seconds": 60})
            assert answer.status_code == 403, (method, path)
    assert client.get(f"/api/v1/scenes/{SCENE}").json()["quiet"]["snooze"] is None


def test_the_consoles_own_request_passes_and_no_other_site_is_given_leave(site):
    client = with_cookie(site, "night")
    own = {"origin": str(client.base_url).rstrip("/"), **SCRIPT}
    assert client.delete(SNOOZE, headers=own).status_code == 200
    asking = {"origin": "http://other.example", "access-control-request-method": "PUT"}
    assert "access-control-allow-origin" not in client.options(SNOOZE, headers=asking).headers
    assert log_in(stranger(site, origin="http://other.example"), "ada").status_code == 403


def test_guessing_is_limited_without_locking_anybody_else_out(site):
    known = with_cookie(site, "guessed")
    guesser = stranger(site)
    statuses = [log_in(guesser, "guessed", "wrong").status_code for _ in range(PER_SOURCE)]
    assert statuses == [401] * PER_SOURCE
    refusal = log_in(guesser, "GUESSED")
    assert (refusal.status_code, int(refusal.headers["retry-after"]) > 0) == (429, True)
    assert log_in(stranger(site), "spare").status_code == 303
    assert log_in(known, "guessed").status_code == 303
    trail = with_token(site, "admin").get("/audit").json()
    assert [each["who"] for each in trail if each["action"] == "failed to log in"] == ["guessed"]


def test_a_wrong_name_is_answered_like_a_wrong_password_and_stays_text(site):
    answer = log_in(stranger(site), '"><script>x</script>', next='"><b>')
    assert (answer.status_code, "The name or the password is wrong." in answer.text) == (401, True)
    assert "<script>x" not in answer.text
    assert "<b>" not in answer.text


def test_behind_a_tls_proxy_the_cookies_are_secure(site):
    answer = log_in(stranger(site, x_forwarded_proto="https"), "night")
    cookies = answer.headers.get_list("set-cookie")
    assert len(cookies) == 2
    assert all(each.startswith("__Host-") and "Secure" in each for each in cookies)
    session = cookies[0].partition(";")[0]
    proxied = stranger(site, x_forwarded_proto="https", cookie=session)
    assert proxied.get("/api/v1/session").status_code == 200


def test_every_answer_carries_the_policy_and_none_of_a_site_is_cached(site):
    client = with_cookie(site, "night")
    picture = f"/api/v1/events/{EVENT.id}/views/{VIEW}/picture"
    for path in ("/", "/login", "/reference", "/api/v1/status", picture):
        answer = client.get(path)
        assert (answer.status_code, answer.headers["cache-control"]) == (200, "no-store")
        policy = answer.headers["content-security-policy"]
        assert "default-src 'none'" in policy
        assert "frame-ancestors 'none'" in policy
        assert "unsafe" not in policy


def test_no_asset_names_another_site():
    files = [path for path in STATIC.parent.rglob("*") if path.suffix in (".js", ".css", ".html")]
    addresses = {
        found for path in files for found in re.findall(r"https?://[^\s\"']+", path.read_text())
    }
    assert addresses == {"http://www.w3.org/2000/svg"}


def test_a_huge_body_is_refused_before_any_login(site):
    answer = stranger(site).post("/login", data={"name": "x" * 1_100_000})
    assert answer.status_code == 413


def test_the_manual_lists_every_route_with_its_role(site):
    manual = (PROJECT / "docs/reference/api.md").read_text()
    rows = re.findall(r"^\| ([A-Z, ]+) \| `(\S+)` \|.*\|( yes)? \|$", manual, re.MULTILINE)
    listed = {
        (method.lower(), f"/api/v1{path}", bool(admin))
        for methods, path, admin in rows
        for method in methods.split(", ")
    }
    paths = with_token(site, "operator").get("/openapi.json").json()["paths"]
    assert listed == {
        (method, path, operation["security"] == [{"token": ["admin"]}])
        for path, methods in paths.items()
        for method, operation in methods.items()
    }
