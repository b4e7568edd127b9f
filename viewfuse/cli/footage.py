"""The commands for recorded footage, `review`, `train`, `scan` and `evaluate`."""

import inspect
import json
import sys
from collections.abc import Callable
from contextlib import ExitStack, closing
from enum import StrEnum
from functools import partial, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from common.errors import InputError
from common.registry import DETECTORS
from common.settings import Preset

if TYPE_CHECKING:
    from viewfuse.offline.progress import Progress
    from viewfuse.offline.takes import Take
    from viewfuse.offline.training import TrainingOptions


_footage = partial(typer.Option, rich_help_panel="Footage")
_method = partial(typer.Option, rich_help_panel="Method")

Detector = StrEnum("Detector", {name: name for name in DETECTORS})  # type: ignore[misc]


Takes = Annotated[
    list[str],
    typer.Argument(
        metavar="TAKE",
        show_default=False,
        help="A video file, a frame folder, a file of tracks, a folder with one of these for "
        "each view, or a recorder's folder. PATH@FIRST-LAST cuts it to those frames, counted from "
        "0, and PATH@1:00-2:00 to that time.",
    ),
]
Fps = Annotated[
    float | None,
    _footage(metavar="F", help="Frames a second of tracks and of frame folders (default: 7)."),
]
Views = Annotated[
    list[str] | None,
    _footage(
        metavar="NAMES",
        help="Use only these views: north,east. A number picks the view whose name ends in it.",
    ),
]
Start = Annotated[
    list[str] | None,
    _footage(
        metavar="TIME",
        help="The scene's local time when the recording began: 2026-03-02T14:00:00. Give one for "
        "each take. Default: from the file's name or timestamps.",
    ),
]
Join = Annotated[
    bool | None,
    _footage(
        help="Read files as one camera's consecutive parts, or as separate views or takes. "
        "Default: decided from their names, times and pictures.",
        show_default=False,
    ),
]
Mask = Annotated[
    list[str] | None,
    _footage(
        metavar="CORNERS",
        help="Ignore a polygon, given in fractions of the picture: 'north=0,0 1,0 1,0.2'. Two "
        "corners make a rectangle; with no name it applies to every view. May be repeated.",
    ),
]
Cache = Annotated[bool, _footage(help="Cache the measured motion, so that the next run is quick.")]
SiteFolder = Annotated[
    Path | None, _method("--site", metavar="SITE", help="Use this site's masks and settings.")
]
Scene = Annotated[str | None, _method(metavar="NAME", help="The site's scene, if it has several.")]
DetectorOption = Annotated[
    list[Detector] | None,
    _method(
        help="; ".join(f"{name} sees {entry.sees}" for name, entry in DETECTORS.items())
        + ". May be repeated. Default: all that suit the footage, or those of --site.",
    ),
]
PresetOption = Annotated[
    Preset | None,
    _method(help="paper is the published method, by default of the crowd detector alone."),
]
Budget = Annotated[
    float | None,
    _method(
        "--false-events-per-day",
        metavar="N",
        help="How many false events a day all detectors together may raise. Default: 1.",
    ),
]
ScorerOption = Annotated[
    Literal["svm", "ocnm"] | None,
    _method(help="The one-class SVM (default) or the one-class neighbour machine."),
]
Mu = Annotated[
    str | None,
    _method(
        metavar="WEIGHTS",
        help="μ, each view's weight in the order of their names: 0.5,0.2,0.3. Default: "
        "automatic, or equal with the paper preset.",
    ),
]
Nu = Annotated[
    float | None,
    _method(metavar="SHARE", help="ν, the share of training frames allowed outside the SVM."),
]
Sigma = Annotated[
    float | None,
    _method(
        metavar="WIDTH",
        help="σ, the kernels' width. Default: 0.5, or the median distance with the paper preset.",
    ),
]


def view_names(given: list[str] | None) -> list[str] | None:
    names = [name.strip() for text in given or () for name in text.split(",")]
    return [name for name in names if name] or None


def _weights(text: str | None) -> tuple[float, ...] | None:
    if text is None:
        return None
    try:
        return tuple(float(weight) for weight in text.strip("()[] ").replace(",", " ").split())
    except ValueError:
        raise InputError(f'--mu "{text}" is no list of weights. Write it as 0.5,0.2,0.3.') from None


def _training_options(
    mask: Mask = None,
    detector: DetectorOption = None,
    preset: PresetOption = None,
    budget: Budget = None,
    scorer: ScorerOption = None,
    mu: Mu = None,
    nu: Nu = None,
    sigma: Sigma = None,
    site: SiteFolder = None,
    scene: Scene = None,
) -> "TrainingOptions":
    from viewfuse.offline.training import choose_options, parse_masks

    return choose_options(
        detector=[each.value for each in detector or ()],
        masks=parse_masks(mask or ()),
        preset=preset,
        false_events_per_day=budget,
        scorer=scorer,
        mu=_weights(mu),
        nu=nu,
        sigma=sigma,
        site=site,
        scene=scene,
    )


