"""The scoring thread: it receives, rate-limits, scores and calls observers."""
