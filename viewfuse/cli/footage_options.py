"""The options that `train`, `scan` and `evaluate` share."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from common.errors import InputError
from common.registry import DEFAULT_DETECTORS, DETECTORS

if TYPE_CHECKING:
    from viewfuse.offline.options import TrainingOptions

_FOOTAGE = "Footage"
_METHOD = "Method"


Detector = StrEnum("Detector", {name: name for name in DETECTORS})  # type: ignore[misc]


class Preset(StrEnum):
    default = "default"
    paper = "paper"


class Scorer(StrEnum):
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
    typer.Option(
        metavar="F",
        help="The rate of frame folders (7 unless told) and of tracks. Videos keep their own.",
        rich_help_panel=_FOOTAGE,
    ),
]
Views = Annotated[
    list[str] | None,
    typer.Option(
        "--views",
        metavar="NAMES",
        help="Use only these views: north,east. A number picks the view whose name ends in it.",
        rich_help_panel=_FOOTAGE,
    ),
]
Start = Annotated[
    list[str] | None,
    typer.Option(
        "--start",
        metavar="TIME",
        help="The scene's local time when the recording began: 2026-03-02T14:00:00. Give one for "
        "each take. Unless told, it comes from the name or the recorder's stamps.",
        rich_help_panel=_FOOTAGE,
    ),
]
Join = Annotated[
    bool | None,
    typer.Option(
        "--join/--no-join",
        help="Whether files follow each other, or are separate views or takes. Unless "
        "told, names, times and pictures decide.",
        show_default=False,
        rich_help_panel=_FOOTAGE,
    ),
]
Mask = Annotated[
    list[str] | None,
    typer.Option(
        "--mask",
        metavar="CORNERS",
        help="Ignore a polygon, given in fractions of the picture: 'north=0,0 1,0 1,0.2'. Two "
        "corners make a rectangle; with no name it applies to every view. May be repeated.",
        rich_help_panel=_FOOTAGE,
    ),
]
Cache = Annotated[
    bool,
    typer.Option(
        help="Keep descriptors in your cache folder, so that the next run is quick.",
        rich_help_panel=_FOOTAGE,
    ),
]
SiteFolder = Annotated[
    Path | None,
    typer.Option(
        "--site",
        metavar="SITE",
        help="Take masks, recipe and training settings from this site's config.",
        rich_help_panel=_METHOD,
    ),
]
Scene = Annotated[
    str | None,
    typer.Option(
        "--scene",
        metavar="NAME",
        help="The site's scene, if it has several.",
        rich_help_panel=_METHOD,
    ),
]
DetectorOption = Annotated[
    list[Detector] | None,
    typer.Option(
        help="; ".join(f"{name} sees {entry.sees}" for name, entry in DETECTORS.items())
        + f". Repeat it for several in one model. Default: {', '.join(DEFAULT_DETECTORS)}.",
        rich_help_panel=_METHOD,
    ),
]
PresetOption = Annotated[
    Preset | None, typer.Option(help="paper is the published method.", rich_help_panel=_METHOD)
]
Budget = Annotated[
    float | None,
    typer.Option(
        "--false-events-per-day",
        metavar="N",
        help="The false-alarm budget, which sets the threshold. 1 unless told.",
        rich_help_panel=_METHOD,
    ),
]
ScorerOption = Annotated[
    Scorer | None,
    typer.Option(
        help="The one-class SVM (unless told) or the one-class neighbour machine.",
        rich_help_panel=_METHOD,
    ),
]
Mu = Annotated[
    str | None,
    typer.Option(
        metavar="WEIGHTS",
        help="μ, each view's weight in the order of their names: 0.5,0.2,0.3. Automatic unless "
        "told; equal in the paper preset.",
        rich_help_panel=_METHOD,
    ),
]
Nu = Annotated[
    float | None,
    typer.Option(
        metavar="SHARE",
        help="ν, the share of training frames that may lie outside the SVM's boundary.",
        rich_help_panel=_METHOD,
    ),
]
Sigma = Annotated[
    float | None,
    typer.Option(
        metavar="WIDTH",
        help="σ, the kernels' width: 0.5, or with the paper preset the median distance.",
        rich_help_panel=_METHOD,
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


def method(
    detector: list[Detector] | None,
    preset: Preset | None,
    budget: float | None,
    scorer: Scorer | None,
    mu: str | None,
    nu: float | None,
    sigma: float | None,
    mask: list[str] | None,
    site: Path | None,
    scene: str | None,
) -> "TrainingOptions":
    from viewfuse.offline.options import choose_method, parse_masks

    return choose_method(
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
