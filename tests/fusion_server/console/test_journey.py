"""An operator's night, in real Chromium against the real demo."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.browser import chromium, tab, until
from tests.support.processes import COMMAND, eventually, free_port, metric, running

PLAYING = """() => {
  const clips = [...document.querySelectorAll("video")];
  const shown = (clip) => clip.getVideoPlaybackQuality().totalVideoFrames;
  return clips.length === 3 && clips.every((clip) => !clip.paused && shown(clip) > 10);
}"""
POSITIONS = "[...document.querySelectorAll('video')].map((clip) => clip.currentTime)"


@pytest.mark.live
@pytest.mark.timeout(1200)
def test_log_in_see_the_event_mark_it_false_retrain_and_roll_back(tmp_path):
    ports = {purpose: free_port() for purpose in ("link", "metrics", "console")}
    options = [f"--{purpose}-port={port}" for purpose, port in ports.items()]
    log = tmp_path / "demo.log"

    def live_version():
        return metric(ports["metrics"], "viewfuse_model_version", scene="demo")

    with running([*COMMAND, "demo", "--folder", tmp_path / "demo", *options], log):
        printed = r"(http://\S+)/login/[0-9a-f]{40}"
        link = eventually(lambda: re.search(printed, log.read_text()), "a link", 600)
        eventually(live_version, "the server answers", 120)
        with chromium() as browser, tab(browser) as page:
            page.goto(link[0])

            def viewed_live():
                trail = page.request.get(f"{link[1]}/api/v1/audit").json()
                return {e["detail"] for e in trail if e["action"] == "viewed live pictures"}

            eventually(lambda: len(viewed_live()) == 3, "the first page shows every camera")
            alarm = page.locator(".alarm.event")
            alarm.get_by_role("link", name="demo: Unusually fast movement").click()
            expect(page.get_by_text("moved much faster than is usual")).to_be_visible()

            address = page.url.replace("/events/", "/api/v1/events/")
            eventually(lambda: page.request.get(address).json()["settled"], "the clips are whole")
            until(page, PLAYING)
            expect(page.locator(".regions rect").first).to_be_visible()
            page.get_by_label("Position in the clips").fill("6")
            event = page.request.get(address).json()
            clips = sorted(
                (e["view"], e["start_s"]) for e in event["evidence"] if e["kind"] == "clip"
            )
            in_step = pytest.approx([event["start_s"] + 1 - s for _, s in clips], abs=0.05)
            eventually(lambda: page.evaluate(POSITIONS) == in_step, "all views show one instant")

            page.get_by_role("button", name="False alarm").click()
            expect(page.get_by_text("Marked false by admin")).to_be_visible()
            page.get_by_role("link", name="Retrain this scene").click()
            page.get_by_role("button", name="Retrain now").click()
            page.get_by_role("button", name="Review…").click(timeout=300_000)
            tried = page.locator(".trial tbody tr")
            expect(tried).to_contain_text(re.compile("False alarm.*Raises.*Stays quiet"))
            assert live_version() == 1, "a candidate does not go live by itself"
            page.get_by_role("button", name="Make version 2 live").click()
            eventually(lambda: live_version() == 2, "version 2 scores")

            page.get_by_role("button", name="Roll back…").click()
            page.get_by_role("button", name="Roll back to version 1").click()
            expect(
                page.get_by_role("article", name="Version 1").locator(".badge").first
            ).to_have_text("Live")
            eventually(lambda: live_version() == 1, "version 1 scores again")
            trail = page.request.get(f"{link[1]}/api/v1/audit").json()
    # The browser asks for the views at once, so their entries come in any order.
    viewings = [entry for entry in trail if entry["action"].startswith("viewed")]
    assert sorted((e["action"], e["detail"], e["event"], e["who"]) for e in viewings) == [
        (action, f"camera-{number}", viewed, "admin")
        for action, viewed in (("viewed a clip", event["id"]), ("viewed live pictures", ""))
        for number in (1, 2, 3)
    ]
    assert [(e["who"], e["action"]) for e in trail[::-1] if e not in viewings] == [
        ("admin", action)
        for action in (
            "logged in",
            "marked false",
            "asked for retraining",
            "made a model live",
            "rolled back",
        )
    ]
