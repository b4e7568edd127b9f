"""Telling people that a model has stopped raising on something, or waits because it would."""

from collections.abc import Callable, Sequence
from urllib.parse import quote

from common.text import counted, listed
from fusion_server.domain.events import headline
from fusion_server.models.store import ModelEntry
from fusion_server.store.records import StoredEvent

SendReport = Callable[..., None]
"""Takes a notice's type, scene, text and page, and its further fields by name."""

MOST_NAMED = 20


def announce(
    send: SendReport, scene: str, entry: ModelEntry, events: Sequence[StoredEvent]
) -> None:
    """`events` are those of `lost_starts_s` that are still stored."""
    events = sorted(events, key=lambda event: -event.peak)
    kinds = list(dict.fromkeys(headline(event.causes).lower() for event in events))
    what = counted(len(lost_starts_s(entry)), "earlier event")
    what += f" ({listed(kinds)})" if kinds else ""
    model = f"{entry.detector} model {entry.version}"
    if entry.turn:
        text = f"{model} is live, and no longer raises on {what}. If that is not normal here, "
        text += "say so and roll the model back"
    else:
        text = f"{model} is not live, because it would miss {what}. Say whether that is normal here"
    send(
        "report.model",
        scene,
        text,
        f"/models/{quote(scene)}",
        model={"detector": entry.detector, "version": entry.version, "live": bool(entry.turn)},
        events=[event.id for event in events],
        picture_event=next((event.id for event in events if event.cover), None),
    )


def lost_starts_s(entry: ModelEntry) -> tuple[float, ...]:
    return (*entry.missed_s, *entry.silenced_s) if entry.turn else entry.missed_s
