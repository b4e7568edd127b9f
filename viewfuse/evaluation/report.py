"""An evaluation's output: a table, JSON, and an HTML page with no script and nothing to fetch."""

from dataclasses import asdict
from importlib.metadata import version
from typing import Any

import jinja2

from common import text
from common.text import counted, duration
from viewfuse.evaluation import plots
from viewfuse.evaluation.measures import Result, TakeResult
from viewfuse.evaluation.run import Evaluation
from viewfuse.offline.scan_output import causes_phrase
from viewfuse.offline.scanning import event_fields
from viewfuse.offline.training import summary_lines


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
        plots=plots,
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
