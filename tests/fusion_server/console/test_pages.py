"""The pages in real Chromium, on a real server with no edges."""

import re
import signal
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from common.config.file import editing
from fusion_server.console.access.logins import login_link
from fusion_server.store.records import Evidence
from tests.support.browser import PHONE, chromium, tab, until
from tests.support.console import PASSWORD, add_users, console_url, stranger, with_token
from tests.support.history import made_up_moment, store_moments, store_series
from tests.support.processes import eventually, free_port
from tests.support.scripted import make_site, serving
from tests.support.stored import made_up_event, store_events
from tests.support.tls import tls_proxy

pytestmark = pytest.mark.live

LONG = "a-scene-with-a-name-that-is-as-long-as-any-name-is-allowed-to-b"
NOON = (datetime.now(UTC) - timedelta(days=2)).replace(hour=12, minute=0, second=7)
PRIVATE = (Evidence("north", "picture", "private"), Evidence("north", "clip", "private"))
EVENT, OTHER = (made_up_event(s, NOON.timestamp(), evidence=PRIVATE) for s in ("plaza", LONG))
NIGHT_S = NOON.replace(hour=2, second=0).timestamp()
MOMENTS = [made_up_moment("plaza", NIGHT_S + 1500 * n, 0.9 - n / 10) for n in (-0.5, 1, 2)]
MARKUP = '<img src=x onerror="document.title=1"><b>bold</b>'
COUNT_TONES = """
  window.tones = 0;
  const start = OscillatorNode.prototype.start;
  OscillatorNode.prototype.start = function (at) { window.tones++; start.call(this, at); };
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    scenes = {"plaza": ["north"], LONG: ["north", LONG]}
    site = make_site(tmp_path_factory.mktemp("pages") / "site", scenes, trained=False)
    add_users(site, ada="admin", night="operator")
    store_events(site.server_state("main"), [EVENT, OTHER])
    store_moments(site.server_state("main"), MOMENTS)
    store_series(site, "plaza", NIGHT_S - 7200, NIGHT_S + 7200, 60)
    with serving(site) as server:
        yield server


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser, server):
    @contextmanager
    def visit(path, user="ada", script="", **options):
        with tab(browser, **options) as page:
            page.add_init_script(script)
            page.goto(f"{login_link(server.site, user=user)}?next={path}")
            yield page

    return visit


def go(page, path):
    page.evaluate("async (path) => (await import('/static/js/router.js')).go(path)", path)


def test_an_alerts_link_leads_through_the_login_to_the_event_in_the_viewers_zone(browser, server):
    with tab(browser, timezone_id="Asia/Kolkata") as page:
        page.goto(f"{console_url(server.site)}/events/{EVENT.id}")
        page.get_by_label("Name").fill("night")
        page.get_by_label("Password").fill(PASSWORD)
        page.keyboard.press("Enter")
        expect(page.locator("h1")).to_have_text("plaza: Unusually fast movement")
        expect(page.locator(".heading time")).to_contain_text("17:30:07")
        expect(page.get_by_text("No picture leaves this camera")).to_be_visible()


def test_every_page_fits_a_phone_with_the_alarm_in_sight(visit):
    pages = {
        "/": "scenes are blind",
        f"/scenes/{LONG}": "This scene is blind",
        f"/scenes/{LONG}/masks/{LONG}": "No masks",
        f"/scenes/{LONG}/privacy/{LONG}": "No privacy masks",
        f"/scenes/{LONG}/schedule": "Always armed",
        f"/scenes/{LONG}/hours": "not judged yet; seen on 0 days",
        f"/scenes/{LONG}/sensitivity": "This would have raised 1 event",
        "/events": "2 events",
        "/gaps": "Still going on",
        "/arming": "No mute is planned",
        "/history": "No moment is on record",
        f"/report?scene={LONG}": "No new model",
        f"/events/{OTHER.id}": "Why it was raised",
        "/events/none": "There is no such event",
        f"/models/{LONG}": "No model yet",
        "/settings": "Always armed",
        "/settings/notifications": "No notification targets",
        "/settings/users": "night",
        "/settings/tokens": "API reference",
        "/settings/audit": "Logged in",
        "/settings/account": "This login ends",
        "/nowhere": "There is no such page",
    }
    with visit("/", **PHONE) as page:
        for path, text in pages.items():
            go(page, path)
            expect(page.locator("main")).to_contain_text(text)
            expect(page.locator(".alarm.event")).to_be_in_viewport()
            width = page.evaluate("document.documentElement.scrollWidth")
            assert width == PHONE["viewport"]["width"], path


def test_the_end_of_a_page_clears_the_alarms_and_stays_put_when_they_go(visit):
    with visit(f"/events/{EVENT.id}", **PHONE) as page:
        expect(page.locator(".alarm.event")).to_be_visible()
        expect(page.get_by_text("Others like this")).to_be_visible()
        end = "document.querySelector('.page').getBoundingClientRect().bottom"
        clear = f"{end} <= document.querySelector('#alarms').getBoundingClientRect().top"
        until(page, f"scrollTo(0, 1e6), {clear}")
        hidden = "document.querySelector('#alarms').style.display = 'none'"
        drawn = "await new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"
        assert (
            page.evaluate(
                f"async () => {{ {hidden}; const y = scrollY; {drawn}; return scrollY - y; }}"
            )
            >= 0
        )


def test_a_note_stays_text_on_the_page_and_in_the_audit_trail(visit):
    with visit(f"/events/{EVENT.id}") as page:
        page.get_by_label("A note").fill(MARKUP)
        page.keyboard.press("Enter")
        expect(page.locator(".notes p")).to_have_text(MARKUP)
        go(page, "/settings/audit")
        expect(page.locator("table")).to_contain_text(MARKUP)
        assert page.locator("main img, main b").count() == 0


def test_a_mask_is_drawn_and_corrected_by_keyboard_alone(visit, server):
    with visit("/scenes/plaza/masks/north") as page:
        page.get_by_role("application").focus()
        drawing = "Space Shift+ArrowRight Space Shift+ArrowDown Space Enter"
        for key in f"{drawing} Tab ArrowLeft".split():
            page.keyboard.press(key)
        page.get_by_role("button", name="Save masks").press("Enter")
        expect(page.get_by_text("masks of north apply from now on")).to_be_visible()
    masks = server.site.read_config().camera("plaza", "north").masks
    assert masks == (((0.49, 0.5), (0.6, 0.5), (0.6, 0.6)),)


@pytest.mark.parametrize("lost", ["js/dom.js", "css/shell.css"])
def test_a_page_loads_again_when_a_change_of_network_cancels_one_of_its_files(
    browser, server, lost
):
    with tab(browser) as page:
        page.route(f"**/static/{lost}", lambda route: route.abort("connectionreset"), times=1)
        with page.expect_response(f"**/static/{lost}"):
            page.goto(f"{login_link(server.site, user='ada')}?next=/events", wait_until="commit")
        expect(page.locator("h1")).to_have_text("Events")


def test_a_mask_is_drawn_and_dragged_by_pointer(visit, server):
    with visit(f"/scenes/{LONG}/masks/north") as page:
        canvas = page.get_by_role("application")
        expect(page.locator(".alarm.blind")).to_be_visible()
        page.locator("h1").click()
        expect(page.locator(".alarm.hint")).to_have_count(0)
        box = canvas.bounding_box()

        def at(x, y):
            return box["x"] + x * box["width"], box["y"] + y * box["height"]

        for corner in [(0.1, 0.1), (0.5, 0.1), (0.5, 0.5), (0.1, 0.1)]:
            page.mouse.click(*at(*corner))
        page.mouse.move(*at(0.5, 0.5))
        page.mouse.down()
        page.mouse.move(*at(0.7, 0.6), steps=3)
        page.mouse.up()
        page.get_by_role("button", name="Save masks").click()
        expect(page.get_by_text("masks of north apply from now on")).to_be_visible()
    (mask,) = server.site.read_config().camera(LONG, "north").masks
    assert sum(mask, ()) == pytest.approx([0.1, 0.1, 0.5, 0.1, 0.7, 0.6], abs=0.01)


@pytest.fixture
def armed_afterwards(server):
    """A schedule that stayed would disarm the shared scene at some hours of the week."""
    yield
    with with_token(server.site, "admin") as api:
        api.delete("/scenes/plaza/schedule").raise_for_status()
        api.delete("/scenes/plaza/snooze").raise_for_status()


@pytest.mark.usefixtures("armed_afterwards")
def test_a_schedule_is_set_and_an_operator_can_snooze_but_not_change_it(visit, server):
    with visit("/scenes/plaza/schedule", timezone_id="Europe/Berlin") as page:
        page.get_by_role("button", name="Add a period").click()
        page.get_by_role("button", name="Fri").click()
        page.get_by_label("From").fill("22:30")
        page.get_by_role("button", name="Save schedule").click()
        expect(page.get_by_text("The schedule is saved.")).to_be_visible()
    schedule = server.site.read_config().scene("plaza").schedule
    assert (schedule.time_zone, schedule.armed) == (
        "Europe/Berlin",
        ("mon,tue,wed,thu 22:30-07:00",),
    )
    with visit("/scenes/plaza", "night") as page:
        page.get_by_role("button", name="Snooze").click()
        page.get_by_role("dialog").get_by_role("button", name="Snooze").click()
        expect(page.get_by_text("night snoozed this scene")).to_be_visible()
        page.get_by_role("link", name="Schedule").click()
        expect(page.get_by_text("Administrators can change the schedule.")).to_be_visible()


def test_no_banner_moves_the_page(visit, server):
    def places():
        return [page.locator(part).first.bounding_box()["y"] for part in ("h1", ".views")]

    with visit("/scenes/plaza") as page, with_token(server.site, "operator") as api:
        expect(page.locator(".alarm.event")).to_be_visible()
        api.delete("/scenes/plaza/snooze").raise_for_status()
        expect(page.get_by_text("snoozed this scene")).to_have_count(0)
        before = places()
        api.put("/scenes/plaza/snooze", json={"seconds": 60}).raise_for_status()
        expect(page.get_by_text("snoozed this scene")).to_be_visible()
        assert places() == before
        api.delete("/scenes/plaza/snooze").raise_for_status()
        page.context.set_offline(True)
        expect(page.get_by_text("Reconnecting").or_(page.locator(".alarm.lost"))).to_be_visible()
        assert places() == before


def test_an_hour_of_the_night_is_looked_into_and_a_moment_of_it_marked(visit, server):
    day = f"{NOON:%Y-%m-%d}"
    with visit("/history", "night", timezone_id="Asia/Kolkata") as page:
        page.locator("select[name=scene]").select_option("plaza")
        page.get_by_label("From", exact=True).fill(f"{day}T07:30")
        page.get_by_label("To", exact=True).fill(f"{day}T08:30")
        expect(page.locator(".moment .tag")).to_have_text(["Score 0.80", "Score 0.70"])
        assert f"from={day}T07%3A30%2B05%3A30" in page.url
        page.reload()
        page.get_by_label("Each day from").fill("08:00")
        expect(page.locator(".moment .tag")).to_have_text(["Score 0.70"])
        page.locator(".moment").get_by_role("button", name="Real").click()
        expect(page.get_by_role("button", name="Real", pressed=True)).to_be_visible()

        box = page.locator(".lanes").bounding_box()
        page.locator(".lanes").hover(position={"x": 84 + (box["width"] - 84) * 0.76, "y": 80})
        page.mouse.down()
        page.locator(".lanes").hover(position={"x": box["width"] - 1, "y": 80})
        page.mouse.up()
        expect(page.get_by_label("From", exact=True)).to_have_value(f"{day}T08:15")

        page.locator(".moment > a").click()
        expect(page.locator(".heading")).to_contain_text("Under the threshold")
        expect(page.locator(".moment .tag").first).to_have_text("Score 0.80")
    marked = with_token(server.site, "operator").get("/events?verdict=real").json()["events"]
    assert [event["id"] for event in marked] == [MOMENTS[2].id]


def test_an_operator_disarms_a_scene_and_plans_and_ends_a_mute(visit, server):
    with visit(f"/scenes/{LONG}", "night", timezone_id="Asia/Tokyo") as page:
        page.get_by_role("button", name="Disarm").click()
        page.get_by_role("dialog").get_by_role("button", name="Disarm").click()
        expect(page.get_by_text("night disarmed this scene")).to_be_visible()
        if_calm = """async () => {
          const { summary } = await import('/static/js/pages/overview.js');
          const { scenes } = await (await fetch('/api/v1/status')).json();
          return summary(scenes.map((scene) => ({ ...scene, state: 'watching' })));
        }"""
        assert page.evaluate(if_calm) == f"Calm, but {LONG} is not armed"
        page.get_by_role("link", name="Arming").click()
        page.get_by_role("button", name="Plan a mute").click()
        tomorrow = datetime.now(UTC).replace(hour=13, minute=30, second=0, microsecond=0)
        tomorrow += timedelta(days=1)
        page.get_by_label("Until").fill(f"{tomorrow:%Y-%m-%d}T22:30")
        page.get_by_label("Reason").fill(MARKUP)
        page.get_by_role("button", name="Plan the mute").click()
        expect(page.locator("table").first).to_contain_text(MARKUP)
        (mute,) = with_token(server.site, "operator").get("/mutes").json()["mutes"]
        assert (mute["scene"], mute["who"], mute["end_s"]) == ("", "night", tomorrow.timestamp())
        page.get_by_role("button", name="End now").click()
        page.get_by_role("button", name="Arm all", exact=True).click()
        expect(page.get_by_role("row", name=LONG).locator(".badge")).to_have_text("Armed")


def test_closed_hours_with_a_zone_and_a_sensitivity_are_set(visit, server):
    with visit("/scenes/plaza/hours") as page:
        page.get_by_role("button", name="Add closed hours").click()
        page.get_by_role("button", name="Zones of north").click()
        page.get_by_role("application").focus()
        for key in ("Space", "Shift+ArrowRight", "Space", "Shift+ArrowDown", "Space"):
            page.keyboard.press(key)
        page.get_by_role("button", name="Save closed hours").press("Enter")
        expect(page.get_by_text("The closed hours are saved")).to_be_visible()
        go(page, "/scenes/plaza/sensitivity")
        page.get_by_role("slider").fill("-5")
        expect(page.get_by_text("No longer raised")).to_be_visible()
        page.get_by_role("button", name="Save sensitivity").click()
        expect(page.get_by_text("The sensitivity is saved")).to_be_visible()
    scene = server.site.read_config().scene("plaza")
    assert scene.closed[0].periods == ("mon,tue,wed,thu,fri 18:00-07:00",)
    assert scene.closed[0].zones == {"north": (((0.5, 0.5), (0.6, 0.5), (0.6, 0.6)),)}
    assert scene.sensitivity.level == -5


def test_a_form_on_another_site_cannot_act_with_the_login(visit, server):
    target = f"{console_url(server.site)}/api/v1/events/{EVENT.id}/acknowledgement"
    with visit("/") as page:
        # Another port of the same host is the hard case: the browser does send the cookie.
        page.goto(f"http://127.0.0.1:{server.config.metrics_port}/healthz")
        page.evaluate(
            "(html) => document.write(html)", f'<form method="post" action="{target}"><button>'
        )
        with page.expect_response(target) as forged:
            page.get_by_role("button").click()
        assert "cookie" in forged.value.request.all_headers()
        assert forged.value.status == 403
    assert (
        with_token(server.site, "operator").get(f"/events/{EVENT.id}").json()["acknowledged"]
        is None
    )


def test_alarms_sound_until_acknowledged_and_a_lost_server_is_unmistakable(visit, server):
    with visit("/", "night", COUNT_TONES) as page:
        expect(page).to_have_title(re.compile("ALARM"))
        if page.get_by_text("The browser blocks sound").count():
            page.get_by_role("button", name="Allow sound").click()
        until(page, "tones > 0")
        page.get_by_role("button", name="Acknowledge all 2").click()
        page.locator(".alarm.blind").get_by_role("button", name="Acknowledge").click()
        expect(page.locator(".alarm")).to_have_count(0)
        expect(page.locator(".card.blind")).to_have_count(2)

        page.evaluate("tones = 0")
        server.process.send_signal(signal.SIGSTOP)
        try:
            expect(page.get_by_text("The server is lost")).to_be_visible()
            expect(page.locator("h1")).to_have_text("State unknown")
            until(page, "tones > 0")
        finally:
            server.process.send_signal(signal.SIGCONT)
        go(page, "/events")
        page.locator(".alarm", has_text="The server was lost").get_by_role("button").click()
        expect(page.locator(".alarm")).to_have_count(0)

        page.context.clear_cookies()
        expect(page.get_by_text("Your login has ended")).to_be_visible()


def test_it_works_under_a_path_behind_a_tls_proxy_that_adds_no_header(browser, server, tmp_path):
    port = free_port()
    public = f"https://127.0.0.1:{port}/watch"
    with editing(server.site.config_path) as document:
        document["servers"]["main"]["console_url"] = public
    login = f"{console_url(server.site)}/watch/login"
    eventually(lambda: stranger(server.site).get(login).is_success, "the console follows")
    with (
        tls_proxy(tmp_path, port, server.config.console_port),
        tab(browser, ignore_https_errors=True) as page,
    ):
        page.goto(f"{public}/events/{EVENT.id}")
        page.get_by_label("Name").fill("night")
        page.get_by_label("Password").fill(PASSWORD)
        page.keyboard.press("Enter")
        page.get_by_role("button", name="Real").click()
        expect(page.get_by_text("Marked real by night")).to_be_visible()
        page.get_by_role("link", name="See it live").click()
        expect(page).to_have_url(f"{public}/scenes/plaza")
        assert [cookie["secure"] for cookie in page.context.cookies()] == [True, True]
