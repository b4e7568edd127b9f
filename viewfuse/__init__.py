"""viewfuse learns normal movement across several cameras, and says when it ends."""

import importlib
from typing import TYPE_CHECKING

from common.errors import InputError

if TYPE_CHECKING:
    from viewfuse.api import describe, evaluate, load, review, save, scan, train

__all__ = ["InputError", "describe", "evaluate", "load", "review", "save", "scan", "train"]


def __getattr__(name: str) -> object:
    # Every edge imports this package, and must not pay for what it never calls.
    if name in __all__:
        return getattr(importlib.import_module("viewfuse.api"), name)
    raise AttributeError(f"module 'viewfuse' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
