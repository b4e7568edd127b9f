import pytest
from ruamel.yaml import YAML

from common.config.site import SiteConfig
from viewfuse.deployment.stack import files_to_merge, prometheus_files


@pytest.mark.parametrize(("cameras", "interval"), [(1, "5s"), (200, "5s"), (201, "15s")])
def test_a_server_with_many_cameras_is_scraped_less_often(cameras, interval):
    config = SiteConfig(scenes={f"s{n}": {"cameras": {"a": "x.mp4"}} for n in range(cameras)})
    own = prometheus_files(config, {"main": "fusion:9470"})["prometheus.yml"]
    for text in (own, files_to_merge(config)["scrape-job.yml"]):
        (job,) = YAML(typ="safe").load(text)["scrape_configs"]
        assert (job["scrape_interval"], job["scrape_timeout"]) == (interval, "5s")
