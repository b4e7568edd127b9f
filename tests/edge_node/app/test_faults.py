"""What happens to real cameras, all at once: each case is a scene of one real fusion server."""

import logging
import random
import time
import urllib.request
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import dataclass
from types import SimpleNamespace

import cv2
import pytest
from prometheus_client.parser import text_string_to_metric_families

import viewfuse
from tests.support.edges import camera_site, edge_thread
from tests.support.processes import eventually
from tests.support.proxy import Login, Proxy
from tests.support.rtsp import AWKWARD_PASSWORD, USER, ffmpeg, rtsp_server
from tests.support.scripted import serving
from tests.support.videos import FPS, covered, crowd, there_and_back, turned, write_video

pytestmark = pytest.mark.live

# The checks leave room for a busy machine. `pytest -s` prints the times that were measured.
LEAD_IN_S, FAULT_S, AFTER_S, RECOVERY_S = 9, 14, 10, 25

# Each fault of the connection, and the states that may name it.
OUTAGES = {
    "no-first-frame": {"stalled"},
    "stalls": {"stalled", "unreachable"},
    "closes": {"unreachable"},
    "off-at-start": {"unreachable"},
}
PICTURES = {"freezes": {"frozen"}, "covered": {"dark"}, "turned": {"turned_away"}}
# These must not interrupt the scoring.
NUISANCES = [
    "h264-loses-packets",
    "h265-loses-packets",
    "size-and-rate-change",
    "frames-repeat",
    "stamps-missing",
    "stamps-jump",
    "stamps-wrap",
]


@dataclass(frozen=True)
class Sample:
    time_s: float
    up: float
    state: str
    scored: bool
    fused: float
    events: float


def restamp(change):
    def media(packet):
        stamp = change(int.from_bytes(packet[4:8]))
        return packet[:4] + (stamp % 2**32).to_bytes(4) + packet[8:]

    return media


def lose(share):
    dice = random.Random(1)
    return lambda packet: None if dice.random() < share else packet


def wrap_after(seconds):
    first = []

    def change(stamp):
        first[:] = first or [stamp]
        return stamp - first[0] - seconds * 90_000

    return restamp(change)


def a_decade_wrong(report):
    """A sender report's first number is the camera's wall clock."""
    seconds = int.from_bytes(report[8:12]) - 10 * 365 * 86_400
    return report[:8] + seconds.to_bytes(4) + report[12:] if report[1] == 200 else report


