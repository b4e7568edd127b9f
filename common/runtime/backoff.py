"""Delays between retries."""


class Backoff:
    """A retry delay that starts at `first_s` and grows with each failure, up to `longest_s`."""

    def __init__(self, first_s: float, longest_s: float, factor: float = 2.0) -> None:
        self._first_s = first_s
        self._longest_s = longest_s
        self._factor = factor
        self._failures = 0

    def delay_s(self, failures: int) -> float:
        """The delay after this many failures in a row."""
        # The cap keeps the power finite through an outage of any length.
        return min(self._first_s * self._factor ** min(failures - 1, 64), self._longest_s)

    def fail(self) -> float:
        """Count a failure, and return the delay before the next attempt."""
        self._failures += 1
        return self.delay_s(self._failures)

    def reset(self) -> None:
        self._failures = 0
