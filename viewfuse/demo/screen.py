"""The running demo on a terminal: the score, each camera's state, and the events."""

from collections import deque
from collections.abc import Sequence
from datetime import UTC, datetime

from rich.console import Console, ConsoleOptions, Group, RenderResult
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

from common.text import printable
from fusion_server.domain.status import CameraStatus, EventStatus, SceneStatus

_BLOCKS = " ▁▂▃▄▅▆▇█"
_CHART_ROWS = 4
_CHART_TOP = 2.0
_EVENTS_SHOWN = 3


def time_of_day(time_s: float) -> str:
    return f"{datetime.fromtimestamp(time_s, UTC).astimezone():%H:%M:%S}"


def describe_event(event: EventStatus) -> str:
    length = f"{event.end_s - event.start_s:.1f} s" if event.closed else "going on"
    return f"{length}, peak {event.peak:.1f}: {event.reason}"


class Screen:
    """Fits 80 by 24 with three cameras, the links above it included."""

    def __init__(self) -> None:
        self._scene: SceneStatus | None = None
        self._scores: deque[float | None] = deque(maxlen=400)

    def show(self, scene: SceneStatus | None) -> None:
        """Take the next sample. None says that the server does not answer."""
        self._scene = scene
        self._scores.append(scene.score if scene else None)

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        scene = self._scene
        if scene is None:
            yield Panel("The fusion server does not answer.", border_style="red")
            return
        colour = {"watching": "green", "blind": "red"}.get(scene.state, "yellow")
        title = Text(scene.state, f"bold {colour}")
        if scene.event_active:
            colour, title = "red", Text(" ABNORMAL EVENT ", "bold white on red")
        title.append(" · no score" if scene.score is None else f" · score {scene.score:.2f}")
        events = [
            Text(
                f"{time_of_day(event.raised_s)}  {describe_event(event)}",
                "" if event.closed else "bold red",
                no_wrap=True,
                overflow="ellipsis",
            )
            for event in scene.recent_events[: min(_EVENTS_SHOWN, scene.events)]
        ]
        parts = Group(
            self._chart(options.max_width - 4),
            _camera_table(scene.cameras),
            Text(f"events: {scene.events or 'none yet'}", "dim"),
            *events,
        )
        yield Panel(parts, title=title, subtitle="Ctrl-C stops", border_style=colour)

    def _chart(self, width: int) -> Text:
        axis = {_CHART_ROWS - 1: f"{_CHART_TOP:g}+", _CHART_ROWS // 2: "1 _", 0: "0 _"}
        columns = max(width - 4, 1)
        scores = list(self._scores)[-columns:]
        rows = []
        for row in reversed(range(_CHART_ROWS)):
            line = Text(no_wrap=True).append(f"{axis.get(row, ''):4}", "dim")
            for score in [None] * (columns - len(scores)) + scores:
                # A score of nothing still shows, unlike no score.
                height = 0 if score is None else max(1, round(score / _CHART_TOP * _CHART_ROWS * 8))
                if (eighths := min(height - 8 * row, 8)) > 0:
                    line.append(_BLOCKS[eighths], "red" if (score or 0) >= 1 else "green")
                else:
                    line.append("_" if row == _CHART_ROWS // 2 else " ", "dim")
            rows.append(line)
        return Text("\n").join(rows)


def _camera_table(cameras: Sequence[CameraStatus]) -> Table:
    table = Table(box=None, pad_edge=False, header_style="dim")
    for heading in ("camera", "state", "fps", "score", "playing"):
        table.add_column(heading, justify="right" if heading in ("fps", "score") else "left")
    for camera in cameras:
        table.add_row(
            camera.name,
            Text("up", "green") if camera.up else Text(camera.state.replace("_", " "), "red"),
            f"{camera.rate_hz:.1f}",
            "" if camera.score is None else f"{camera.score:.2f}",
            Text(printable(camera.playing), no_wrap=True),
        )
    return table
