"""Sending last week's report on Monday morning, and noting each model that goes live for it."""

import contextlib
import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from datetime import date
from functools import partial

from common.errors import ViewfuseError
from common.settings import DetectorName
from common.text import duration
from fusion_server.control.requests import ModelRequests
from fusion_server.events.commands import EventService
from fusion_server.events.handler import EventHandler
from fusion_server.notify import notices
from fusion_server.store.weekly_report import (
    SceneReport,
    Week,
    WeeklyReport,
    note_models,
    site_zone,
)
from fusion_server.store.writer import PendingWrite

REPORT_CHECK_S = 5.0
SENT_AFTER_S = 8 * 3600
"""The report goes out this long after its week has ended, so that it wakes nobody."""
_SCENES_AT_ONCE = 10
_MOST_NAMED = 3


class WeeklyReporter:
    """The sender of the weekly notice. Call `check` regularly, and not on the scoring thread."""

    def __init__(self, handler: EventHandler, events: EventService, models: ModelRequests) -> None:
        self._handler = handler
        self._events = events
        self._models = models
        self._noted: dict[str, Mapping[DetectorName, int]] = {}

    def check(self, now_s: float | None = None) -> None:
        # A fault of the disk or of scoring is shown elsewhere, and the next check tries again.
        with contextlib.suppress(ViewfuseError):
            self._note_models()
        with contextlib.suppress(ViewfuseError):
            self._send_if_due(now_s or time.time())

    def _note_models(self) -> None:
        live = {scene.name: scene.model_versions for scene in self._handler.service.status().scenes}
        self._noted = {name: self._noted.get(name, {}) for name in live}
        changed = [name for name in live if live[name] != self._noted[name]]
        for name in changed[:_SCENES_AT_ONCE]:
            write = partial(note_models, scene=name, versions=self._models.versions(name))
            self._handler.writer.submit([PendingWrite("model changes", object(), write)])
            self._noted[name] = live[name]

    def _send_if_due(self, now_s: float) -> None:
        handler, scenes = self._handler, self._events.scenes()
        week = Week.at(now_s - SENT_AFTER_S, site_zone(scenes.values())).previous
        if self._was_sent(week):
            return
        # A start with an unreadable database has not loaded the flags.
        with handler.database.reading() as connection:
            handler.flags.load(connection)
        if self._was_sent(week):
            return

        def notice_for(names: tuple[str, ...] | None) -> notices.Notice | None:
            own = self._events.weekly_report(scenes, week, now_s, only=names)
            if not own.total.due_s:  # These scenes are newer than that week, or another server's.
                return None
            # The sentences on each model would make the notice of a large site too long to send.
            figures = asdict(replace(own, scenes=[replace(s, learned=()) for s in own.scenes]))
            page, sender = f"/report?week={own.monday}", handler.notifier.sender
            shown = [replace(s, name=sender.display_names.get(s.name, s.name)) for s in own.scenes]
            text = worded(replace(own, scenes=shown))
            return notices.of_report(sender, "report.weekly", "", text, page, report=figures)

        handler.send_weekly_report(notice_for, week.span_s[1])

    def _was_sent(self, week: Week) -> bool:
        flag = self._handler.flags.get("reported")
        # Within days, since a change of the time zone moves the week's end.
        return flag is not None and abs(flag.time_s - week.span_s[1]) < 3 * 86_400


def worded(report: WeeklyReport) -> str:
    """A title and a line on each subject, with no full stop at the end."""
    total, monday = report.total, date.fromisoformat(report.monday)
    coverage = f"Watched {_share(total.watched_s, total.due_s)} of the time"
    coverage += f", with every camera {_share(total.complete_s, total.due_s)}"
    lacking = [s for s in report.scenes if s.figures.watched_s < 0.99 * s.figures.due_s]
    lacking.sort(key=lambda scene: scene.figures.watched_s / scene.figures.due_s)
    shares = [f"{s.name} {_share(s.figures.watched_s, s.figures.due_s)}" for s in lacking]
    events = f"Events: {total.events}"
    if total.events:
        events += f", of which {total.real} real, {total.false} false, {total.drill} marked as a "
        events += f"drill and {total.unmarked} not marked"
    if total.missed:
        events += f". Real but under the threshold: {total.missed}"
    response = f"Never acknowledged: {total.unacknowledged}"
    if total.median_acknowledge_s is not None and total.longest_acknowledge_s is not None:
        response = (
            f"Time to acknowledge: {duration(total.median_acknowledge_s, 0)} typically, "
            f"{duration(total.longest_acknowledge_s, 0)} at most. {response}"
        )
    over = [s.name for s in report.scenes if s.figures.false > s.figures.budget]
    lines = [
        coverage + _named(". Least watched", shares if len(report.scenes) > 1 else []),
        *_silenced(report),
        events,
        response,
        f"False events: {total.false}, against a budget of {total.budget:g}"
        + _named(". Over budget", over),
        _learned(report.scenes),
    ]
    return f"Report of the week from {monday.day} {monday:%B %Y}\n" + ".\n".join(lines)


def _silenced(report: WeeklyReport) -> list[str]:
    """A line on the time in which an event would have alerted nobody, if there was any."""
    total = report.total
    spans_s = {"not armed": total.disarmed_s, "snoozed or muted": total.snoozed_s}
    if not (spans := [f"{duration(s, 0)} {why}" for why, s in spans_s.items() if s]):
        return []
    by_scene_s = {s.name: s.figures.disarmed_s + s.figures.snoozed_s for s in report.scenes}
    longest = sorted(filter(by_scene_s.get, by_scene_s), key=lambda name: -by_scene_s[name])
    where = _named(". Scenes", longest if len(report.scenes) > 1 else [])
    return [f"Alerts were off: {', '.join(spans)}{where}"]


def _learned(scenes: Sequence[SceneReport]) -> str:
    count = sum(scene.model_changes for scene in scenes)
    notes = [
        f"{scene.name}: {note.rstrip('.')}"
        for scene in scenes
        for note in dict.fromkeys(note for change in scene.learned for note in change.notes)
    ]
    return ".\n".join([f"New models in service: {count}", *notes[:_MOST_NAMED]])


def _named(title: str, names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED} more" if names[_MOST_NAMED:] else ""
    return f"{title}: {', '.join(names[:_MOST_NAMED])}{more}" if names else ""


def _share(part_s: float, whole_s: float) -> str:
    """Rounded down, so that 100% means all."""
    return f"{math.floor(1000 * part_s / whole_s) / 10:g}%"
