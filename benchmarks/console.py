"""Whether open consoles and a year of stored events slow scoring.

A real server scores the generated crowd's descriptors from this process, over real sockets. A
further process asks the console for all that open pages ask for, as often as they do. The year is
an event a day in each of 170 scenes. Each round runs every condition, so drift favours none.

First, the history's answers are timed on a year of 100 scenes, beside the plain list of events.
"""

import argparse
import asyncio
import itertools
import multiprocessing
import tempfile
import time
from collections import defaultdict
from contextlib import closing, contextmanager
from pathlib import Path

import httpx
import numpy as np
import psutil

from benchmarks.load import LoadSender, allow_many_sockets, dropped, scores_since
from benchmarks.report import print_table, spread
from fusion_server.store.moments import QUOTAS
from fusion_server.store.records import Evidence, Stamp
from fusion_server.store.weekly_report import Week
from tests.support.console import console_url, with_token
from tests.support.history import made_up_moment, store_moments, store_series
from tests.support.scripted import FPS, calm, make_site, serving
from tests.support.stored import made_up_event, store_events

VIEWS = ("north", "east", "south")
SCENES = (17, 170)
ROUNDS, SETTLE_S, MEASURE_S = 2, 3, 10
CONSOLES = 20
YEAR = 170 * 365
DAY_S = 86_400
HISTORY_SCENES, HISTORY_ROUNDS = 100, 7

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
    with with_token(site, "operator") as client:
        client.get("/status").raise_for_status()  # This waits until the console has started.
        headers = {"authorization": client.headers["authorization"]}
    arguments = f"{console_url(site)}/api/v1", headers, count, exports, stop, results
    process = fork.Process(target=browse, args=arguments)
    process.start()
    try:
        yield outcome
    finally:
        stop.set()
    outcome.extend(results.get(timeout=120))
    process.join()


