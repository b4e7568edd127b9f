"""An evaluation's output: a table, JSON, and an HTML page of SVG plots with nothing to fetch."""

import math
from dataclasses import asdict, dataclass
from importlib.metadata import version
from typing import Any

import jinja2
import numpy as np
from numpy.typing import NDArray

from common import text
from common.text import counted, duration
from fusion_server.domain.frames import SILENCE_S
from viewfuse.evaluation.measures import Evaluation, Result, Roc, TakeResult
from viewfuse.offline.scanning import causes_phrase, event_fields
from viewfuse.offline.training import summary_lines

ROC_SIZE = 300
WIDTH, HEIGHT = 900, 96

_TICK_STEPS_S = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 14400, 43200)


def roc_path(roc: Roc) -> str:
    points = np.column_stack([roc.false_rate, 1 - roc.true_rate]) * ROC_SIZE
    points = (2 * points).round() / 2
    return _path(points[np.append(True, np.diff(points, axis=0).any(axis=1))])


@dataclass(frozen=True, slots=True)
class ScoreAxes:
    """The axes of one take's scores. Above the threshold the scale is logarithmic."""

    duration_s: float
    top: float
    """The highest score in the report, so that all takes share one scale."""

    def x(self, time_s: float) -> float:
        return round(WIDTH * time_s / self.duration_s, 1)

    def y(self, score: float) -> float:
        return round(float(self._heights(np.array([score]))[0]), 1)

    @property
    def score_ticks(self) -> list[int]:
        return [0, 1, math.ceil(max(self.top, 2))]

    @property
    def time_ticks(self) -> list[tuple[float, str]]:
        fitting = (step for step in _TICK_STEPS_S if self.duration_s / step <= 10)
        step = next(fitting, 86400 * math.ceil(self.duration_s / 864000))
        return [(self.x(t), _tick_label(t)) for t in range(0, math.ceil(self.duration_s), step)]

    def path(self, times_s: NDArray[np.float64], scores: NDArray[np.float64]) -> str:
        """Each column of pixels keeps its highest score. The line breaks where there is none."""
        if not len(times_s):
            return ""
        columns = np.floor(WIDTH * times_s / self.duration_s)
        starts = np.flatnonzero(np.append(True, np.diff(columns) > 0))
        points = np.column_stack(
            [
                WIDTH * times_s[starts] / self.duration_s,
                self._heights(np.maximum.reduceat(scores, starts)),
            ]
        )
        breaks = np.flatnonzero(times_s[starts[1:]] - times_s[starts[1:] - 1] > SILENCE_S) + 1
        return "".join(map(_path, np.split(points, breaks)))

    def _heights(self, scores: NDArray[np.float64]) -> NDArray[np.float64]:
        above = np.log(np.maximum(scores, 1)) / math.log(self.score_ticks[-1])
        return HEIGHT * (1 - (np.clip(scores, 0, 1) + above) / 2)


def _path(points: NDArray[np.float64]) -> str:
    return "M" + " ".join(f"{x:.1f},{y:.1f}" for x, y in points)


def _tick_label(seconds: int) -> str:
    hours, minutes = divmod(seconds // 60, 60)
    return f"{hours}:{minutes:02}:{seconds % 60:02}" if hours else f"{minutes}:{seconds % 60:02}"


def report_html(evaluation: Evaluation) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("viewfuse.evaluation", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    results = named_results(evaluation)
    scans = (take.scan for _, result in results for take in result.takes)
    return environment.get_template("report.html").render(
        evaluation=evaluation,
        results=results,
        top=max(float(scan.scores.max(initial=0)) for scan in scans),
        training=summary_lines(evaluation.model),
        version=version("viewfuse"),
        causes_phrase=causes_phrase,
        settings=settings_sentence(evaluation),
        basis=basis_sentences(evaluation),
        headings=HEADINGS,
        table_row=table_row,
        text=text,
        roc_path=roc_path,
        ScoreAxes=ScoreAxes,
        size=ROC_SIZE,
        width=WIDTH,
        height=HEIGHT,
    )


JSON_VERSION = 1
HEADINGS = ("views", "AUC", "EER", "found", "false", "false/hour", "median delay")


def named_results(evaluation: Evaluation) -> list[tuple[str, Result]]:
    views = evaluation.fusion.views
    alone = [(f"{view} alone", result) for view, result in evaluation.alone.items()]
    return [("fusion" if len(views) > 1 else views[0], evaluation.fusion), *alone]


def table_row(name: str, result: Result) -> tuple[str, ...]:
    return (
        name,
        f"{result.auc:.4f}",
        f"{result.equal_error_rate:.3f}",
        f"{result.found} of {result.spans}",
        str(result.false_events),
        f"{result.false_events_per_hour:.1f}",
        "-" if result.median_delay_s is None else f"{result.median_delay_s:.2f} s",
    )


def settings_sentence(evaluation: Evaluation) -> str:
    changed = evaluation.settings.model_dump(exclude_defaults=True, exclude={"preset"})
    parts = [f"{evaluation.model.detector} detector", f"{evaluation.settings.preset} preset"]
    return ", ".join(parts + [f"{name} {value}" for name, value in changed.items()])


def basis_sentences(evaluation: Evaluation) -> list[str]:
    """How much footage the figures are based on."""
    summary, result = evaluation.model.summary, evaluation.fusion
    return [
        f"Trained on {duration(summary.seconds)} in {counted(summary.takes, 'take')}. Tested on "
        f"{result.normal_frames:,} normal and {result.abnormal_frames:,} abnormal frames in "
        f"{counted(len(result.takes), 'take')}.",
        f"The rate of false events rests on {result.normal_hours:.3g} hours "
        f"({duration(3600 * result.normal_hours)}) of normal footage.",
    ]


def summary_text(evaluation: Evaluation) -> str:
    rows = text.table([HEADINGS, *(table_row(*named) for named in named_results(evaluation))])
    basis = "\n".join(basis_sentences(evaluation))
    return f"{evaluation.dataset}: {settings_sentence(evaluation)}\n\n{rows}\n\n{basis}"


def json_fields(evaluation: Evaluation) -> dict[str, Any]:
    return {
        "version": JSON_VERSION,
        "viewfuse": version("viewfuse"),
        "dataset": evaluation.dataset,
        "detector": evaluation.model.detector,
        "settings": evaluation.settings.model_dump(mode="json"),
        "training": asdict(evaluation.model.summary),
        "fusion": _result_fields(evaluation.fusion),
        "alone": {view: _result_fields(result) for view, result in evaluation.alone.items()},
    }


def _result_fields(result: Result) -> dict[str, Any]:
    names = (
        *("views", "auc", "equal_error_rate", "normal_frames", "abnormal_frames", "spans", "found"),
        *("median_delay_s", "false_events", "false_events_per_hour", "normal_hours"),
    )
    takes = [_take_fields(take) for take in result.takes]
    return {name: getattr(result, name) for name in names} | {"takes": takes}


def _take_fields(take: TakeResult) -> dict[str, Any]:
    scan = take.scan
    return {
        "take": scan.take,
        "duration_s": scan.duration_s,
        "scored_frames": len(scan.frames),
        "damaged_frames": scan.damaged,
        "spans": [
            asdict(span) | {"found": delay_s is not None, "delay_s": delay_s}
            for span, delay_s in zip(take.spans, take.delays_s, strict=True)
        ],
        "events": [
            event_fields(scan.take, event, scan.clock_at) | {"false": false}
            for event, false in zip(scan.events, take.false, strict=True)
        ],
    }
