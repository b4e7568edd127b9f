"""Descriptors to scores, events and scene state, with no I/O."""
