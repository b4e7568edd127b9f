import pytest

from tests.support.scripted import make_site


@pytest.fixture
def site(tmp_path):
    return make_site(
        tmp_path / "site", {"plaza": ["north", "east"], "yard": ["north"]}, trained=False
    )


@pytest.fixture
def state(site):
    return site.server_state("main")