def measure(site, count, exports, seconds):
    scores = site.folder / "scores.csv"
    scores.unlink(missing_ok=True)
    descriptors = dict.fromkeys(VIEWS, calm() + calm()[::-1])
    with (
        serving(site, "--scores", scores) as server,
        consoles(site, count, exports) as browsing,
        closing(LoadSender(site, descriptors, FPS, watched=CONSOLES // 4)) as sender,
    ):
        sender.send(SETTLE_S)
        dropped_before = dropped(server)
        processes = psutil.Process(server.process.pid), server.child("fusion_server.console")
        began_s, cpu_before_s = time.time(), cpu_s(processes)
        unsent = sender.send(seconds)
        shares = 100 * (cpu_s(processes) - cpu_before_s) / (time.time() - began_s)
        drops = dropped(server) - dropped_before + unsent
    delays_ms = [1000 * float(row["latency_s"]) for row in scores_since(scores, began_s)]
    scored = 100 * len(delays_ms) / (len(site.read_config().scenes) * FPS * seconds)
    waits_s, pictures = browsing
    assert pictures or not count, "the consoles got no live picture"
    status_ms = 1000 * np.median(waits_s or [0])
    return scored, drops, *np.percentile(delays_ms, [50, 99]), *shares, status_ms


def cpu_s(processes):
    return np.array([sum(process.cpu_times()[:2]) for process in processes])


def rows_for(folder, count, options):
    conditions = dict(list(CONDITIONS.items())[2 if options.consoles_only else 0 :])
    layout = {f"s{number}": VIEWS for number in range(count)}
    kinds = {stored for stored, _, _ in conditions.values()}
    sites = {stored: make_site(folder / f"site-{stored}", layout) for stored in kinds}
    store_events(sites[True].server_state("main"), year_of_events(list(layout)))
    figures = defaultdict(list)
    for _ in range(options.rounds):
        for name, (stored, *browsing) in conditions.items():
            figures[name].append(measure(sites[stored], *browsing, options.seconds))
    for name, rounds in figures.items():
        *scoring, status_ms = (spread(column, 1) for column in zip(*rounds, strict=True))
        yield count * len(VIEWS), name, *scoring, status_ms if CONDITIONS[name][1] else ""


def year_of_moments(scene, now_s, random):
    """As many as the quotas keep of a calm scene."""
    ages_s = [*(quota.age_s for quota in QUOTAS), 365 * DAY_S]
    for quota, (young_s, old_s) in zip(QUOTAS, itertools.pairwise(ages_s), strict=True):
        for age_s in np.arange(young_s + 60, old_s, quota.period_s / quota.ordinary):
            yield made_up_moment(scene, now_s - age_s, random.beta(4, 9))


def history_rows(folder):
    scenes, now_s = [f"s{number}" for number in range(HISTORY_SCENES)], time.time()
    site = make_site(folder / "history", dict.fromkeys(scenes, VIEWS), trained=False)
    state, random = site.server_state("main"), np.random.default_rng(0)
    store_events(state, year_of_events(scenes))
    store_moments(state, (m for scene in scenes for m in year_of_moments(scene, now_s, random)))
    for number, scene in enumerate(scenes):
        for days, step_s in ((365, 600), (30, 60), (1, 10), (0.05, 1)):
            store_series(site, scene, now_s - days * DAY_S, now_s, step_s, seed=number)
    spans_s = {"hour": 3600, "day": DAY_S, "month": 30 * DAY_S, "year": 365 * DAY_S}
    last = {name: f"since_s={now_s - span_s}&until_s={now_s}" for name, span_s in spans_s.items()}
    nights = "daily_from=22:00&daily_until=06:00&time_zone=Europe/Berlin"
    asked = {
        "50 newest events, for comparison": "/events",
        **{f"timeline of the site, one {name}": f"/timeline?{last[name]}" for name in last},
        "timeline of a scene, one year": f"/timeline?scene=s7&{last['year']}",
        "most unusual of the site, one day": f"/moments?{last['day']}",
        "most unusual of the site, one year": f"/moments?{last['year']}",
        "the same, only nights": f"/moments?{last['year']}&{nights}",
        "the same, only under the threshold": f"/moments?{last['year']}&raised=false",
        "most unusual of a scene, one year": f"/moments?scene=s7&{last['year']}",
        "count of events by camera and reason": "/events/count?camera=north&reason=speed",
        "search in notes": "/events?note=van",
        "others like an event": "/events/{event}/similar",
        "weekly report of the site": f"/report?week={Week.at(now_s, None).previous.monday}",
    }
    with serving(site) as server, with_token(site, "operator") as client:
        event = client.get("/events?limit=1").json()["events"][0]["id"]
        console = [server.child("fusion_server.console")]
        for name, path in asked.items():
            waits_ms, before_s = [], cpu_s(console)
            for _ in range(HISTORY_ROUNDS):
                answer = client.get(path.format(event=event)).raise_for_status()
                waits_ms.append(1000 * answer.elapsed.total_seconds())
            cpu_ms = 1000 * (cpu_s(console) - before_s)[0] / HISTORY_ROUNDS
            yield name, spread(waits_ms, 0), f"{cpu_ms:.0f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenes", nargs="*", type=int, help="5 or more, of three cameras each")
    parser.add_argument("--rounds", type=int, default=ROUNDS)
    parser.add_argument("--seconds", type=int, default=MEASURE_S)
    parser.add_argument("--consoles-only", action="store_true", help="skip the two baselines")
    parser.add_argument("--history-only", action="store_true", help="only time the history")
    options = parser.parse_args()
    allow_many_sockets()
    if not options.consoles_only:
        with tempfile.TemporaryDirectory() as folder:
            header = [f"a year of {HISTORY_SCENES} scenes", "answers in, ms", "console's CPU, ms"]
            print_table(header, list(history_rows(Path(folder))))
    if options.history_only:
        return
    print(f"{options.rounds} rounds of {options.seconds} s at {FPS} fps: median (range).")
    print(f"A year is {YEAR:,} events. Delay is from sending a frame's views to its score.\n")
    rows = []
    for count in options.scenes or SCENES:
        with tempfile.TemporaryDirectory() as folder:
            rows += rows_for(Path(folder), count, options)
    header = ["cameras", "condition", "% of frames scored", "dropped", "median delay, ms"]
    header += ["99th percentile, ms", "server, % of a core", "console, % of a core"]
    print_table([*header, "status answers in, ms"], rows)


if __name__ == "__main__":
    main()
