"""Random faults against a live site whose cameras show a bolt twice a minute.

It fails if a bolt neither raises an event nor falls inside a gap that the webhook was told of, if
under half of the bolts raise an event, or if a scene does not recover after the last repair.
"""

import argparse
import contextlib
import os
import signal
import sys
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from benchmarks.faults.campaign import CampaignResult, run
from benchmarks.faults.injection import KINDS, Fault, plan
from benchmarks.faults.live_site import scenes_of
from benchmarks.faults.verdict import is_in_told_gap
from benchmarks.report import print_table

_IN_NAMESPACE = "VIEWFUSE_CAMPAIGN_NAMESPACE"


def report(faults: Sequence[Fault], result: CampaignResult) -> None:
    kinds = Counter(fault.kind for fault in faults)
    print_table(["fault", "count"], [(kind, kinds[kind]) for kind in KINDS])
    raised = result.bolts("live") + result.bolts("late")
    figures = {
        "faults": len(faults),
        "minutes": f"{(result.end_s - result.start_s) / 60:.1f}",
        "bolts": len(result.outcomes),
        "raised live": len(result.bolts("live")),
        "found late": len(result.bolts("late")),
        "only inside a told gap": len(result.bolts("gap")),
        "breaches": len(result.bolts("breach")),
        "raised, and also inside a told gap": sum(
            is_in_told_gap(bolt, result.notices) for bolt in raised
        ),
        "false events": len(result.false_events),
    }
    print_table(["figure", "value"], figures.items())
    for bolt in result.bolts("gap") + result.bolts("breach"):
        print(f"{result.outcomes[bolt]}: {bolt.scene}, from {bolt.start_s - result.start_s:.0f} s")
    for notice in result.false_events:
        raised_s = notice["event"]["raised_s"] - result.start_s
        print(f"false event: {notice['scene']}, at {raised_s:.0f} s")


def failure(result: CampaignResult) -> str | None:
    if breaches := result.bolts("breach"):
        return f"{len(breaches)} bolts raised no event, and nobody was told of a gap."
    if result.unrecovered:
        return f"These scenes did not recover: {', '.join(sorted(result.unrecovered))}."
    if 2 * len(result.bolts("gap")) > len(result.outcomes):
        return "Most bolts fell inside gaps, so the run shows little. Give a longer --spacing."
    return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--count", type=int, default=200, help="the number of faults")
    parser.add_argument("--scenes", type=int, default=6)
    parser.add_argument("--spacing", type=float, default=6, help="mean seconds between faults")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS), metavar="KIND")
    parser.add_argument("--keep", type=Path, help="a new folder in which logs and notices stay")
    options = parser.parse_args()
    if min(options.count, options.scenes, options.spacing) <= 0:
        parser.error("--count, --scenes and --spacing must be above 0.")
    if options.keep and options.keep.exists():
        parser.error(f"{options.keep} exists. Name a new folder for --keep.")
    if "disk-full" in options.kinds and _IN_NAMESPACE not in os.environ:
        # The small disk is mounted in a namespace, so that it needs no root and ends with the run.
        command = ["unshare", "--map-root-user", "--mount", *sys.orig_argv]
        os.execvpe(command[0], command, os.environ | {_IN_NAMESPACE: "1"})
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    scenes = scenes_of(options.scenes)
    faults = plan(options.seed, options.count, scenes, options.spacing, options.kinds)
    with contextlib.ExitStack() as stack:
        folder = (
            options.keep or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        ).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        result = run(folder, scenes, faults)
    print(f"Seed {options.seed}, {len(scenes)} scenes.\n")
    report(faults, result)
    sys.exit(failure(result))


if __name__ == "__main__":
    main()
