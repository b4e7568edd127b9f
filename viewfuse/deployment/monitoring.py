"""Prometheus's and Alertmanager's configuration for a site."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from common.config.site import SiteConfig, endpoint
from viewfuse.deployment.tree import as_yaml, project_file, project_yaml

RULES = "viewfuse.rules.yml"
ALERTMANAGER = "deploy/alertmanager/alertmanager.yml"


def prometheus_files(config: SiteConfig, targets: Mapping[str, str]) -> dict[str, bytes]:
    """For a Prometheus of the site's own. `targets` holds each server's HOST:PORT."""
    return {"prometheus.yml": as_yaml(_prometheus_config(config, targets)), RULES: _rules()}


def files_to_merge(config: SiteConfig) -> dict[str, bytes]:
    """For those who run Prometheus and Alertmanager already."""
    targets = {
        name: endpoint(
            server.address if server.metrics_bind in ("0.0.0.0", "::") else server.metrics_bind,
            server.metrics_port,
        )
        for name, server in config.servers.items()
    }
    jobs = {"scrape_configs": _prometheus_config(config, targets)["scrape_configs"]}
    routes = project_yaml(ALERTMANAGER)["route"]["routes"]
    for route in routes:
        del route["receiver"]
    return {
        "scrape-job.yml": as_yaml(jobs, "Add this job to your prometheus.yml. Keep its name."),
        RULES: _rules(),
        "route.yml": as_yaml(
            {"routes": routes},
            "Put this first among the `routes` of your alertmanager.yml's top `route`.\n"
            "It sends to that route's receiver, unless you give it a `receiver` of its own.",
        ),
    }


def _prometheus_config(config: SiteConfig, targets: Mapping[str, str]) -> dict[str, Any]:
    document = project_yaml("deploy/prometheus/prometheus.yml")
    document["scrape_configs"][0]["static_configs"] = [
        {"targets": [target], "labels": {"server": name}} for name, target in targets.items()
    ]
    document["scrape_configs"][0]["scrape_interval"] = _scrape_interval(config)
    return document


def _scrape_interval(config: SiteConfig) -> str:
    """A scrape takes time from scoring for each camera, so large servers are scraped less often."""
    cameras = Counter(config.scenes[camera.scene].server for camera in config.cameras())
    most = max(cameras.values(), default=0)
    return "5s" if most <= 200 else "15s"


def _rules() -> bytes:
    return project_file(f"deploy/prometheus/{RULES}").read_bytes()
