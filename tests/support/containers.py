"""Compose stacks on stand-in base images, and asking their Prometheus and Alertmanager."""

import functools
import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
import urllib.parse
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.needs import appearance_weights, missing, program
from tests.support.processes import free_port

PROJECT = Path(__file__).parents[2]

# On one worker, so that the image is built once and one stack runs at a time.
container_test = [
    pytest.mark.live,
    pytest.mark.xdist_group("containers"),
    pytest.mark.timeout(1200),
]


def succeed(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{command}:\n{done.stdout[-3000:]}\n{done.stderr[-3000:]}"
    return done.stdout


@functools.cache
def compose_command():
    # Debian's docker-compose is version 1, and may come first on the path.
    apart = (shutil.which("docker-compose", path=folder) for folder in os.get_exec_path())
    for command in [[program("docker"), "compose"], *([path] for path in apart if path)]:
        found = subprocess.run([*command, "version"], capture_output=True, text=True)
        if found.stdout.startswith("Docker Compose"):
            return command
    return missing("Docker Compose 2 or later is not installed")


@functools.cache
def stand_in_images():
    for name in ("debootstrap", "busybox", "prometheus", "prometheus-alertmanager"):
        program(name)
    if os.geteuid() or subprocess.run([program("docker"), "info"], capture_output=True).returncode:
        missing("building the stand-in images needs root and a running Docker")
    images = dict(line.split("=") for line in succeed(PROJECT / ".ci" / "stand-ins").split())
    return images | {"PYTHON_IMAGE": _with_weights(images["PYTHON_IMAGE"])}


def _with_weights(image):
    """A build on a stand-in has no network, so the weights lie where a download would put them."""
    weights, tag = appearance_weights(), f"{image}-weights"
    with tempfile.TemporaryDirectory() as folder:
        Path(shutil.copy(weights, folder)).chmod(0o600)
        Path(folder, "Dockerfile").write_text(f"FROM {image}\nCOPY {weights.name} /opt/weights/")
        succeed("docker", "build", "--tag", tag, folder)
    return tag


def install_wheel(folder):
    """Build and install the wheel. Returns the environment in which it hides the clone."""
    succeed(sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", folder, PROJECT)
    return os.environ | {"PYTHONPATH": str(folder)}


class Compose:
    def __init__(self, folder):
        self.folder = folder
        self.name = f"viewfuse-test-{secrets.token_hex(3)}"
        self.ports = {
            name: free_port() for name in ("console", "metrics", "prometheus", "alertmanager")
        }
        self.variables = stand_in_images() | {"VIEWFUSE_IMAGE": f"viewfuse:{self.name}"}
        self.variables |= {f"{name.upper()}_PORT": str(port) for name, port in self.ports.items()}

    def __call__(self, *arguments):
        command = [*compose_command(), "--project-name", self.name, *arguments]
        return succeed(*command, cwd=self.folder, env=os.environ | self.variables)

    def containers(self):
        """What `docker inspect` says, by service."""
        found = json.loads(succeed("docker", "inspect", *self("ps", "--all", "--quiet").split()))
        return {each["Config"]["Labels"]["com.docker.compose.service"]: each for each in found}

    def alerts(self, name=None):
        found = fetch_json(self.ports["alertmanager"], "/api/v2/alerts")
        return [alert for alert in found if name in (None, alert["labels"]["alertname"])]

    def query(self, expression):
        path = f"/api/v1/query?{urllib.parse.urlencode({'query': expression})}"
        return [
            each["metric"] for each in fetch_json(self.ports["prometheus"], path)["data"]["result"]
        ]

    def all_healthy(self):
        states = [each["State"] for each in self.containers().values()]
        return all(state["Health"]["Status"] == "healthy" for state in states if state["Running"])


@contextmanager
def compose_project(folder):
    stack = Compose(folder)
    try:
        yield stack
    finally:
        print(stack("logs", "--tail", "40"))
        stack("down", "--volumes", "--remove-orphans")
        # Its layers stay, as the next build's cache.
        untag = ["docker", "rmi", "--no-prune", stack.variables["VIEWFUSE_IMAGE"]]
        subprocess.run(untag, capture_output=True)


def fetch_json(port, path):
    with urllib.request.urlopen(f"http://127.0.0.1:{port}{path}", timeout=10) as answer:
        return json.load(answer)
