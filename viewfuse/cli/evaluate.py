"""`viewfuse evaluate`."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from viewfuse.cli import footage_options as options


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
            "--json",
            metavar="JSON",
            help="Write the figures here; - is standard output.",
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

    method = options.method(detector, preset, budget, scorer, mu, nu, sigma, mask, site, scene)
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

    evaluation = evaluate_dataset(opened, method, progress, cache=cache)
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
