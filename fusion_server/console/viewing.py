"""Which looks at live pictures and clips start a new entry in the audit trail."""

import threading
from collections import OrderedDict
from collections.abc import Hashable

PAUSE_S = 600.0
"""A look after a pause this long is a new viewing."""
RENEW_S = 12 * 3600.0
"""A viewing that never pauses, as on a wall display, is recorded again after this long."""
_MAX_VIEWINGS = 20_000


class ViewingTracker:
    """The viewings that are going on, for any thread. A browser asks many times during each."""

    def __init__(self) -> None:
        self._viewings: OrderedDict[Hashable, tuple[float, float]] = OrderedDict()
        """When each was recorded and when it was last seen, the least recent first."""
        self._lock = threading.Lock()

    def is_new(self, viewing: Hashable, now_s: float) -> bool:
        with self._lock:
            before = self._viewings.pop(viewing, None)
            new = before is None or now_s - before[0] >= RENEW_S or now_s - before[1] >= PAUSE_S
            self._viewings[viewing] = before[0] if before and not new else now_s, now_s
            if len(self._viewings) > _MAX_VIEWINGS:
                self._viewings.popitem(last=False)
        return new
