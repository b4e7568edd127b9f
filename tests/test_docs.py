import re
from pathlib import Path

import pytest

from common.config.file import read_config
from docs import reference

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*/*.md")])


def test_the_reference_follows_from_the_settings():
    assert reference.PAGE.read_text() == reference.page(), "run: python docs/reference.py"


def test_the_example_config_is_valid(tmp_path):
    example = re.search(r"```yaml\n(.*?)```", reference.PAGE.read_text(), re.DOTALL)[1]
    (tmp_path / "viewfuse.yml").write_text(example)
    assert list(read_config(tmp_path / "viewfuse.yml").scene("plaza").cameras) == ["north", "south"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_between_pages_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
