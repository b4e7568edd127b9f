"""Cameras and files, read as timed frames."""
