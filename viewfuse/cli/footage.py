"""The commands for recorded footage: `train`, `scan` and `evaluate`."""

import json
import sys
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from common.errors import InputError
from viewfuse.cli import footage_options as options

if TYPE_CHECKING:
    from viewfuse.offline.progress import Progress
    from viewfuse.offline.takes import Take


def _open_takes(
    takes: list[str],
    fps: options.Fps,
    views: options.Views,
    start: options.Start,
    join: options.Join,
    progress: "Progress",
) -> "list[Take]":
    from viewfuse.offline.takes import note_unused_fps, open_takes

    names = options.view_names(views)
    opened = open_takes(
        takes, fps=fps, views=names, start=start, join=join, join_takes=True, progress=progress
    )
    note_unused_fps(opened, fps, progress)
    return opened


def train(
    takes: options.Takes,
    out: Annotated[Path, typer.Option(metavar="MODEL", help="The model file to write.")],
    fps: options.Fps = None,
    views: options.Views = None,
    start: options.Start = None,
    join: options.Join = None,
    mask: options.Mask = None,
    detector: options.DetectorOption = None,
    preset: options.PresetOption = None,
    budget: options.Budget = None,
    scorer: options.ScorerOption = None,
    mu: options.Mu = None,
    nu: options.Nu = None,
    sigma: options.Sigma = None,
    site: options.SiteFolder = None,
    scene: options.Scene = None,
) -> None:
    """Learn what is normal from recorded footage, and set the threshold.

    Examples:
      viewfuse train --out plaza.model footage/train/*
      viewfuse train --out door.model --mask '0,0 0.4,0.1' monday.mp4
      viewfuse train --out pets.model --preset paper Time_14-55@0-345
    """
    from fusion_server.models.model_file import save_model
    from viewfuse.offline.outputs import check_outputs, is_standard_output
    from viewfuse.offline.progress import Progress
    from viewfuse.offline.training import summary_lines, train_takes

    training = options.training_options(
        detector, preset, budget, scorer, mu, nu, sigma, mask, site, scene
    )
    if is_standard_output(out) or (out.exists() and not (out.is_file() or out.is_dir())):
        raise InputError(f"a model cannot be written to {out}. Give --out the name of a file.")
    progress = Progress(shown=True)
    opened = _open_takes(takes, fps, views, start, join, progress)
    check_outputs({"--out": out}, (path for take in opened for path in take.paths))
    model = train_takes(opened, training, progress)
    save_model(model, out.resolve())
    print(*summary_lines(model, opened), f"Wrote {out}.", sep="\n")


def scan(
    takes: options.Takes,
    model: Annotated[Path, typer.Option("--model", metavar="MODEL", help="A trained model.")],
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

    progress = Progress(shown=True)
    loaded = runnable_part(load_model(model), progress)
    opened = _open_takes(takes, fps, views, start, join, progress)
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
        extractor = stack.enter_context(TakeExtractor(progress, reports_unscored=True))
        for described in stack.enter_context(closing(extractor.describe(opened, loaded.recipes))):
            output.add(described)
    say(output.summary())


def evaluate(
    dataset: Annotated[
        Path,
        typer.Argument(
            metavar="DATASET",
            help="A folder with train/, test/ and labels.csv, or UCSD as published.",
        ),
    ],
    json_file: Annotated[
        Path | None,
        typer.Option(
            "--json", metavar="JSON", help="Write the figures here; - is standard output."
        ),
    ] = None,
    report: Annotated[
        Path | None,
        typer.Option(metavar="HTML", help="Write the report, with its plots, here."),
    ] = None,
    cache: options.Cache = True,
    fps: options.Fps = None,
    views: options.Views = None,
    join: options.Join = None,
    mask: options.Mask = None,
    detector: options.DetectorOption = None,
    preset: options.PresetOption = None,
    budget: options.Budget = None,
    scorer: options.ScorerOption = None,
    mu: options.Mu = None,
    nu: options.Nu = None,
    sigma: options.Sigma = None,
    site: options.SiteFolder = None,
    scene: options.Scene = None,
) -> None:
    """Train on a data set's train/, and measure against the labels of its test/.

    labels.csv has the columns take, first_frame and last_frame: a row for each abnormal span.
    With neither --json nor --report, both are written here, as NAME-evaluation.json and .html.

    Examples:
      viewfuse evaluate footage
      viewfuse evaluate --preset paper --report paper.html footage
      viewfuse evaluate --fps 10 UCSD_Anomaly_Dataset.v1p2/UCSDped2
    """
    from viewfuse.evaluation.dataset import open_dataset
    from viewfuse.evaluation.report import json_fields, report_html, summary_text
    from viewfuse.evaluation.run import evaluate_dataset
    from viewfuse.offline.outputs import check_outputs, is_standard_output, is_writable, text_output
    from viewfuse.offline.progress import Progress

    training = options.training_options(
        detector, preset, budget, scorer, mu, nu, sigma, mask, site, scene
    )
    progress = Progress(shown=True)
    opened = open_dataset(dataset, fps, options.view_names(views), progress, join)
    if not (json_file or report):
        if is_writable(Path()):
            json_file, report = (
                Path(f"{opened.name}-evaluation.{end}") for end in ("json", "html")
            )
        else:
            progress.note("this folder is read-only. To get files, give --json and --report.")
    inputs = [path for take in (*opened.train, *opened.test) for path in take.paths]
    check_outputs({"--json": json_file, "--report": report}, [opened.labels_path, *inputs])

    evaluation = evaluate_dataset(opened, training, progress, cache=cache)
    out = sys.stderr if is_standard_output(json_file) or is_standard_output(report) else sys.stdout
    print(summary_text(evaluation), file=out)
    if json_file:
        with text_output(json_file) as file:
            print(json.dumps(json_fields(evaluation), indent=2), file=file)
    if report:
        with text_output(report) as file:
            print(report_html(evaluation), file=file)
    if written := [
        str(path) for path in (json_file, report) if path and not is_standard_output(path)
    ]:
        print(f"Wrote {' and '.join(written)}.", file=out)
