"""Why an event was raised, in plain words."""

from collections.abc import Sequence

from common.registry import DETECTORS
from fusion_server.domain.frames import Cause

_WORDS = {reason: text for entry in DETECTORS.values() for reason, text in entry.reasons.items()}
_OTHERWISE = ("Unusual movement", "the movement was unlike what the scene has learned")
_PLACES = (
    ("at the top left", "at the top", "at the top right"),
    ("on the left", "in the middle", "on the right"),
    ("at the bottom left", "at the bottom", "at the bottom right"),
)


def headline_of(reason: str) -> str:
    return _WORDS.get(reason, _OTHERWISE)[0]


def headline(causes: Sequence[Cause]) -> str:
    """A few words for a title. The strongest cause comes first."""
    return headline_of(causes[0].reason if causes else "")


def explanation(causes: Sequence[Cause]) -> str:
    """One or two sentences: what was seen, by which cameras, and where in the picture."""
    if not causes:
        return f"{_OTHERWISE[1].capitalize()}."
    first = causes[0]
    _, seen = _WORDS.get(first.reason, _OTHERWISE)
    text = f"{seen.capitalize()}, {_place(first.region)} of the picture from {first.view}."
    if others := list(dict.fromkeys(c.view for c in causes if c.view != first.view)):
        names = " and ".join(filter(None, (", ".join(others[:-1]), others[-1])))
        text += f" It was abnormal in {names} too."
    return text


def _place(region: tuple[float, float, float, float]) -> str:
    left, top, right, bottom = region
    if (right - left) * (bottom - top) > 0.5:
        return "across most"
    column, row = (min(max(int(1.5 * both), 0), 2) for both in (left + right, top + bottom))
    return _PLACES[row][column]
