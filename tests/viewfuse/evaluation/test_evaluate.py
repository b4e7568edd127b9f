import json
import re
import shutil

import pytest
from playwright.sync_api import sync_playwright
from sklearn.metrics import roc_auc_score

import viewfuse
from tests.support import plaza as generated
from tests.support.needs import program
from tests.support.plaza import BOLT_FRAMES, run_here

MARKUP = "<img src=x onerror=alert(1)>"


def test_the_table_the_json_and_the_report_agree_with_a_scan(
    tmp_path_factory, tmp_path, monkeypatch, capsys
):
    plaza = shutil.copytree(generated.plaza(tmp_path_factory), tmp_path / "plaza")
    (plaza / "test/calm").rename(plaza / "test" / MARKUP)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("VIEWFUSE_CACHE", str(tmp_path / "cache"))
    before = sorted(plaza.rglob("*"))
    done = run_here(capsys, "evaluate", "--detector", "crowd", plaza)
    assert done.returncode == 0
    assert sorted(plaza.rglob("*")) == before

    bolt, calm = viewfuse.scan(
        plaza / "plaza.model", [plaza / "test/bolt", plaza / "test" / MARKUP]
    )
    first, last = BOLT_FRAMES
    labels = [first <= frame <= last for frame in range(63)] + [False] * 28
    auc = roc_auc_score(labels, [0, *bolt.scores, 0, *calm.scores])
    figures = json.loads((tmp_path / "plaza-evaluation.json").read_text())
    fusion = figures["fusion"]
    assert fusion["auc"] == pytest.approx(auc)
    assert (fusion["found"], fusion["spans"], fusion["false_events"]) == (1, 1, 0)
    assert fusion["median_delay_s"] == pytest.approx(bolt.events[0].raised_s - 4)
    assert fusion["normal_hours"] == pytest.approx(60 / 7 / 3600)
    assert [result["views"] for result in figures["alone"].values()] == [["View_001"], ["View_002"]]
    assert re.search(
        rf"fusion +{auc:.4f} .* 1 of 1 +0 .*\nView_001 alone .*\nView_002", done.stdout
    )

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=program("chromium", "chromium-browser")
        )
        page, fetched = browser.new_page(), []
        page.on("request", lambda request: fetched.append(request.url))
        page.goto((tmp_path / "plaza-evaluation.html").as_uri())
        assert len(fetched) == 1
        assert page.locator("h3").all_inner_texts() == [MARKUP, "bolt"]
        assert f"{auc:.4f}" in page.locator(".tiles").inner_text()
        assert page.locator(".roc path").count() == 3
        span, found = (page.locator(f"rect.{kind}").bounding_box() for kind in ("span", "good"))
        assert span["x"] <= found["x"] < span["x"] + span["width"] / 2
