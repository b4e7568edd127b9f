"""Failures that are shown to users as one message, with no traceback."""


class ViewfuseError(Exception):
    """A failure that is no bug in the program. The text names the cause and the remedy."""

    exit_status = 1


class InputError(ViewfuseError):
    """A wrong file, option or setting. The text names the cause and the remedy."""

    exit_status = 2


class UnavailableError(InputError):
    """An extractor or detector cannot run on this host, as when its weights are missing.

    The other detectors go on without it. The text names the cause and the remedy.
    """


class StorageError(ViewfuseError):
    """A disk that is full, read-only, slow or damaged."""


class DamagedDatabaseError(StorageError):
    """A database file that holds something other than what was written to it."""
