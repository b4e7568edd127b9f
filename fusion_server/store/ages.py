"""Ages that a wrong clock cannot inflate: they count only the time in which the server ran."""

import contextlib
from dataclasses import dataclass

from common.errors import StorageError
from fusion_server.store.database import Database

MAX_GAP_S = 3 * 86_400.0
"""A stop of up to a long weekend counts too. A longer one looks the same as a clock set forward."""
_SAVE_S = 3600.0

Span = tuple[float, float]


@dataclass(frozen=True, slots=True)
class RetentionClock:
    spans: tuple[Span, ...]
    """When the server ran, by its clock. The latest comes first, and ends now."""

    def instant_aged(self, age_s: float) -> float:
        for from_s, until_s in self.spans[:-1]:
            if age_s <= until_s - from_s:
                return until_s - age_s
            age_s -= until_s - from_s
        return self.spans[-1][1] - age_s


def ages_at(database: Database, now_s: float) -> RetentionClock:
    """Also notes that the server runs now."""
    with database.reading() as connection:
        query = "SELECT from_s, until_s FROM runs ORDER BY from_s DESC"
        spans: list[Span] = [(from_s, until_s) for from_s, until_s in connection.execute(query)]
    # Later ones are from a clock that was ahead.
    past = [span for span in spans if span[0] <= now_s]
    goes_on = bool(past) and now_s - past[0][1] <= MAX_GAP_S
    current = past[0][0] if goes_on else now_s, now_s
    if not goes_on or now_s - past[0][1] > _SAVE_S:
        # A full disk must not stop the deleting that would make room on it.
        with contextlib.suppress(StorageError), database.writing() as connection:
            connection.execute("INSERT OR REPLACE INTO runs VALUES (?, ?)", current)
    return RetentionClock((current, *(span for span in past if span[1] < current[0])))
