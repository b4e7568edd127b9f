"""Wiring the server together."""
