"""Grouping a scene's unmarked events, so that one answer says whether a whole group is normal."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from fusion_server.domain.events import RIGHTLY_RAISED, reason_of
from fusion_server.domain.likeness import Place, overlap, places_of
from fusion_server.domain.reports import ModelVersion
from fusion_server.store.records import StoredEvent

QuestionKind = Literal["withheld", "recurring", "silenced"]

_OCCASIONS = 3
_LONG_S = 600.0
_WEAKER = 1.6
_SAME_PLACES = 0.25
_MARGINAL = 1.3
"""The tail of ordinary movement touches the threshold now here, now there."""


@dataclass(frozen=True, slots=True)
class EventGroup:
    """Unmarked events that are alike, the strongest first."""

    kind: QuestionKind
    events: list[StoredEvent]
    version: int | None = None


def groups_to_ask(
    events: Sequence[StoredEvent], versions: Sequence[ModelVersion]
) -> list[EventGroup]:
    """The most pressing first. `versions` come the newest first. No event is in two groups."""
    # A brief event that is still open may yet prove to be something else.
    unasked = {_key(e.start_s): e for e in events if not e.mark and (e.closed or _is_long(e))}
    groups: list[EventGroup] = []

    def ask(kind: QuestionKind, version: ModelVersion, starts_s: Iterable[float]) -> None:
        found = [unasked.pop(key) for key in map(_key, starts_s) if key in unasked]
        groups.extend(EventGroup(kind, alike, version.version) for alike in _alike(found))

    newest = {version.detector: version for version in reversed(versions)}
    for version in newest.values():
        if version.state == "candidate":
            ask("withheld", version, version.missed_s)
    for version in versions:
        if version.state in ("live", "retired"):
            ask("silenced", version, (*version.missed_s, *version.silenced_s))
    # What people have called real or a drill several times is settled, however often it returns.
    settled = [event for event in events if event.verdict in RIGHTLY_RAISED]
    for alike in _alike([*unasked.values(), *settled]):
        unmarked = [event for event in alike if not event.mark]
        if any(map(_is_long, unmarked)) or len(alike) - len(unmarked) < _OCCASIONS <= len(unmarked):
            groups.append(EventGroup("recurring", unmarked))
    order = "withheld", "recurring", "silenced"
    return sorted(groups, key=lambda group: (order.index(group.kind), -len(group.events)))


def _is_long(event: StoredEvent) -> bool:
    return event.end_s - event.start_s >= _LONG_S


def _key(start_s: float) -> int:
    return round(start_s * 1000)


def _alike(events: Iterable[StoredEvent]) -> list[list[StoredEvent]]:
    """Each event is compared with a group's strongest, so a stampede never hides among joggers."""
    groups: list[tuple[frozenset[Place], list[StoredEvent]]] = []
    for event in sorted(events, key=lambda event: -event.peak):
        places = places_of(event.causes)
        for first_places, group in groups:
            first = group[0]
            if (
                reason_of(first.causes) == reason_of(event.causes)
                and first.peak <= _WEAKER * event.peak
                and (first.peak < _MARGINAL or overlap(places, first_places) >= _SAME_PLACES)
            ):
                group.append(event)
                break
        else:
            groups.append((places, [event]))
    return [group for _, group in groups]
