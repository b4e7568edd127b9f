"""Results as HTML: a plot of scores over time, which fits any width, and a table."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from html import escape

import numpy as np
from numpy.typing import NDArray

from common.text import clock
from fusion_server.domain.events import THRESHOLD
from fusion_server.domain.frames import SILENCE_S
from viewfuse.offline.unscored import UnscoredStretch

_COLUMNS = 1000
_LANES, _LANE_PX, _LANE_GAP = 3, 25, 0.075
"""Marks are numbered in rows above the plot, this share of its width apart, as a phone needs."""
_PLOT_PX, _AXIS_PX, _GUTTER_PX = 130, 24, 30
_MOST_TICKS = 4
_TICK_STEPS_S = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10_800, 21_600)
_DAY_S = 86_400
_CALM, _EVENT, _MILD, _UNSCORED = "#2f9e8f", "#c8202d", "#66727e", "#d99a1b"


@dataclass(frozen=True, slots=True)
class PlotMark:
    """A numbered peak."""

    label: str
    time_s: float
    score: float
    link: str | None = None


@dataclass(frozen=True, slots=True)
class PlotTrace:
    """One take's part of a plot."""

    name: str
    duration_s: float
    clock_at: Callable[[float], datetime | None]
    times_s: NDArray[np.float64]
    scores: NDArray[np.float64]
    unscored: Sequence[UnscoredStretch]
    marks: Sequence[PlotMark]


def score_plot(traces: Sequence[PlotTrace]) -> str:
    """The takes end to end, on a scale that is nearly linear up to the threshold."""
    edges_s = np.cumsum([0, *(trace.duration_s for trace in traces)])
    total_s = float(edges_s[-1])
    placed = list(zip(traces, edges_s.tolist(), strict=False))
    top_score = max(1.25 * THRESHOLD, *(1.1 * trace.scores.max(initial=0) for trace in traces))
    marks = _in_lanes([((at_s + m.time_s) / total_s, m) for t, at_s in placed for m in t.marks])
    top = 8 + _LANE_PX * max((lane + 1 for _, _, lane in marks), default=0)
    bottom = top + _PLOT_PX

    def y(score: float) -> float:
        return round(bottom - _PLOT_PX * math.log1p(max(score, 0)) / math.log1p(top_score), 1)

    def x(time_s: float) -> str:
        return f"{100 * time_s / total_s:.2f}%"

    height = bottom + _AXIS_PX
    curve = "".join(_outline(trace, at_s, total_s, y) for trace, at_s in placed)
    parts = [
        f'<pattern id="unscored" width="6" height="6" patternUnits="userSpaceOnUse" '
        f'patternTransform="rotate(45)"><path d="M1 0v6" stroke="{_UNSCORED}" stroke-width="2"/>'
        "</pattern>",
        *(
            f'<rect x="{x(at_s + each.start_s)}" y="{top}" height="{_PLOT_PX}" opacity=".6" '
            f'width="{x(max(each.end_s - each.start_s, total_s / _COLUMNS))}" '
            'fill="url(#unscored)"/>'
            for trace, at_s in placed
            for each in trace.unscored
        ),
        f'<svg viewBox="0 0 {_COLUMNS} {height}" height="{height}" preserveAspectRatio="none">'
        f'<path d="{curve}" fill="{_CALM}" fill-opacity=".35" stroke="{_CALM}" '
        'stroke-linejoin="round" vector-effect="non-scaling-stroke"/></svg>',
    ]
    for score in (0, THRESHOLD, *_round_scores(top_score)):
        style = f'stroke="{_EVENT}" stroke-dasharray="5 4"' if score == THRESHOLD else _FAINT
        parts.append(f'<line x2="100%" y1="{y(score)}" y2="{y(score)}" {style}/>')
        parts.append(f'<text x="-6" y="{y(score) + 4}" text-anchor="end">{score:g}</text>')
    for time_s, label in _time_ticks(traces[0]) if len(traces) == 1 else _take_ticks(placed):
        anchor = "middle" if len(traces) == 1 and time_s < 0.94 * total_s else "start"
        anchor = "end" if time_s >= 0.94 * total_s else anchor
        parts.append(
            f'<line x1="{x(time_s)}" x2="{x(time_s)}" y1="{top}" y2="{bottom + 4}" {_FAINT}/>'
        )
        parts.append(
            f'<text x="{x(time_s)}" y="{bottom + 18}" text-anchor="{anchor}">{escape(label)}</text>'
        )
    stems, badges = [], []
    for share, mark, lane in marks:
        at, colour = x(share * total_s), _EVENT if mark.score >= THRESHOLD else _MILD
        badge = f'<circle cx="{at}" cy="{y(mark.score)}" r="3" fill="{colour}"/>'
        if lane >= 0:
            middle = top - 17 - _LANE_PX * lane
            stems.append(
                f'<line x1="{at}" x2="{at}" y1="{middle}" y2="{y(mark.score)}" stroke="{colour}"/>'
            )
            badge += (
                f'<circle cx="{at}" cy="{middle}" r="11.5" fill="{colour}"/><text x="{at}" '
                f'y="{middle + 4}" text-anchor="middle" fill="#fff" font-weight="700">'
                f"{escape(mark.label)}</text>"
            )
        badges.append(f'<a href="{escape(mark.link)}">{badge}</a>' if mark.link else badge)
    return (
        f'<div style="padding: 0 10px 0 {_GUTTER_PX}px"><svg width="100%" height="{height}" '
        'aria-label="The score over time" font-size="12" fill="currentColor" '
        f'style="display: block; overflow: visible; height: {height}px">'
        f"{''.join([*parts, *stems, *badges])}</svg></div>"
    )