def with_training_options(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command the options of training, which it receives together as `training`."""
    shared = inspect.signature(_training_options).parameters
    own = [p for p in inspect.signature(command).parameters.values() if p.name != "training"]
    parameters = [*own, *shared.values()]

    @wraps(command)
    def run(**given: Any) -> None:
        training = _training_options(**{name: given.pop(name) for name in shared})
        command(**given, training=training)

    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    return run


def _open_takes(
    takes: list[str],
    fps: Fps,
    views: Views,
    start: Start,
    join: Join,
    progress: "Progress",
) -> "list[Take]":
    from viewfuse.offline.takes import note_unused_fps, open_takes

    names = view_names(views)
    opened = open_takes(
        takes, fps=fps, views=names, start=start, join=join, join_takes=True, progress=progress
    )
    note_unused_fps(opened, fps, progress)
    return opened


def review(
    takes: Takes,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write the page in.")],
    top: Annotated[int, typer.Option(metavar="N", help="How many moments to show.")] = 10,
    model: Annotated[
        Path | None,
        _method("--model", metavar="MODEL", help="Score by this model, and learn nothing."),
    ] = None,
    fps: Fps = None,
    views: Views = None,
    start: Start = None,
    join: Join = None,
    mask: Mask = None,
    cache: Cache = True,
    detector: DetectorOption = None,
    site: SiteFolder = None,
    scene: Scene = None,
) -> None:
    """Show the most unusual moments of a recording, with clips. It needs no model or labels.

    Examples:
      viewfuse review --out friday friday.mp4
      viewfuse review --out night --top 20 /media/frigate/recordings/2026-03-02
      viewfuse review --out friday --model door.model friday.mp4
    """
    from fusion_server.models.model_file import load_model
    from viewfuse.offline.progress import Progress
    from viewfuse.reviewing.page import check_folder, write_folder
    from viewfuse.reviewing.result import review_takes

    if model and (mask or detector or site or scene):
        raise InputError(
            "a model has its own masks and detectors.\n"
            "Leave out --model, or else --mask, --detector, --site and --scene."
        )
    basis = (
        load_model(model) if model else _training_options(mask, detector, site=site, scene=scene)
    )
    progress = Progress(shown=True)
    opened = _open_takes(takes, fps, views, start, join, progress)
    check_folder(out, opened)
    found = review_takes(opened, basis, top, progress, cache)
    page = write_folder(found, out, progress)
    print(*found.lines(), f"Open {page.resolve().as_uri()}", sep="\n")


@with_training_options
def train(
    takes: Takes,
    out: Annotated[Path, typer.Option(metavar="MODEL", help="The model file to write.")],
    fps: Fps = None,
    views: Views = None,
    start: Start = None,
    join: Join = None,
    *,
    training: "TrainingOptions",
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

    if is_standard_output(out) or (out.exists() and not (out.is_file() or out.is_dir())):
        raise InputError(f"a model cannot be written to {out}. Give --out the name of a file.")
    progress = Progress(shown=True)
    opened = _open_takes(takes, fps, views, start, join, progress)
    check_outputs({"--out": out}, (path for take in opened for path in take.paths))
    model = train_takes(opened, training, progress)
    save_model(model, out.resolve())
    print(*summary_lines(model, opened), f"Wrote {out}.", sep="\n")


def scan(
    takes: Takes,
    model: Annotated[Path, typer.Option("--model", metavar="MODEL", help="A trained model.")],
    scores: Annotated[
        Path | None,
        typer.Option(metavar="CSV", help="Write each frame's score here; - is standard output."),
    ] = None,
    events: Annotated[
        Path | None,
        typer.Option(metavar="JSONL", help="Write the events here, one JSON object a line."),
    ] = None,
    fps: Fps = None,
    views: Views = None,
    start: Start = None,
    join: Join = None,
    closed: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PERIOD",
            help="When any person or vehicle is an event: 'mon-fri 19:00-06:00'. May be repeated.",
        ),
    ] = None,
    sensitivity: Annotated[
        int | None,
        typer.Option(metavar="LEVEL", help="From -5 to 5; higher raises more. Default: 0."),
    ] = None,
    site: Annotated[
        Path | None,
        typer.Option(
            "--site", metavar="SITE", help="Use this site's closed hours and sensitivity."
        ),
    ] = None,
    scene: Annotated[
        str | None, typer.Option(metavar="NAME", help="The site's scene, if it has several.")
    ] = None,
) -> None:
    """Find the abnormal events in recorded footage. A score of 1.0 is the threshold.

    Examples:
      viewfuse scan --model plaza.model footage/test/*
      viewfuse scan --model door.model --scores s.csv --events e.jsonl friday.mp4
    """
    from fusion_server.models.model_file import load_model
    from viewfuse.offline.describing import TakeExtractor, runnable_part
    from viewfuse.offline.hours import with_hours
    from viewfuse.offline.outputs import check_outputs, is_standard_output, text_output
    from viewfuse.offline.progress import Progress
    from viewfuse.offline.scanning import ScanOutput, check_views

    progress = Progress(shown=True)
    loaded = runnable_part(load_model(model), progress)
    opened = _open_takes(takes, fps, views, start, join, progress)
    check_views(opened, list(loaded.recipes), str(model), progress)
    loaded = with_hours(loaded, opened, progress, closed, sensitivity, site, scene)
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


@with_training_options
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
    cache: Cache = True,
    fps: Fps = None,
    views: Views = None,
    join: Join = None,
    *,
    training: "TrainingOptions",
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
    from viewfuse.evaluation.measures import evaluate_dataset
    from viewfuse.evaluation.report import json_fields, report_html, summary_text
    from viewfuse.offline.outputs import check_outputs, is_standard_output, is_writable, text_output
    from viewfuse.offline.progress import Progress

    progress = Progress(shown=True)
    opened = open_dataset(dataset, fps, view_names(views), progress, join)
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
