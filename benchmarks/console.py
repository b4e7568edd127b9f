"""Whether open consoles and a year of stored events slow scoring.

A real server scores the generated crowd's descriptors from this process, over real sockets. A
third process asks the console for all that open pages ask for, as often as they do. The year is
an event a day in each of 170 scenes. Each round runs every condition, so drift favours none.
"""

import asyncio
import csv
import itertools
import multiprocessing
import resource
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import httpx
import numpy as np
import psutil
import zmq

from benchmarks.report import print_table, spread
from common.features.recipe import Recipe
from common.link.messages import PING_INTERVAL_S, DescriptorMessage, EvidenceRequest, Ping, decode
from fusion_server.store.records import Evidence, Stamp
from tests.support.console import console_url, with_token
from tests.support.processes import eventually
from tests.support.scripted import FPS, calm, make_site, open_link, serving
from tests.support.stored import JPEG, made_up_event, pieces, store_events

VIEWS = ("north", "east", "south")
SCENES = (17, 170)
ROUNDS, SETTLE_S, MEASURE_S = 2, 3, 10
CONSOLES = 20
YEAR = 170 * 365
PICTURE = JPEG + bytes(40_000)

# Whether the store holds a year, how many consoles are open, and whether one exports that year.
CONDITIONS = {
    "no events, no console": (False, 0, False),
    "a year of events": (True, 0, False),
    f"and {CONSOLES} consoles": (True, CONSOLES, False),
    "and an export of the year": (True, CONSOLES, True),
}


def year_of_events(scenes):
    now_s = time.time()
    kinds = itertools.product(VIEWS, ("picture", "clip"))
    gone = tuple(Evidence(view, kind, "expired") for view, kind in kinds)
    for number in range(YEAR):
        raised_s = now_s - 365 * 86400 * (1 - number / YEAR) - 60
        seen = Stamp("night-desk", raised_s + 20)
        yield made_up_event(
            scenes[number % len(scenes)], raised_s, evidence=gone, acknowledged=seen
        )


def requests_of(number):
    """What a console asks for, and how often. Half show the overview, a quarter a scene."""
    scene = f"/scenes/s{number // 4}"
    asked = {"/status": 1.0}
    if number % 4 == 2:
        asked |= {scene: 1.0, f"{scene}/scores?since_s={{recent}}": 1.0}
        asked |= {f"{scene}/cameras/{view}/picture": 0.5 for view in VIEWS}
    elif number % 4 == 3:
        search = f"?scene=s{number // 4}&verdict=unmarked"
        asked |= {f"/events{search}": 5.0, f"/events/count{search}": 5.0}
    else:
        asked |= {"/events?limit=6": 5.0}
    return asked


def browse(url, headers, count, exports, stop, results):
    waits_s, pictures = [], []

    async def poll(client, path, every_s, phase):
        await asyncio.sleep(phase * every_s)
        while not stop.is_set():
            began_s = time.time()
            answer = await client.get(path.format(recent=round(began_s - 4)))
            # There is no picture before the edges connect, or after they have gone.
            if path.endswith("picture"):
                pictures.append(answer.is_success)
            else:
                answer.raise_for_status()
            if path == "/status":
                waits_s.append(time.time() - began_s)
            await asyncio.sleep(min(began_s + every_s - time.time(), every_s))

    async def export(client):
        while not stop.is_set():
            async with client.stream("GET", "/events/export.csv") as answer:
                async for _ in answer.raise_for_status().aiter_raw():
                    if stop.is_set():
                        return

    async def run():
        async with httpx.AsyncClient(
            base_url=url, headers=headers, timeout=60, trust_env=False
        ) as client:
            asked = [pair for number in range(count) for pair in requests_of(number).items()]
            polls = [poll(client, *pair, n / len(asked)) for n, pair in enumerate(asked)]
            await asyncio.gather(*polls, *([export(client)] if exports else []))

    asyncio.run(run())
    results.put((waits_s, sum(pictures)))


