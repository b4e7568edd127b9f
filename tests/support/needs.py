"""What tests need from the machine. In CI its absence fails a test; elsewhere it skips it."""

import os
import shutil
from pathlib import Path

import pytest


def missing(reason):
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def program(*names):
    """The path of the first of these programs that is installed."""
    for name in names:
        if path := shutil.which(name):
            return path
    return missing(f"{names[0]} is not installed")


def footage_folder():
    folder = os.environ.get("VIEWFUSE_FOOTAGE")
    if not folder or not Path(folder).is_dir():
        missing("VIEWFUSE_FOOTAGE does not name the folder of public footage")
    return Path(folder).resolve()


def appearance_weights():
    """The path of the appearance detector's weights, downloaded if need be."""
    from common.errors import UnavailableError
    from edge_node.extractors.appearance.weights import fetch_weights

    try:
        return fetch_weights()
    except UnavailableError as error:
        return missing(str(error))
