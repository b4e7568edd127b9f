"""Handling an event or a gap: snooze, store, notify and fetch evidence."""
