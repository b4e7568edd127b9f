from functools import cache

import pytest
from hypothesis import settings

from tests.support.needs import footage_folder

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: is left out of `make quick`")


@cache
def uses_support(path):
    """tests/support holds the servers, outside programs, videos and trained models."""
    return "tests.support" in path.read_text(encoding="utf-8")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A file's tests share its servers, so one worker runs them. Files that wait long go first."""
    live = {item.path for item in items if item.get_closest_marker("live")}
    items.sort(key=lambda item: (not item.get_closest_marker("xdist_group"), item.path not in live))
    for item in items:
        if item.path in live or uses_support(item.path) or "footage" in item.fixturenames:
            item.add_marker(pytest.mark.slow)
        if not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(item.path.stem))


@pytest.fixture(scope="session")
def footage():
    return footage_folder()