_FAINT = 'stroke="currentColor" stroke-opacity=".15"'


def _outline(trace: PlotTrace, at_s: float, total_s: float, y: Callable[[float], float]) -> str:
    """The path of the area under the scores. Each column keeps its highest, so no peak is lost."""
    if not len(trace.times_s):
        return ""
    columns = ((at_s + trace.times_s) / total_s * _COLUMNS).astype(int)
    starts = np.flatnonzero(np.diff(columns, prepend=-1))
    points = np.column_stack([columns[starts] + 0.5, np.maximum.reduceat(trace.scores, starts)])
    gaps = np.diff(points[:, 0]) > 1 + SILENCE_S / total_s * _COLUMNS
    return "".join(
        f"M{run[0, 0]} {y(0)}{''.join(f'L{x} {y(score)}' for x, score in run.tolist())}V{y(0)}"
        for run in np.split(points, np.flatnonzero(gaps) + 1)
    )


def _in_lanes(marks: Iterable[tuple[float, PlotMark]]) -> list[tuple[float, PlotMark, int]]:
    """Each mark with its lane. The highest choose first, and one that finds no room gets -1."""
    lanes: list[list[float]] = [[] for _ in range(_LANES)]
    placed = []
    for share, mark in sorted(marks, key=lambda pair: -pair[1].score):
        roomy = (n for n, lane in enumerate(lanes) if all(abs(share - s) > _LANE_GAP for s in lane))
        if (lane := next(roomy, -1)) >= 0:
            lanes[lane].append(share)
        placed.append((share, mark, lane))
    return placed


def _round_scores(top_score: float) -> list[float]:
    """One or two round scores above the threshold, for the axis."""
    rising = [d * 10.0**power for power in range(math.ceil(math.log10(top_score))) for d in (1, 3)]
    return [score for score in rising if THRESHOLD < score <= top_score][-2:]


def _time_ticks(trace: PlotTrace) -> Iterator[tuple[float, str]]:
    """Round clock times if the take is dated, and else round times from its start."""
    steps_s = itertools.chain(_TICK_STEPS_S, (_DAY_S * 2**n // 2 for n in itertools.count()))
    step_s = next(step for step in steps_s if trace.duration_s / step <= _MOST_TICKS)
    first_s = 0.0
    if start := trace.clock_at(0):
        midnight = start.replace(hour=0, minute=0, second=0, microsecond=0)
        first_s = -(start - midnight).total_seconds() % min(step_s, _DAY_S)
    layout = "%H:%M:%S" if step_s < 60 else "%H:%M" if step_s < _DAY_S / 2 else "%a %H:%M"
    for time_s in np.arange(first_s, trace.duration_s + 1e-6, step_s).tolist():
        # A millisecond on, so that rounding cannot show the second before.
        at = trace.clock_at(time_s + 0.001)
        yield (
            time_s,
            at.strftime("%d %b" if step_s >= _DAY_S else layout) if at else clock(time_s)[:-2],
        )


def _take_ticks(placed: Sequence[tuple[PlotTrace, float]]) -> Iterator[tuple[float, str]]:
    """Each take's start, with its name where a phone has room for it."""
    total_s = sum(trace.duration_s for trace, _ in placed)
    free_s = 0.0
    for trace, at_s in placed:
        needed_s = 0.026 * (len(trace.name) + 1) * total_s
        fits = free_s <= at_s <= total_s - needed_s
        free_s = at_s + needed_s if fits else free_s
        yield at_s, trace.name if fits else ""


def html_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(tag: str, cells: Sequence[str]) -> str:
        opening = f'<{tag} style="text-align: left; padding-right: 1em">'
        return f"<tr>{''.join(f'{opening}{escape(cell)}</{tag}>' for cell in cells)}</tr>"

    body = "".join(line("td", row) for row in rows)
    return (
        f"<table><thead>{line('th', header)}</thead><tbody>{body}</tbody></table>" if body else ""
    )


def notebook_html(title: str, plot: str, table: str, notes: Iterable[str] = ()) -> str:
    lines = "".join(f"<p>{escape(note)}</p>" for note in notes)
    return f"<div><p><strong>{escape(title)}</strong></p>{plot}{table}{lines}</div>"