@contextmanager
def consoles(site, count, exports):
    """Yields a list that holds, afterwards, the status's answer times and the pictures seen."""
    fork, outcome = multiprocessing.get_context("fork"), []
    stop, results = fork.Event(), fork.Queue()
    headers = {"authorization": with_token(site, "operator").headers["authorization"]}
    arguments = f"{console_url(site)}/api/v1", headers, count, exports, stop, results
    process = fork.Process(target=browse, args=arguments)
    process.start()
    try:
        yield outcome
    finally:
        stop.set()
    outcome.extend(results.get(timeout=120))
    process.join()


def send(scenes, seconds):
    """Each scene sends at its own instant in the frame interval, and answers for live pictures."""
    fingerprint, descriptors, began_s = Recipe().fingerprint, calm() + calm()[::-1], time.time()
    for turn in range(seconds * FPS * len(scenes)):
        frame, number = divmod(turn, len(scenes))
        time.sleep(max(0, began_s + turn / len(scenes) / FPS - time.time()))
        now_s = time.time()
        descriptor = replace(
            descriptors[int(now_s * FPS + 7 * number) % len(descriptors)], time_s=now_s
        )
        for link in scenes[number]:
            link.send(DescriptorMessage(fingerprint, descriptor))
            pings = (frame + number) % round(FPS * PING_INTERVAL_S) == 0
            if pings:
                link.send(Ping(sent_s=now_s, recipe=fingerprint, condition="ok"))
            while (pings or number < CONSOLES // 4) and (data := link.receive()):
                if isinstance(request := decode(data), EvidenceRequest) and request.kind == "live":
                    for piece in pieces(request, PICTURE):
                        link.send(piece)


def measure(site, count, exports):
    config, scores = site.read_config(), site.folder / "scores.csv"
    scores.unlink(missing_ok=True)
    port = config.servers["main"].link_port
    with serving(site, "--scores", scores) as server, consoles(site, count, exports) as browsing:
        scenes = [[open_link(site, f"{s}/{v}", port=port) for v in VIEWS] for s in config.scenes]
        links = [link for scene in scenes for link in scene]
        eventually(lambda: all(link.socket.poll(0, zmq.POLLOUT) for link in links), "all connect")
        send(scenes, SETTLE_S)
        process = psutil.Process(server.process.pid)
        began_s, cpu_s = time.time(), sum(process.cpu_times()[:2])
        send(scenes, MEASURE_S)
        share = (sum(process.cpu_times()[:2]) - cpu_s) / (time.time() - began_s)
        for link in links:
            link.close()
    with scores.open() as file:
        rows = [row for row in csv.DictReader(file) if float(row["time_s"]) >= began_s]
    median_ms, tail_ms = np.percentile([1000 * float(row["latency_s"]) for row in rows], [50, 99])
    scored = 100 * len(rows) / (len(scenes) * FPS * MEASURE_S)
    waits_s, pictures = browsing
    assert pictures or not count, "the consoles got no live picture"
    return scored, median_ms, tail_ms, 100 * share, 1000 * np.median(waits_s or [0])


def rows_for(folder, count):
    layout = {f"s{number}": VIEWS for number in range(count)}
    sites = {stored: make_site(folder / f"site-{stored}", layout) for stored in (False, True)}
    store_events(sites[True].server_state("main"), year_of_events(list(layout)))
    figures = defaultdict(list)
    for _, (name, (stored, *browsing)) in itertools.product(range(ROUNDS), CONDITIONS.items()):
        figures[name].append(measure(sites[stored], *browsing))
    for name, rounds in figures.items():
        *scoring, status_ms = (spread(column, 1) for column in zip(*rounds, strict=True))
        yield count * len(VIEWS), name, *scoring, status_ms if CONDITIONS[name][1] else ""


def main():
    """Numbers of scenes may be given; each has three cameras."""
    zmq.Context.instance().max_sockets = 20_000
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 50_000), most_files))
    print(
        f"{ROUNDS} rounds of {MEASURE_S} s at {FPS} fps: median (range). A year: {YEAR:,} events."
    )
    print("Delay is from sending a frame's views to its score.\n")
    rows = []
    for count in tuple(map(int, sys.argv[1:])) or SCENES:
        with tempfile.TemporaryDirectory() as folder:
            rows += rows_for(Path(folder), count)
    header = ["cameras", "condition", "% of frames scored", "median delay, ms"]
    print_table([*header, "99th percentile, ms", "% of a core", "status answers in, ms"], rows)


if __name__ == "__main__":
    main()
