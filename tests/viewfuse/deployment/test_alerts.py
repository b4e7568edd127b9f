import http.server
import json
import threading
import time
from contextlib import contextmanager

import pytest
from prometheus_client import CollectorRegistry, start_http_server
from ruamel.yaml import YAML

from fusion_server.domain.status import EventStatus, LearningStatus, SceneStatus, ServerStatus
from fusion_server.metrics.endpoints import StatusCollector
from tests.support.containers import PROJECT, fetch_json, succeed
from tests.support.needs import program
from tests.support.processes import eventually, free_port, running, viewfuse

RULES = PROJECT / "deploy/prometheus/viewfuse.rules.yml"


def load(path):
    return YAML(typ="safe").load(path)


def test_the_rules_pass_their_tests_and_each_has_one():
    succeed(program("promtool"), "check", "config", RULES.with_name("prometheus.yml"))
    succeed(program("promtool"), "test", "rules", RULES.with_suffix(".test.yml"))
    rules = {rule["alert"] for group in load(RULES)["groups"] for rule in group["rules"]}
    cases = [
        c for test in load(RULES.with_suffix(".test.yml"))["tests"] for c in test["alert_rule_test"]
    ]
    assert rules == {case["alertname"] for case in cases if case["exp_alerts"]}


@contextmanager
def webhook():
    """Yields its port, and the list of the events that it has been told are firing."""
    firing = []

    class Receiver(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            notice = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            firing.extend(each["labels"] for each in notice["alerts"] if each["status"] == "firing")
            self.send_response(200)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_port, firing
        server.shutdown()


@contextmanager
def scene_with_events(port):
    """The fusion server's metrics for a scene that has a one-second event at each listed time."""
    times_s = []

    def status():
        now_s = time.time()
        events = tuple(
            EventStatus(s, s, s + 1, 2.0, ("a",), "speed", closed=now_s > s + 1, quiet=False)
            for s in reversed(times_s)
            if s <= now_s
        )
        scene = SceneStatus(
            "plaza", "watching", {}, (), {}, LearningStatus(), 0, len(events), events
        )
        return ServerStatus("main", now_s, 1, "http://console", (scene,), 0, "")

    registry = CollectorRegistry()
    registry.register(StatusCollector(status))
    server, _ = start_http_server(port, "127.0.0.1", registry)
    try:
        yield times_s
    finally:
        server.shutdown()
        server.server_close()


@pytest.mark.live
def test_two_short_events_two_minutes_apart_both_notify_at_a_15_s_scrape(tmp_path):
    metrics, prometheus, alertmanager = free_port(), free_port(), free_port()
    viewfuse("init", tmp_path, "plaza/a=rtsp://127.0.0.1/a", "--metrics-port", metrics, check=True)
    viewfuse("deploy", tmp_path, "--for", "prometheus", check=True)
    exported = tmp_path / "deploy/own-prometheus"
    config = load(exported / "scrape-job.yml") | {
        "rule_files": [str(exported / "viewfuse.rules.yml")],
        "alerting": {
            "alertmanagers": [{"static_configs": [{"targets": [f"127.0.0.1:{alertmanager}"]}]}]
        },
    }
    config["scrape_configs"][0]["scrape_interval"] = "15s"
    (tmp_path / "prometheus.yml").write_text(json.dumps(config))
    start_prometheus = [program("prometheus"), f"--web.listen-address=127.0.0.1:{prometheus}"]
    start_prometheus += ["--config.file=prometheus.yml", "--storage.tsdb.path=samples"]
    start_alertmanager = [program("prometheus-alertmanager", "alertmanager")]
    start_alertmanager += [
        f"--web.listen-address=127.0.0.1:{alertmanager}",
        "--cluster.listen-address=",
    ]
    start_alertmanager += ["--config.file=alertmanager.yml", "--storage.path=silences"]

    with webhook() as (hook, firing), scene_with_events(metrics) as events_s:
        # The route around ours has the stock timings, under which the second would wait.
        stock = {
            "route": {"receiver": "guard", "group_by": ["alertname"]}
            | load(exported / "route.yml"),
            "receivers": [
                {"name": "guard", "webhook_configs": [{"url": f"http://127.0.0.1:{hook}"}]}
            ],
        }
        (tmp_path / "alertmanager.yml").write_text(json.dumps(stock))
        with (
            running(start_alertmanager, tmp_path / "alertmanager.log", cwd=tmp_path),
            running(start_prometheus, tmp_path / "prometheus.log", cwd=tmp_path),
        ):
            eventually(
                lambda: fetch_json(prometheus, "/api/v1/query?query=up")["data"]["result"],
                "a scrape",
            )
            # Just after a scrape, so that none sees either event active.
            events_s += [int(time.time()) + 2, int(time.time()) + 122]

            def notified():
                return [int(labels["raised"]) for labels in firing if "raised" in labels]

            eventually(lambda: notified() == events_s[:1], "the first event notifies", 30)
            eventually(lambda: notified() == events_s, "the second", events_s[1] + 30 - time.time())