def film(folder):
    loop = there_and_back(crowd(8))
    calm = loop * 5
    start, end = LEAD_IN_S * FPS, (LEAD_IN_S + FAULT_S) * FPS
    before, during, after = calm[:start], calm[start:end], calm[end : end + 25 * FPS]
    faults = {
        "freezes": [before[-1]] * len(during),
        "covered": [*covered(during[:-8], 0.8), *list(covered(during[::-1][:8], 0.8))[::-1]],
        "turned": [*turned(during[:-10], 0.4, 1), *list(turned(during[::-1][:10], 0.4, 1))[::-1]],
    }
    videos = {
        name: write_video(folder / f"{name}.mp4", [*before, *pictures, *after])
        for name, pictures in faults.items()
    }
    videos["h264"] = write_video(folder / "h264.mp4", loop)
    videos["h265"] = write_video(folder / "h265.mp4", loop, codec="libx265")
    thrice = [picture for picture in loop for _ in range(3)]
    videos["frames-repeat"] = write_video(folder / "thrice.mp4", thrice, 3 * FPS)

    write_video(folder / "day.mp4", loop[:80])
    night = [cv2.resize(picture, (480, 270)) for picture in loop[80::2]]
    write_video(folder / "night.mp4", night, FPS // 2)
    (folder / "list.txt").write_text("file day.ts\nfile night.ts\n")
    for part in ("day", "night"):
        ffmpeg("-i", folder / f"{part}.mp4", "-c", "copy", folder / f"{part}.ts")
    videos["size-and-rate-change"] = folder / "changing.nut"
    ffmpeg("-f", "concat", "-i", folder / "list.txt", "-c", "copy", folder / "changing.nut")
    return videos


def sample(server, samples):
    now_s, scenes = time.time(), defaultdict(dict)
    address = f"http://127.0.0.1:{server.config.metrics_port}/metrics"
    with urllib.request.urlopen(address, timeout=10) as answer:
        text = answer.read().decode()
    for family in text_string_to_metric_families(text):
        for each in family.samples:
            values = scenes[each.labels.get("scene")]
            values[each.name] = each.value
            if each.name == "viewfuse_camera_fault":
                values["state"] = each.labels["reason"]
    for name, kept in samples.items():
        values = scenes[name]
        kept.append(
            Sample(
                now_s,
                values["viewfuse_camera_up"],
                values.get("state", "ok"),
                "viewfuse_score" in values,
                values["viewfuse_fused_frames_total"],
                values["viewfuse_events_total"],
            )
        )
    return text


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("faults")
    videos = film(folder)
    names = [*OUTAGES, *PICTURES, *NUISANCES]
    samples = {name: [] for name in names}
    spans = {}
    log = logging.FileHandler(folder / "edges.log")
    logging.getLogger("edge_node").addHandler(log)

    def watch_until(until_s):
        while time.time() < until_s:
            sample(server, samples)
            time.sleep(0.5)

    def all_scored(chosen):
        sample(server, samples)
        time.sleep(0.4)
        return all(samples[name][-1].scored for name in chosen)

    with ExitStack() as stack:
        stack.callback(logging.getLogger("edge_node").removeHandler, log)
        stack.callback(log.close)
        rtsp = stack.enter_context(rtsp_server(folder, login=None))
        paths = {name: name if name in videos else "h264" for name in names}
        paths["h265-loses-packets"] = "h265"
        for path in set(paths.values()) - set(PICTURES):
            stack.enter_context(rtsp.publishing(path, videos[path], wait=False))
        login = Login("Digest", USER, AWKWARD_PASSWORD)
        proxies = {
            name: stack.enter_context(Proxy(rtsp.port, on=name != "off-at-start", login=login))
            for name in names
        }
        # The proxy would ask for the login even while it stalls, which a dead link does not.
        proxies["stalls"].login = None
        proxies["stamps-jump"].reports = a_decade_wrong
        scenes = {
            name: {
                "cameras": {"a": {"source": rtsp.address(paths[name], proxy.port), "secret": "s"}}
            }
            for name, proxy in proxies.items()
        }
        site = camera_site(folder / "site", scenes, {"s": AWKWARD_PASSWORD})
        model = folder / "calm.model"
        viewfuse.save(viewfuse.train(videos["h264"], detector="crowd"), model)
        server = stack.enter_context(serving(site, *(f"--model={name}={model}" for name in names)))
        proxies["stamps-wrap"].media = wrap_after(LEAD_IN_S + FAULT_S)
        edges = [stack.enter_context(edge_thread(site, f"{name}/a")) for name in names]
        for edge in edges:
            stack.callback(edge.stop)
        eventually(
            lambda: all_scored({*names} - {*PICTURES, "off-at-start"}), "scenes are scored", 120
        )

        for name in PICTURES:
            stack.enter_context(rtsp.publishing(name, videos[name]))
            spans[name] = (time.time() + LEAD_IN_S, time.time() + LEAD_IN_S + FAULT_S)
        watch_until(time.time() + LEAD_IN_S)

        start_s = time.time()
        proxies["no-first-frame"].media = lambda _: None
        proxies["no-first-frame"].hang_up()
        proxies["stalls"].stall()
        proxies["closes"].switch_off()
        proxies["h264-loses-packets"].media = lose(0.02)
        proxies["h265-loses-packets"].media = lose(0.02)
        proxies["stamps-missing"].media = restamp(lambda _: 0)
        for jump_s in (3600, -20, 0):
            proxies["stamps-jump"].media = restamp(lambda stamp, s=jump_s: stamp + s * 90_000)
            watch_until(time.time() + FAULT_S / 3 - 0.3)
        for name, proxy in proxies.items():
            if name != "stamps-wrap":
                proxy.mend()
            spans.setdefault(name, (start_s, time.time()))
        mended_s = time.time()
        watch_until(mended_s + AFTER_S)
        while not all_scored(names) and time.time() < mended_s + RECOVERY_S:
            pass
        yield SimpleNamespace(
            samples=samples,
            spans=spans,
            login=login,
            shown=sample(server, samples) + server.log.read_text() + site.config_path.read_text(),
            log=(folder / "edges.log").read_text(),
            cameras={scene.name: scene.cameras[0] for scene in server.status().scenes},
            state=[path for path in site.state.rglob("*") if path.is_file()],
        )


def between(samples, start_s, end_s=float("inf")):
    return [sample for sample in samples if start_s <= sample.time_s <= end_s]


@pytest.mark.parametrize("name", [*OUTAGES, *PICTURES])
def test_a_fault_shows_with_its_reason_while_it_lasts(run, name):
    (start_s, end_s), samples = run.spans[name], run.samples[name]
    assert between(samples, 0, start_s - 1)[-1].up == (name != "off-at-start")
    last = between(samples, start_s, end_s - 1)[-1]
    assert not last.up
    assert not last.scored
    assert last.state in {**OUTAGES, **PICTURES}[name]
    fell_s = next(sample.time_s for sample in between(samples, start_s) if not sample.up)
    assert not any(sample.up for sample in between(samples, fell_s, end_s - 1))
    print(f"{name}: down after {fell_s - start_s:.1f} s")


@pytest.mark.parametrize("name", [*OUTAGES, *PICTURES])
def test_scoring_resumes_after_a_faults_end(run, name):
    end_s = run.spans[name][1]
    later = between(run.samples[name], end_s)
    back = next(sample for sample in later if sample.up and sample.scored)
    print(f"{name}: back after {back.time_s - end_s:.1f} s")
    assert all(sample.up for sample in between(later, back.time_s))


@pytest.mark.parametrize("name", NUISANCES)
def test_scoring_goes_on_through(run, name):
    start_s, end_s = run.spans[name]
    samples = between(run.samples[name], start_s, end_s + AFTER_S)
    assert all(sample.up for sample in samples)
    rate_hz = (samples[-1].fused - samples[0].fused) / (samples[-1].time_s - samples[0].time_s)
    print(f"{name}: {rate_hz:.1f} a second")
    assert rate_hz < 1.1 * FPS
    # The first seconds may still bring frames from before the fault.
    during = between(samples, start_s + 2, end_s)
    assert during[-1].fused > during[0].fused
    assert run.cameras[name].dropped["future"] == run.cameras[name].dropped["stale"] == 0


def test_lost_packets_are_counted_as_damage(run):
    assert run.cameras["h264-loses-packets"].damaged_frames > 0
    assert run.cameras["h265-loses-packets"].damaged_frames > 0
    assert run.cameras["size-and-rate-change"].damaged_frames == 0


def test_no_fault_is_taken_for_a_crowd_event(run):
    assert [name for name, samples in run.samples.items() if samples[-1].events] == []


def test_the_password_works_and_appears_nowhere(run):
    assert run.login.failures == 0
    assert "the connection was refused" in run.log
    stored = b"".join(path.read_bytes() for path in run.state if path.exists())
    for part in ("p@ss", "p%40ss", "w/rd", "w%2Frd"):
        assert part not in run.shown + run.log
        assert part.encode() not in stored
