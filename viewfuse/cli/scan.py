"""`viewfuse scan`."""

import sys
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Annotated

import typer

from viewfuse.cli import footage_options as options


def scan(
    takes: options.Takes,
    model: Annotated[Path, typer.Option("--model", metavar="MODEL", help="From `viewfuse train`.")],
    scores: Annotated[
        Path | None,
        typer.Option(metavar="CSV", help="Write each frame's score here; - is standard output."),
    ] = None,
    events: Annotated[
        Path | None,
        typer.Option(metavar="JSONL", help="Write the events here, one JSON object a line."),
    ] = None,
    fps: options.Fps = None,
    views: options.Views = None,
    start: options.Start = None,
    join: options.Join = None,
) -> None:
    """Find the abnormal events in recorded footage. A score of 1.0 is the threshold.

    Examples:
      viewfuse scan --model plaza.model footage/test/*
      viewfuse scan --model door.model --scores s.csv --events e.jsonl friday.mp4
    """
    from fusion_server.models.model_file import load_model
    from viewfuse.offline.describing import TakeExtractor, runnable_part
    from viewfuse.offline.outputs import check_outputs, is_standard_output, text_output
    from viewfuse.offline.progress import Progress
    from viewfuse.offline.scan_output import ScanOutput
    from viewfuse.offline.scanning import check_views
    from viewfuse.offline.takes import note_unused_fps, open_takes

    progress = Progress(shown=True)
    loaded = runnable_part(load_model(model), progress)
    opened = open_takes(
        takes,
        fps=fps,
        views=options.view_names(views),
        start=start,
        join=join,
        join_takes=True,
        progress=progress,
    )
    note_unused_fps(opened, fps, progress)
    check_views(opened, list(loaded.recipes), str(model), progress)
    inputs = [model, *(path for take in opened for path in take.paths)]
    check_outputs({"--scores": scores, "--events": events}, inputs)

    def say(line: str) -> None:
        if is_standard_output(scores) or is_standard_output(events):
            print(line, file=sys.stderr)
        else:
            progress.say(line)

    dated = any(take.start_s is not None for take in opened)
    with ExitStack() as stack:
        files = [stack.enter_context(text_output(p)) if p else None for p in (scores, events)]
        output = ScanOutput(loaded, say, files[0], files[1], dated)
        spool = stack.enter_context(TakeExtractor(progress, reports_unscored=True))
        for described in stack.enter_context(closing(spool.describe(opened, loaded.recipes))):
            output.add(described)
    say(output.summary())
