"""Running a prepared demo, and showing its status as a live panel or as lines in a pipe or log."""

import shlex
import threading
import time
from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack
from datetime import UTC, datetime

from rich.console import Console, ConsoleOptions, Group, RenderResult
from rich.live import Live
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

from common.config.site import ServerConfig, endpoint
from common.errors import InputError, ViewfuseError
from common.text import printable
from fusion_server.console.access.logins import login_link
from fusion_server.control.web import listen
from fusion_server.domain.status import CameraStatus, EventStatus, SceneStatus
from viewfuse.demo.prepare import SCENE, DemoFolder, rewind
from viewfuse.site.status import fetch_status
from viewfuse.site.supervisor import StartFailedError, Supervisor

_BLOCKS = " ▁▂▃▄▅▆▇█"
_CHART_ROWS = 4
_CHART_TOP = 2.0
_EVENTS_SHOWN = 3


def time_of_day(time_s: float) -> str:
    return f"{datetime.fromtimestamp(time_s, UTC).astimezone():%H:%M:%S}"


def describe_event(event: EventStatus) -> str:
    length = f"{event.end_s - event.start_s:.1f} s" if event.closed else "ongoing"
    return f"{length}, peak {event.peak:.1f}: {event.reason}"


class TerminalDisplay:
    """The demo's live panel. It fits 80 by 24 with three cameras and the links above it."""

    def __init__(self) -> None:
        self._scene: SceneStatus | None = None
        self._scores: deque[float | None] = deque(maxlen=400)

    def show(self, scene: SceneStatus | None) -> None:
        """Take the next sample. None means that the server does not answer."""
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


_SCORE_EVERY_S = 5.0


class LogDisplay:
    """The demo's plain output: a line for each change, and the score every few seconds."""

    def __init__(self) -> None:
        self._printed: dict[object, str] = {}
        self._score_due_s = 0.0

    def show(self, scene: SceneStatus | None) -> None:
        now_s = time.time()
        if scene is None:
            self._print_change("scene", now_s, "the fusion server does not answer")
            return
        for camera in scene.cameras:
            state = "up" if camera.up else f"down: {camera.state.replace('_', ' ')}"
            playing = f", playing {printable(camera.playing)}" if camera.playing else ""
            self._print_change(camera.name, now_s, f"{camera.name} is {state}{playing}")
        self._print_change("scene", now_s, f"the scene is {scene.state}")
        # Only the latest two can have changed, so only they need remembering.
        for age, event in reversed(list(enumerate(scene.recent_events[: min(scene.events, 2)]))):
            number = scene.events - age
            raised = f"EVENT {number} raised"
            self._print_change(("raised", number % 2), event.raised_s, raised, f": {event.reason}")
            if event.closed:
                ended = f"event {number} ended after {describe_event(event)}"
                self._print_change(("ended", number % 2), now_s, ended)
        if scene.score is not None and now_s >= self._score_due_s:
            self._score_due_s = now_s + _SCORE_EVERY_S
            print(f"{time_of_day(now_s)} score {scene.score:.2f}", flush=True)

    def _print_change(self, topic: object, time_s: float, text: str, detail: str = "") -> None:
        if self._printed.get(topic) != text:
            self._printed[topic] = text
            print(f"{time_of_day(time_s)} {text}{detail}", flush=True)


_SAMPLE_S = 0.5
_LINK_VALID_S = 12 * 3600


def check_ports(server: ServerConfig) -> None:
    """Refuse a port that is in use, before time is spent on training."""
    ports = {"link": server.link_port, "metrics": server.metrics_port}
    with ExitStack() as stack:
        for purpose, port in (ports | {"console": server.console_port}).items():
            try:
                stack.enter_context(listen(purpose, server.address, port))
            except ViewfuseError:
                raise InputError(
                    f"Port {port} is in use, or not allowed. Stop what holds it, or choose another "
                    f"with --{purpose}-port."
                ) from None


def run(folder: DemoFolder, server: ServerConfig, stop: threading.Event) -> None:
    with ExitStack() as stack:
        log = stack.enter_context(folder.log.open("wb"))
        supervisor = stack.enter_context(Supervisor(folder.site, [(SCENE, folder.model)], log))
        try:
            supervisor.start(stop)
        except StartFailedError as failure:
            said = folder.log.read_text(errors="replace").strip()
            raise ViewfuseError(f"{failure} Its log:\n{said}") from None
        rewind(folder)
        supervisor.poll()
        link = login_link(folder.site, valid_s=_LINK_VALID_S)
        print(f"Console (this link logs in once): {link}")
        print(f"Another link: viewfuse login-link {shlex.quote(str(folder.site.folder))}")
        print(f"Metrics: http://{endpoint(server.address, server.metrics_port)}/metrics")
        print(f"Log: {folder.log}", flush=True)

        console = Console()
        view = TerminalDisplay() if console.is_interactive else LogDisplay()
        live = None
        if isinstance(view, TerminalDisplay):
            live = stack.enter_context(Live(view, console=console, auto_refresh=False))
        while not stop.is_set():
            supervisor.poll()
            status = fetch_status(server, local=True)
            view.show(status.scenes[0] if status and status.scenes else None)
            if live:
                live.refresh()
            stop.wait(_SAMPLE_S)
