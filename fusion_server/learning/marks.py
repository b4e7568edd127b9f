"""Bringing people's marks from the events database to a learner."""

from collections.abc import Collection, Iterable, Sequence
from typing import Protocol

from fusion_server.learning.event_spans import EventSpan
from fusion_server.learning.segment_store import MAX_MARKS
from fusion_server.store.records import StoredEvent


class Events(Protocol):
    """The part of the store that learning reads."""

    def marked_events(self, scene: str) -> Sequence[StoredEvent]: ...

    def events_between(self, scene: str, start_s: float, end_s: float) -> Sequence[StoredEvent]: ...


def episodes_of(events: Iterable[StoredEvent]) -> list[EventSpan]:
    return [EventSpan(event.start_s, event.end_s, event.verdict, event.id) for event in events]


def news_of_marks(store: Events, scene: str, known: Collection[EventSpan]) -> list[EventSpan]:
    """The marked events, and those whose mark was undone.

    An event that the store has deleted is in neither, so its mark outlives it.
    """
    marked = sorted(episodes_of(store.marked_events(scene)), key=lambda episode: episode.start_s)
    still_marked = {episode.key for episode in marked}
    keys = {episode.key for episode in known}
    news = [e for e in marked[:-MAX_MARKS] if e.key in keys] + marked[-MAX_MARKS:]
    for episode in known:
        if episode.mark and episode.key not in still_marked:
            news += episodes_of(store.events_between(scene, *episode.span()))
    return news
