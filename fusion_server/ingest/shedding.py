"""Choosing what to give up when more has arrived than one turn of the server can score."""

from collections import Counter
from collections.abc import Sequence

from common.link.messages import is_descriptor
from common.link.sockets import Delivery

TURN_DESCRIPTORS = 1500
"""About a fifth of a second's work."""


def shed(backlog: Sequence[Delivery]) -> tuple[Sequence[Delivery], Sequence[Delivery]]:
    """What to keep and what to drop: every camera keeps an equal share of its newest descriptors.

    Working through all of a backlog in order would leave every frame as old as is allowed.
    """
    if len(backlog) <= TURN_DESCRIPTORS:
        return backlog, ()
    share = max(TURN_DESCRIPTORS // len({delivery.key for delivery in backlog}), 1)
    newer: Counter[str] = Counter()
    kept, dropped = [], []
    for delivery in reversed(backlog):
        if is_descriptor(delivery.data):
            newer[delivery.key] += 1
            if newer[delivery.key] > share:
                dropped.append(delivery)
                continue
        kept.append(delivery)
    return kept[::-1], dropped
