"""Failures that are shown to users as one message, with no traceback."""


class ViewfuseError(Exception):
    """Something went wrong around the program. The text names the cause and the remedy."""

    exit_status = 1


class InputError(ViewfuseError):
    """A file, option or setting is wrong. The text names the cause and the remedy."""

    exit_status = 2


class UnavailableError(InputError):
    """An extractor or detector cannot run on this host, as when its weights are missing.

    The other detectors go on without it. The text names the cause and the remedy.
    """


class StorageError(ViewfuseError):
    """The disk is full, read-only, slow or damaged."""


class DamagedDatabaseError(StorageError):
    """A database file holds something other than what was written to it."""
