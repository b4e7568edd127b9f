"""Formatting numbers and names for messages."""

import operator
from collections.abc import Container, Iterable, Sequence

_MOST_LISTED = 8


def listed(names: Iterable[str]) -> str:
    """`a, b and c`, shortened if there are many."""
    items = list(names)
    if len(items) > _MOST_LISTED:
        items[_MOST_LISTED - 1 :] = [f"{len(items) - _MOST_LISTED + 1} more"]
    return " and ".join(filter(None, (", ".join(items[:-1]), *items[-1:])))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def duration(seconds: float, decimals: int = 1) -> str:
    """In the largest unit of which there are at least two."""
    units = ((86_400, "days"), (3600, "h"), (60, "min"))
    unit_s, name = next((unit for unit in units if seconds >= 2 * unit[0]), (1, "s"))
    return f"{seconds / unit_s:.{decimals}f} {name}"


def clock(seconds: float) -> str:
    """A place in a take as a video player shows it: `1:07.4`, or `2:01:07.4`."""
    minutes, tenths = divmod(round(seconds * 10), 600)
    hours, minutes = divmod(minutes, 60)
    return f"{f'{hours}:{minutes:02}' if hours else minutes}:{tenths / 10:04.1f}"


def printable(name: str) -> str:
    """A file's name without control characters, or bytes that are no text."""
    return "".join("?" if _is_unsafe(ord(letter)) else letter for letter in name)


def _is_unsafe(code: int) -> bool:
    return code < 0x20 or 0x7F <= code < 0xA0 or 0xD800 <= code < 0xE000


def table(rows: Sequence[Sequence[str]], left: Container[int] = (0,)) -> str:
    """Columns lined up to the right, but for those in `left`. No cell is cut to fit a terminal."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    aligners = [str.ljust if column in left else str.rjust for column in range(len(widths))]
    return "\n".join("   ".join(map(operator.call, aligners, row, widths)).rstrip() for row in rows)
