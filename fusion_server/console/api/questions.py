"""A scene's open questions on what is normal there, and answering one for a group of events."""

import itertools
import time
from typing import Annotated

from fastapi import APIRouter, Request
from pydantic import Field

from fusion_server.console.context import Anyone, Console
from fusion_server.console.questions import EventGroup, QuestionKind, groups_to_ask
from fusion_server.console.schemas import Event, Schema
from fusion_server.domain.events import Verdict, headline
from fusion_server.store.records import EventFilter, StoredEvent

router = APIRouter(prefix="/scenes/{scene}", tags=["Models"])

_RECENT_S = 14 * 86_400.0
_MOST_EVENTS = 1000
_MOST_QUESTIONS = 12
_EXAMPLES = 6


class Question(Schema):
    """A group of like events that nobody has marked. Are these normal here?"""

    kind: QuestionKind
    """`recurring`: they keep raising. `withheld`: a new model waits, since it would miss them.
    `silenced`: a model went live that no longer raises on them."""
    version: int | None
    """The model that is meant."""
    headline: str
    first_s: float
    last_s: float
    events: list[str]
    """The ids of all of them."""
    examples: list[Event]
    """A few, from the strongest to the weakest."""


class Questions(Schema):
    """A scene's open questions, the most pressing first."""

    questions: list[Question]


class GroupMark(Schema):
    """A verdict on several events of one scene."""

    events: Annotated[list[Annotated[str, Field(max_length=64)]], Field(max_length=_MOST_EVENTS)]
    verdict: Verdict | None
    """`false` says that they are normal. Null undoes their marks."""


@router.get("/questions")
def list_questions(scene: str, console: Console, request: Request) -> Questions:
    """Groups of unmarked events: those that recur, and those that a new model does not raise."""
    console.events.settings(scene)
    versions = console.models.versions(scene)
    recent = EventFilter(scene, since_s=time.time() - _RECENT_S, raised=True)
    events = {e.id: e for e in itertools.islice(console.store.export(recent), _MOST_EVENTS)}
    # A model may be withheld for an event of any age.
    for start_s in {s for v in versions if v.state == "candidate" for s in v.missed_s}:
        around = EventFilter(scene, since_s=start_s, until_s=start_s + 10, raised=True)
        events |= {event.id: event for event in console.store.events(around).events}
    groups = groups_to_ask(list(events.values()), versions)[:_MOST_QUESTIONS]
    root = request.state.root
    return Questions(questions=[_question(group, root) for group in groups])


@router.put("/marks", status_code=204)
def mark_events(scene: str, new: GroupMark, console: Console, caller: Anyone) -> None:
    """Mark a group of events, or none if one is unknown. An event that has a mark keeps it."""
    console.events.mark_group(scene, new.events, new.verdict, caller.name)
    console.status.invalidate()


def _question(group: EventGroup, root: str) -> Question:
    times_s = [event.raised_s for event in group.events]
    return Question(
        kind=group.kind,
        version=group.version,
        headline=headline(group.events[0].causes),
        first_s=min(times_s),
        last_s=max(times_s),
        events=[event.id for event in group.events],
        examples=[Event.of(event, root) for event in _examples(group.events)],
    )


def _examples(events: list[StoredEvent]) -> list[StoredEvent]:
    """Spread evenly, and with the strongest, which is the one to look at before saying yes."""
    places = {round(n * (len(events) - 1) / (_EXAMPLES - 1)) for n in range(_EXAMPLES)}
    return [events[place] for place in sorted(places)]
