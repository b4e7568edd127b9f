"""The options that `train`, `scan` and `evaluate` share."""

from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from common.errors import InputError
from common.registry import DEFAULT_DETECTORS, DETECTORS

if TYPE_CHECKING:
    from viewfuse.offline.options import TrainingOptions

_footage = partial(typer.Option, rich_help_panel="Footage")
_method = partial(typer.Option, rich_help_panel="Method")

Detector = StrEnum("Detector", {name: name for name in DETECTORS})  # type: ignore[misc]


class Preset(StrEnum):
    """The choices of `--preset`."""

    default = "default"
    paper = "paper"


class ScorerChoice(StrEnum):
    """The choices of `--scorer`."""

    svm = "svm"
    ocnm = "ocnm"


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
        + f". Repeat it for several in one model. Default: {', '.join(DEFAULT_DETECTORS)}.",
    ),
]
PresetOption = Annotated[Preset | None, _method(help="paper is the method as it was published.")]
Budget = Annotated[
    float | None,
    _method(
        "--false-events-per-day",
        metavar="N",
        help="How many false events a day the threshold should allow. Default: 1.",
    ),
]
ScorerOption = Annotated[
    ScorerChoice | None,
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


def training_options(
    detector: list[Detector] | None,
    preset: Preset | None,
    budget: float | None,
    scorer: ScorerChoice | None,
    mu: str | None,
    nu: float | None,
    sigma: float | None,
    mask: list[str] | None,
    site: Path | None,
    scene: str | None,
) -> "TrainingOptions":
    from viewfuse.offline.options import choose_options, parse_masks

    return choose_options(
        detector=[each.value for each in detector or ()],
        masks=parse_masks(mask or ()),
        site=site,
        scene=scene,
        preset=preset and preset.value,
        false_events_per_day=budget,
        scorer=scorer and scorer.value,
        mu=_weights(mu),
        nu=nu,
        sigma=sigma,
    )
