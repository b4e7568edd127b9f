import platform
import re
import sys
import tomllib
from importlib.metadata import distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from common.config.file import read_config
from docs import reference

ROOT = Path(__file__).parents[1]
LICENCES = ROOT / "docs/reference/licences.md"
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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_source_files_that_a_page_names_exist(page):
    folders = "common|edge_node|fusion_server|viewfuse|tests|benchmarks|docs|\\.ci|\\.github"
    # Capitals stand for a name of the reader's, and `viewfuse/scenes/SCENE` is an MQTT topic.
    paths = re.findall(rf"[` ]((?:{folders})/[a-z0-9_./-]*)`", page.read_text())
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_the_pages_that_the_source_names_exist():
    folders = ["common", "edge_node", "fusion_server", "viewfuse", "benchmarks", "deploy", "tests"]
    files = [file for folder in folders for file in (ROOT / folder).rglob("*")]
    named = {
        page
        for file in [ROOT / "docker-compose.yml", *files]
        if file.suffix in {".py", ".yml", ".html", ".js", ".json", ".service"}
        for page in re.findall(r"\bdocs/[\w/-]+\.md", file.read_text())
    }
    assert named
    assert [page for page in named if not (ROOT / page).exists()] == []


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\]\((docs/[^)#]+\.md)", (ROOT / "README.md").read_text()))
    assert listed == {str(page.relative_to(ROOT)) for page in ROOT.glob("docs/**/*.md")}


def shipped_distributions():
    """The installed packages that viewfuse needs at run time, directly or not, by name."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    waiting, found = list(project["dependencies"]), {}
    while waiting:
        requirement = Requirement(waiting.pop())
        name = canonicalize_name(requirement.name)
        if name not in found and (not requirement.marker or requirement.marker.evaluate()):
            found[name] = distribution(name)
            waiting += found[name].requires or []
    return found


on_the_described_platform = pytest.mark.skipif(
    (sys.platform, platform.machine(), sys.version_info[:2]) != ("linux", "x86_64", (3, 11)),
    reason="the page describes the wheels of one platform",
)


@on_the_described_platform
def test_the_licence_page_has_every_dependency_with_its_licence():
    section = LICENCES.read_text().split("\n## ")[1]
    listed = {
        name: licence
        for licence, names in re.findall(r"^\| (.*) \| (.*) \|$", section, re.MULTILINE)
        for name in re.findall(r"`(.*?)`", names)
    }
    shipped = shipped_distributions()
    assert set(listed) == set(shipped)
    for name, package in shipped.items():
        assert package.metadata.get("License-Expression") in (None, listed[name]), name


@on_the_described_platform
def test_the_licence_page_has_every_bundled_library():
    bundled = {
        re.split(r"-(?:r\d|[0-9a-f]{8})|\.so", file.name)[0]
        for package in shipped_distributions().values()
        for file in package.files
        if file.parent.name.endswith(".libs")
    }
    assert "libavcodec" in bundled
    assert bundled - set(re.findall(r"`(lib.*?)`", LICENCES.read_text())) == set()
