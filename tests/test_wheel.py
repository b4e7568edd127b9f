"""The built wheel, installed as users install it, at both ends of the supported versions."""

import ast
import functools
import os
import re
import sys
import tomllib
from contextlib import ExitStack
from importlib.metadata import packages_distributions

import httpx
import pytest
from typer.main import get_command
from uv import find_uv_bin

from common.config.file import editing, entry
from common.config.folder import Site
from tests.support.containers import PROJECT, succeed
from tests.support.needs import program
from tests.support.processes import eventually, free_port, metric, running
from tests.support.receivers import Receiver
from tests.support.rtsp import rtsp_server
from tests.support.videos import crowd, there_and_back, write_video
from viewfuse.cli.main import app

pytestmark = [pytest.mark.live, pytest.mark.timeout(900)]

_SHOW_ALL_HELP = """
import sys
from viewfuse.cli.main import app
for words in sys.argv[1:]:
    app([*words.split(), "--help"], standalone_mode=False)
"""


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    succeed(find_uv_bin(), "build", "--wheel", "--python", sys.executable, "-o", folder, PROJECT)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    """A calm take and one with a bolt, each with the one view `north`."""
    takes = {"calm": there_and_back(crowd(12)), "bolt": crowd(8, seed=2, bolts=(4,))}
    return [
        write_video(tmp_path_factory.mktemp(name) / "north.mp4", pictures)
        for name, pictures in takes.items()
    ]


@pytest.fixture(params=["newest", "lowest"])
def installed(request, wheel, tmp_path):
    """The `bin` folder of an environment that holds the wheel and its dependencies alone."""
    prefix = tmp_path / "python"
    python = "python" if request.param == "newest" else "python=3.11"
    succeed(program("micromamba"), "create", "-qy", "-p", prefix, "-c", "conda-forge", python)
    install = [find_uv_bin(), "pip", "install", "-p", prefix / "bin/python", "--only-binary=:all:"]
    if request.param == "lowest":
        succeed(*install, "--resolution=lowest-direct", "-r", PROJECT / "pyproject.toml")
    succeed(*install, wheel)
    print(succeed(find_uv_bin(), "pip", "list", "-p", prefix / "bin/python"))
    return prefix / "bin"


def commands(group, above=""):
    for name, command in getattr(group, "commands", {}).items():
        yield f"{above} {name}"
        yield from commands(command, f"{above} {name}")


def has_score(up, port):
    assert up.poll() is None
    return metric(port, "viewfuse_score") is not None


def test_the_wheel_scans_a_recording_and_takes_an_rtsp_camera_to_a_notice(
    installed, videos, tmp_path
):
    calm, bolt = videos
    apart = {"cwd": tmp_path, "env": {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}}
    viewfuse = functools.partial(succeed, installed / "viewfuse", **apart)
    every = ["", *commands(get_command(app))]
    shown = succeed(installed / "python", "-c", _SHOW_ALL_HELP, *every, **apart)
    assert shown.count("Usage:") == len(every)

    viewfuse("train", "--out", "model", calm.parent)
    viewfuse("scan", "--model", "model", "--events", "events.jsonl", bolt.parent)
    assert (tmp_path / "events.jsonl").read_text()

    site, log = Site(tmp_path / "site"), tmp_path / "up.log"
    ports = {purpose: free_port() for purpose in ("link", "metrics", "console")}
    with rtsp_server(tmp_path) as camera, Receiver() as hook, ExitStack() as stream:
        stream.enter_context(camera.publishing("north", calm))
        address, password = camera.address("north"), ["--password-file", camera.password_file]
        assert "H.264" in viewfuse("probe", address, *password)
        options = [f"--{purpose}-port={port}" for purpose, port in ports.items()]
        viewfuse("init", "site", f"plaza/north={address}", *password, *options, "--detector=crowd")
        viewfuse("notify", "add", "site", "hook", hook.url)
        with editing(site.config_path) as document:
            entry(document, "scenes", "plaza", "learning")["first_model_after_s"] = 18

        with running([installed / "viewfuse", "up", "site"], log, **apart) as up:
            try:
                eventually(lambda: has_score(up, ports["metrics"]), "it has learned", 500)
                stream.close()
                stream.enter_context(camera.publishing("north", bolt))
                (notice, *_) = eventually(lambda: hook.taken("event.raised"), "a notice", 120)
                link = viewfuse("login-link", "site").strip()
                page = httpx.get(link, follow_redirects=True, trust_env=False, timeout=60)
            finally:
                print(log.read_text())
    assert "plaza" in str(notice)
    assert page.status_code == 200
    assert "Traceback" not in log.read_text()


def test_every_imported_package_is_declared():
    def normal(name):
        return re.sub(r"[-_.]+", "-", name).lower()

    project = tomllib.loads((PROJECT / "pyproject.toml").read_text())
    declared = {normal(re.match(r"[\w.-]+", x)[0]) for x in project["project"]["dependencies"]}
    ours = project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    modules = set()
    for path in (path for package in ours for path in (PROJECT / package).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                modules |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                modules.add(node.module.partition(".")[0])
    providers = packages_distributions()
    imported = {normal(providers[x][0]) for x in modules - {*ours, *sys.stdlib_module_names}}
    assert {"av", "starlette"} < imported <= declared
