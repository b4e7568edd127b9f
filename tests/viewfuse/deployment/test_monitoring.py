import json

import pytest
from ruamel.yaml import YAML

from common.config.site import SiteConfig
from tests.support.plaza import run_here
from tests.support.scripted import make_site
from viewfuse.deployment.stack import files_to_merge, prometheus_files


@pytest.mark.parametrize(("cameras", "interval"), [(1, "5s"), (200, "5s"), (201, "15s")])
def test_a_server_with_many_cameras_is_scraped_less_often(cameras, interval):
    config = SiteConfig(scenes={f"s{n}": {"cameras": {"a": "x.mp4"}} for n in range(cameras)})
    own = prometheus_files(config, {"main": "fusion:9470"})["prometheus.yml"]
    for text in (own, files_to_merge(config)["scrape-job.yml"]):
        (job,) = YAML(typ="safe").load(text)["scrape_configs"]
        assert (job["scrape_interval"], job["scrape_timeout"]) == (interval, "5s")


def test_the_files_for_ones_own_prometheus_include_the_grafana_dashboard(tmp_path, capsys):
    site = make_site(tmp_path / "site", {"plaza": ["north"]}, trained=False)
    assert "grafana.json" in run_here(capsys, "deploy", site.folder, "--for", "prometheus").stdout
    dashboard = (site.folder / "deploy/own-prometheus/grafana.json").read_text()
    assert json.loads(dashboard)["panels"]
    assert "viewfuse_coverage_ratio" in dashboard
