"""Frames, resizing and masks."""
