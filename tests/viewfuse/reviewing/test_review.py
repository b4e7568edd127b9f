import itertools
import json
import shutil
from datetime import datetime

import av
import cv2
import numpy as np
import pytest

import viewfuse
from common.errors import UnavailableError
from tests.support import browser
from tests.support.edges import camera_site
from tests.support.plaza import run_here
from tests.support.videos import crowd, write_video
from viewfuse.demo.crowd import BOLT_S
from viewfuse.offline import describing, pieces
from viewfuse.offline.cache import DescriptorCache
from viewfuse.reviewing import footage

FPS = 5
BOLTS_S = (10, 34, 58)
NAME = "<b>yard&_2026-03-02T14-00-00"


@pytest.fixture(autouse=True)
def _small_pieces_and_own_cache(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("VIEWFUSE_CACHE", str(tmp_path_factory.getbasetemp() / "review-cache"))
    monkeypatch.setattr(pieces, "_SHORTEST_S", 20)
    monkeypatch.setattr(footage, "usable_cores", lambda: 3)


@pytest.fixture(scope="module")
def pictures():
    return crowd(78, bolts=BOLTS_S, fps=FPS)


@pytest.fixture(scope="module")
def video(pictures, tmp_path_factory):
    """Motion JPEG in AVI, which no browser plays."""
    return write_video(tmp_path_factory.mktemp("yard") / f"{NAME}.avi", pictures, FPS, "mjpeg")


def bolts_of(moments, shift_s=0):
    """For each moment, the bolts that it overlaps."""
    return [
        [at for at in BOLTS_S if m.start_s < at + shift_s + BOLT_S and at + shift_s < m.end_s]
        for m in moments
    ]


def test_incidents_that_are_alike_do_not_hide_each_other_and_each_is_one_moment(video):
    found = viewfuse.review(video, top=5, detector="crowd")
    assert sorted(bolts_of(found.moments[:3])) == [[at] for at in BOLTS_S]
    assert [moment.score >= 1 for moment in found.moments] == [True] * 3 + [False] * 2
    in_order = sorted(found.moments, key=lambda moment: moment.start_s)
    assert all(a.end_s <= b.start_s for a, b in itertools.pairwise(in_order))
    assert repr(found) == "<Review: 5 moments from 78.0 s of footage, 3 above the threshold>"
    html = found._repr_html_()
    assert (html.count("<tr>"), "<svg" in html, "<b>" in html) == (6, True, False)


def test_the_page_plays_its_clips_from_a_file_on_a_phone(video, tmp_path, capsys):
    out = tmp_path / "out"
    done = run_here(capsys, "review", "--detector", "crowd", "--top", 4, "--out", out, video)
    assert done.returncode == 0, done.stderr
    assert (out / "index.html").as_uri() in done.stdout
    moments = json.loads((out / "moments.json").read_text())
    assert [moment["take"] for moment in moments] == [NAME] * 4
    assert [m["score"] for m in moments] == sorted((m["score"] for m in moments), reverse=True)
    first = moments[0]
    clock = datetime.fromisoformat(first["start_time"])
    assert (clock - datetime.fromisoformat("2026-03-02T14:00")).total_seconds() == first["start_s"]

    with browser.chromium() as chromium, browser.tab(chromium, **browser.PHONE) as page:
        asked = []
        page.on("request", lambda request: asked.append(request.url))
        page.goto((out / "index.html").as_uri())
        assert NAME in page.locator("h1").inner_text()
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        assert page.evaluate("[...document.images].map((i) => i.naturalWidth)") == [640] * 4
        assert f"{clock:%H:%M:%S}" in page.locator("#moment-1").inner_text()
        page.locator('svg a[href="#moment-2"] text').tap()
        page.locator("article:target button").tap()
        browser.until(page, "document.querySelector('#moment-2 video').currentTime > 0.2")
    assert [url for url in asked if not url.startswith((out.as_uri(), "data:"))] == []

    run_here(capsys, "review", "--detector", "crowd", "--top", 1, "--out", out, video)
    left = sorted(path.name for path in out.iterdir())
    assert left == ["index.html", "moment-01.jpg", "moment-01.mp4", "moments.json"]


def test_a_clip_shows_the_time_that_it_names(video, pictures, tmp_path):
    viewfuse.review(video, top=1, detector="crowd", out=tmp_path)
    (moment,) = json.loads((tmp_path / "moments.json").read_text())
    with av.open(tmp_path / moment["clip"]) as clip:
        shown = next(clip.decode(video=0)).to_ndarray(format="bgr24")
    nearest = np.argmin([cv2.norm(shown, picture) for picture in pictures])
    assert nearest / FPS == pytest.approx(moment["clip_start_s"])
    assert moment["clip_start_s"] < moment["peak_s"]


def test_a_stopped_run_resumes_from_the_pieces_that_it_finished(video, tmp_path, monkeypatch):
    expected = viewfuse.review(video, detector="crowd").moments
    monkeypatch.setenv("VIEWFUSE_CACHE", str(tmp_path))
    # The run's own pieces outlast it, even where they pass the cache's limit.
    monkeypatch.setattr(describing, "DescriptorCache", lambda at: DescriptorCache(at, max_bytes=1))
    read, frames = [], pieces.RecordingPiece.frames

    def failing_once(piece, **options):
        read.append(piece.span.start_s)
        if piece.span.start_s == 52 and read.count(52) == 1:
            raise KeyboardInterrupt
        return frames(piece, **options)

    monkeypatch.setattr(pieces.RecordingPiece, "frames", failing_once)
    with pytest.raises(KeyboardInterrupt):
        viewfuse.review(video, detector="crowd")
    assert viewfuse.review(video, detector="crowd").moments == expected
    assert sorted(read) == [0, 26, 52, 52]


def test_a_recorders_gaps_are_reported_and_cost_nothing(pictures, tmp_path):
    (folder := tmp_path / "nvr").mkdir()
    for name, part in {
        "door_2026-03-02T14-00-00": pictures[:120],
        "door_2026-06-02T14-00-00": pictures[120:240],
        "gate_2026-03-02T14-00-00": pictures[:40],
    }.items():
        write_video(folder / f"{name}.mp4", part, FPS)
    found = viewfuse.review(folder, top=2, detector="crowd")
    assert {moment.start_time.month for moment in found.moments} == {3, 6}
    for moment in found.moments:
        assert moment.score > 2
        assert moment.start_time.second <= BOLTS_S[0] + 2 < moment.end_time.second < 20
    (take,) = found.takes
    assert len(take.times_s) <= 2 * 50
    gaps = {view: [(s.start_s, s.reason) for s in gaps] for view, gaps in take.unscored.items()}
    assert gaps == {"door": [(24, "missing")], "gate": [(8, "missing")]}
    assert "nvr, gate: 0:08.0 to" in found.not_judged[1]
    assert "92.0 days of footage (only 48.0 s judged)" in found.summary


def test_a_short_calm_clip_is_ranked_without_weights_and_says_so(pictures, tmp_path, monkeypatch):
    def prepare(name):
        if name == "appearance":
            raise UnavailableError("Its weights are missing.")

    monkeypatch.setattr(describing, "prepare_extractor", prepare)
    found = viewfuse.review(np.stack(pictures[:40]), fps=FPS, out=tmp_path)
    assert found.detectors == ("crowd", "behaviour")
    assert "8.0 s is little to learn from" in found.notes[-1]
    assert (tmp_path / "moment-01.mp4").exists()
    assert "appearance detector is LEFT OUT" in (tmp_path / "index.html").read_text()


def test_a_model_scores_as_in_a_scan(video):
    model = viewfuse.train(f"{video}@0:20-0:33", detector="crowd")
    (scan,) = viewfuse.scan(model, f"{video}@0:50-1:10")
    (moment,) = viewfuse.review(f"{video}@0:50-1:10", model=model, top=1).moments
    assert bolts_of([moment], shift_s=-50) == [[58]]
    assert moment.score == pytest.approx(scan.scores.max(), rel=0.15)


def test_footage_that_shows_nothing_is_refused_and_not_called_calm():
    with pytest.raises(viewfuse.InputError, match="can be judged"):
        viewfuse.review(np.zeros((40, 90, 160), np.uint8), fps=FPS, detector="crowd")


def test_no_file_of_the_users_is_overwritten(video, tmp_path, capsys):
    (views := tmp_path / "views").mkdir()
    for name in ("north", "south"):
        shutil.copy(video, views / f"{name}.avi")
    (tmp_path / "index.html").write_text("mine")
    (own_clips := tmp_path / "own").mkdir()
    (own_clips / "moment-1.mp4").write_text("mine")
    for out, take, cause in [
        (own_clips, video, "is not from a review"),
        (tmp_path, video, "is not from a review"),
        (video, video, "is a file"),
        (views / "out", views, "among the recordings"),
    ]:
        done = run_here(capsys, "review", "--out", out, take)
        assert (done.returncode, cause in done.stderr) == (2, True), done.stderr
    assert (tmp_path / "index.html").read_text() == "mine"


def test_the_privacy_masks_of_a_site_are_blanked_by_review_and_by_probe(pictures, tmp_path, capsys):
    video = write_video(tmp_path / "any-name.mp4", pictures[: 15 * FPS], FPS)
    north = {"source": str(video), "privacy_masks": [[[0, 0], [1, 0], [1, 0.3], [0, 0.3]]]}
    site = camera_site(tmp_path / "site", {"yard": {"cameras": {"north": north}}}).folder
    out, grid = tmp_path / "out", tmp_path / "grid.png"
    run_here(capsys, "review", "--site", site, "--top", 1, "--out", out, video)
    run_here(capsys, "probe", "--picture", grid, "--privacy-of", site, "yard/north", video)
    for path in (out / "moment-01.jpg", out / "moment-01.mp4", grid):
        with av.open(path) as container:
            picture = next(container.decode(video=0)).to_ndarray(format="gray")
        assert np.median(picture[: len(picture) // 4]) < 5, path.name
        assert np.median(picture[len(picture) // 2 :]) > 50, path.name
