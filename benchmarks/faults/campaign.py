"""Runs a plan of faults against a live site, and collects what its webhook was told."""

import contextlib
import sys
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from benchmarks.faults.injection import Fault
from benchmarks.faults.live_site import LiveSite, Scenes
from benchmarks.faults.verdict import Bolt, Notice, Outcome, false_events, outcome
from tests.support.processes import eventually

_LEAD_IN_S = 10
_PATIENCE_S = 150
"""`up` may pause for 30 s, and a flapping camera's gap is told 60 s after its end."""


@dataclass(frozen=True)
class CampaignResult:
    start_s: float
    end_s: float
    notices: list[Notice]
    outcomes: dict[Bolt, Outcome]
    false_events: list[Notice]
    unrecovered: set[str]
    """The scenes that raised no live event after the last repair."""

    def bolts(self, wanted: Outcome) -> list[Bolt]:
        return [bolt for bolt, found in self.outcomes.items() if found == wanted]


def run(folder: Path, scenes: Scenes, faults: Sequence[Fault]) -> CampaignResult:
    with contextlib.ExitStack() as stack:
        small_disk = any(fault.kind == "disk-full" for fault in faults)
        site = LiveSite(stack, folder, scenes, small_disk=small_disk)
        eventually(site.is_scored, "every camera is scored", _PATIENCE_S)
        start_s = max(time.time(), site.origin_s + _LEAD_IN_S)
        print(f"Footage began at {site.origin_s:.1f}, faults at {start_s:.1f}.", file=sys.stderr)
        _inflict(site, faults, start_s)
        repaired_s = time.time()

        def unrecovered() -> set[str]:
            bolts, notices = site.bolts(repaired_s, time.time()), site.webhook.taken()
            return scenes.keys() - {b.scene for b in bolts if outcome(b, notices) == "live"}

        def outcomes() -> dict[Bolt, Outcome]:
            notices = site.webhook.taken()
            return {bolt: outcome(bolt, notices) for bolt in site.bolts(start_s, end_s)}

        _wait_while(unrecovered)
        end_s = time.time()
        _wait_while(lambda: "breach" in outcomes().values())
        notices = site.webhook.taken()
        false = false_events(site.bolts(0, time.time() + _LEAD_IN_S), notices)
        return CampaignResult(start_s, end_s, notices, outcomes(), false, unrecovered())


def _inflict(site: LiveSite, faults: Sequence[Fault], start_s: float) -> None:
    abort = threading.Event()
    with ThreadPoolExecutor(max_workers=32) as pool:
        try:
            begun = []
            for number, fault in enumerate(faults, 1):
                time.sleep(max(start_s + fault.start_s - time.time(), 0))
                print(f"{time.strftime('%X')} fault {number}, {fault}", file=sys.stderr)
                begun.append(pool.submit(fault.inflict, site, abort))
                for each in filter(lambda each: each.done(), begun):
                    each.result()
            for each in begun:
                each.result()
        finally:
            abort.set()


def _wait_while(condition) -> None:
    deadline_s = time.monotonic() + _PATIENCE_S
    while condition() and time.monotonic() < deadline_s:
        time.sleep(1)
