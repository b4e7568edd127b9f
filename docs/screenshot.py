"""Make console.png: an event's page in the demo, on the generated crowd. It needs Chromium.

Run it from the project's root: python -m docs.screenshot [DEMO_FOLDER]
"""

import io
import re
import sys
import tempfile
from pathlib import Path

from PIL import Image
from playwright.sync_api import expect

from tests.support.browser import chromium, tab, until
from tests.support.processes import COMMAND, eventually, free_port, running

PICTURE = Path(__file__).with_name("console.png")
STILL = "[...document.querySelectorAll('video')].every((clip) => clip.paused && !clip.seeking)"


def photograph(link):
    with chromium() as browser, tab(browser, viewport={"width": 1360, "height": 850}) as page:
        page.goto(link[0])
        page.get_by_role("link", name="See event").click()
        address = page.url.replace("/events/", "/api/v1/events/")
        eventually(lambda: page.request.get(address).json()["settled"], "the clips are whole")
        page.wait_for_timeout(2000)
        event = page.request.get(address).json()
        peak_s = 5 + event["peak_s"] - event["start_s"]
        page.get_by_label("Position in the clips").fill(f"{round(peak_s, 1):g}")
        page.locator(".heading time").click()
        until(page, STILL)
        # A slow start counts as blindness, and the next event may have come meanwhile.
        for later in page.request.get(address.rpartition("/")[0]).json()["events"]:
            if later["id"] != event["id"]:
                path = address.replace(event["id"], f"{later['id']}/acknowledgement")
                page.request.post(path, headers={"x-viewfuse-console": "1"})
        for button in page.locator(".alarm.past button").all():
            button.click()
        expect(page.get_by_role("link", name=re.compile("See event|See scene"))).to_have_count(0)
        return Image.open(io.BytesIO(page.screenshot()))


def main():
    ports = [f"--{purpose}-port={free_port()}" for purpose in ("link", "metrics", "console")]
    with tempfile.TemporaryDirectory() as scratch:
        folder, log = (*sys.argv[1:], Path(scratch, "demo"))[0], Path(scratch, "log")
        with running([*COMMAND, "demo", "--folder", folder, *ports], log):
            printed = r"http://\S+/login/[0-9a-f]{40}"
            link = eventually(lambda: re.search(printed, log.read_text()), "a link", 600)
            eventually(lambda: "is watching" in log.read_text(), "the scene is watched", 120)
            picture = photograph(link)
    # The octree keeps rare colours, such as those of the chart's thin lines.
    picture.convert("RGB").quantize(256, Image.Quantize.FASTOCTREE).save(PICTURE, optimize=True)


if __name__ == "__main__":
    main()
