"""Adding, renaming and removing cameras in the console of a running server, and its wall."""

import json
import time

import pytest
from playwright.sync_api import expect

from common.config.file import editing, entry
from fusion_server.console.access.logins import LoginStore
from tests.support.browser import chromium, tab
from tests.support.console import add_users, console_url, with_cookie, with_token
from tests.support.http_camera import http_camera
from tests.support.onvif_device import onvif_device
from tests.support.processes import eventually
from tests.support.receivers import Mosquitto, add_broker
from tests.support.scripted import ScriptedEdge, make_site, serving
from tests.support.stored import made_up_event, made_up_evidence, store_events
from tests.support.videos import crowd, write_video

pytestmark = pytest.mark.live


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with Mosquitto(tmp_path_factory.mktemp("broker") / "broker").running() as broker:
        yield broker


@pytest.fixture(scope="module")
def server(tmp_path_factory, broker):
    site = make_site(tmp_path_factory.mktemp("cameras") / "site", {"yard": ["north"]})
    add_users(site, ada="admin", wall="operator", desk="operator")
    add_broker(site, "home", broker.port, home_assistant=True)
    store_events(
        site.server_state("main"), [made_up_event("yard", time.time() - 60, quiet="muted")]
    )
    with editing(site.config_path) as document:
        entry(document, "servers", "main")["wall_users"] = ["Wall", "ada"]
    with serving(site) as server:
        yield server
    assert "Traceback" not in server.log.read_text()


def test_only_a_wall_users_login_is_prolonged(server):
    for user, prolonged in ("wall", True), ("desk", False), ("ada", False):
        client = with_cookie(server.site, user)
        before = client.get("/api/v1/session").json()["expires_s"]
        answer = client.post("/api/v1/session/renewal", headers={"x-viewfuse-console": "1"})
        assert (answer.json()["expires_s"] > before) is prolonged
        assert ("set-cookie" in answer.headers) is prolonged


def test_the_console_opens_no_file_of_the_server(server):
    new = {"scene": "a", "camera": "b", "source": str(server.site.config_path)}
    assert "starts with rtsp://" in with_token(server.site, "admin").post("/cameras", json=new).text
    assert with_token(server.site, "operator").post("/cameras", json=new).status_code == 403


def test_a_camera_is_found_and_added_and_a_watched_scene_is_renamed(server, broker, tmp_path):
    site, admin = server.site, with_token(server.site, "admin")
    write_video(tmp_path / "crowd.mp4", crowd(2))
    streams = {"/sub": (tmp_path / "crowd.mp4", "flv")}

    def page_link(place):
        code = LoginStore(site, "main").make_link("ada", 600)
        return f"{console_url(site)}/login/{code}?next={place}"

    def rename(what, label, text):
        page.get_by_role("button", name=f"Rename {what}").click()
        page.locator(f"dialog input[name={label}]").fill(text)
        page.get_by_role("button", name="Save").click()
        expect(page.locator("dialog")).to_have_count(0)

    def retained():
        return {topic: text for topic, text in dict(messages).items() if text}

    def states():
        return {topic: text for topic, text in retained().items() if not topic.endswith("/config")}

    def entities():
        return {t: json.loads(text) for t, text in retained().items() if t.endswith("/config")}

    def ids():
        return {t: (c["unique_id"], c["device"]["identifiers"]) for t, c in entities().items()}

    with (
        broker.subscription() as messages,
        ScriptedEdge(site, "yard/north", answer=made_up_evidence),
        http_camera(streams) as camera,
        chromium() as browser,
        tab(browser) as page,
    ):
        server.wait_for("yard", "watching")
        eventually(lambda: any("cameras_north" in topic for topic in ids()), "the last entity")
        ids_before = ids()
        admin.put("/scenes/yard/armed", json={"armed": False}).raise_for_status()
        page.goto(page_link("/settings/cameras"))
        page.get_by_role("button", name="Add a camera").click()
        source = f"http://device.invalid:{camera.server_port}/sub"
        with onvif_device("hunter2", [("a", "H264", 640, 360, source)]) as port:
            page.locator("[name=source]").fill(f"admin@127.0.0.1:{port}")
            page.locator("[name=password]").fill("hunter2")
            page.get_by_role("button", name="Try it").click()
            expect(page.get_by_alt_text("What the camera sees")).to_be_visible()
        page.locator("[name=scene]").fill("Main <b>Hall")
        page.locator("[name=camera]").fill("Door")
        page.get_by_role("button", name="Add", exact=True).click()
        expect(page.get_by_role("button", name="Rename scene Main <b>Hall")).to_be_visible()
        added = site.read_config().camera("main-b-hall", "Door")
        assert added.source == (f"http://admin@127.0.0.1:{camera.server_port}/sub",)
        assert site.read_secret(added.secret) == "hunter2"
        assert "hunter2" not in admin.get("/audit").text + server.log.read_text()
        page.get_by_role("button", name="Remove scene Main <b>Hall").click()
        page.locator("dialog").get_by_role("button", name="Remove").click()
        eventually(lambda: not site.secret_path(added.secret).exists(), "its password is deleted")

        rename("scene yard", "display_name", "Back Yard")
        rename("scene Back Yard", "name", "garden")
        # The edge was never told, and is known by its key.
        eventually(lambda: (s := server.status()) and s.scenes[0].name == "garden", "the restart")
        server.wait_for("garden", "watching")
        assert server.status().process_id == server.process.pid
        assert [event["scene"] for event in admin.get("/events").json()["events"]] == ["garden"]
        assert not admin.get("/scenes/garden").json()["quiet"]["armed"]

        eventually(lambda: not any("yard" in topic for topic in states()), "old topics are gone")
        assert states()["viewfuse/scenes/garden/armed"] == "OFF"
        # Home Assistant keeps its device and entities, which now read the new topics.
        eventually(lambda: ids() == ids_before, "the same entities, and no others")
        for config in entities().values():
            assert config["device"]["name"] == "Back Yard"
            topics = {text for key, text in config.items() if key.endswith("_topic")}
            topics.remove("viewfuse/servers/main/availability")
            assert {topic.split("/")[2] for topic in topics} == {"garden"}

        page.goto(page_link("/wall"))
        expect(page.locator(".wall-tile")).to_contain_text(["Back Yard"])
        page.route("**/status", lambda route: route.abort())
        expect(page.get_by_role("heading", name="State unknown")).to_be_visible()
        page.unroute("**/status")
        expect(page.locator("body.stale")).to_have_count(0)
