"""Ranking events and moments together: by how unusual they are, or how like a given one."""

import heapq
import math
import sqlite3
from dataclasses import replace

from fusion_server.domain.frames import Cause
from fusion_server.store import event_table, moments
from fusion_server.store.records import EventFilter, StoredEvent

_CANDIDATES = 300
_DAY_S = 86_400
_MOMENT_VIEWS = "causes || '\"view\":' || json_quote(camera)"


def most_unusual(
    connection: sqlite3.Connection, wanted: EventFilter, limit: int
) -> list[StoredEvent]:
    where, values = event_table.where_of(connection, wanted)
    found = event_table.select(connection, _highest("events", where), *values, limit)
    if (of_moments := _for_moments(wanted)) is not None:
        # Whatever scores lower than a full list of events cannot be among the highest.
        if len(found) == limit:
            of_moments = replace(of_moments, min_peak=min(event.peak for event in found))
        where, values = event_table.where_of(connection, of_moments, _MOMENT_VIEWS)
        found += moments.select(connection, _highest("moments", where), *values, limit)
    return heapq.nlargest(limit, found, key=lambda event: (event.peak, event.raised_s))


def similar(connection: sqlite3.Connection, event: StoredEvent, limit: int) -> list[StoredEvent]:
    """Those with the same reason in the same view. Place, score and time of day order them."""
    if not event.causes:
        return []
    first = event.causes[0]
    wanted = EventFilter(event.scene, camera=first.view, reason=first.reason)
    where, values = event_table.where_of(connection, wanted, "causes")
    nearest = f"WHERE {where} AND id != ? ORDER BY abs(raised_s - ?) LIMIT {_CANDIDATES}"
    values += [event.id, event.raised_s]
    candidates = [
        (_likeness(event, other), other)
        for table in (event_table, moments)
        for other in table.select(connection, nearest, *values)
    ]
    best = heapq.nlargest(limit, candidates, key=lambda pair: (pair[0], pair[1].raised_s))
    return [other for likeness, other in best if likeness > 0]


def _highest(table: str, where: str) -> str:
    """Whole rows are read only for the winners."""
    return f"WHERE rowid IN (SELECT rowid FROM {table} WHERE {where} ORDER BY peak DESC LIMIT ?)"


def _for_moments(wanted: EventFilter) -> EventFilter | None:
    """The filter without what only events have. None if no moment can match."""
    handled = wanted.acknowledged or wanted.kept or wanted.verdict not in (None, "unmarked")
    if handled or wanted.note or wanted.raised or wanted.quiet is False:
        return None
    return EventFilter(
        scene=wanted.scene,
        scenes=wanted.scenes,
        since_s=wanted.since_s,
        until_s=wanted.until_s,
        detector=wanted.detector,
        min_peak=wanted.min_peak,
        camera=wanted.camera,
        reason=wanted.reason,
        hours=wanted.hours,
    )


def _likeness(event: StoredEvent, other: StoredEvent) -> float:
    """From 0 to 1. Half of it is for the place in the picture."""
    first = event.causes[0]
    same = [c for c in other.causes if (c.view, c.reason) == (first.view, first.reason)]
    if not same:
        return 0.0
    place = max(_nearness(first, cause) for cause in same)
    score = min(event.peak, other.peak) / max(event.peak, other.peak, 1e-9)
    hour = (1 + math.cos(2 * math.pi * (event.raised_s - other.raised_s) / _DAY_S)) / 2
    return 0.5 * place + 0.35 * score + 0.15 * hour


def _nearness(one: Cause, other: Cause) -> float:
    """1 for the same region, and 0 once its corners are half the picture away."""
    return max(1 - math.dist(one.region, other.region), 0.0)
