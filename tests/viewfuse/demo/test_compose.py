"""`docker compose up` in the project's folder, on stand-in base images."""

import re
import time

import pytest

from tests.support.containers import PROJECT, compose_project, container_test, fetch_json, succeed
from tests.support.processes import eventually, metric
from viewfuse.demo.crowd import BOLT_S
from viewfuse.demo.prepare import BOLTS_S, REPLAY_S

pytestmark = container_test


@pytest.fixture
def stack():
    with compose_project(PROJECT) as project:
        yield project


def scene(stack):
    return fetch_json(stack.ports["metrics"], "/status")["scenes"][0]


def test_the_generated_crowd_raises_alerts_and_a_second_up_reuses_its_model(stack):
    stack("up", "--detach")
    assert "generated" in stack("logs", "prepare")
    eventually(lambda: scene(stack)["state"] == "watching", "all three views are scored", 120)
    watching_s = time.time()
    port = stack.ports["metrics"]

    (alert, *_) = eventually(lambda: stack.alerts("ViewfuseAbnormalEvent"), "an event alert", 90)
    assert alert["annotations"]["link"] == f"http://127.0.0.1:{stack.ports['console']}/scenes/demo"
    eventually(stack.all_healthy, "every container is healthy")
    for name, container in stack.containers().items():
        assert container["Config"]["User"] in ("10001:10001", "nobody"), name
        published = container["HostConfig"]["PortBindings"] or {}
        assert {place["HostIp"] for each in published.values() for place in each} <= {"127.0.0.1"}
    for service in ("edge-1", "fusion"):
        # A kernel compiled since the start would have been written into the cache.
        built, used = (
            stack("exec", "-T", service, "find", cache, "-name", "*.nbc", "-printf", "%P\n")
            for cache in ("/opt/kernels", "/tmp/kernels")
        )
        assert set(used.split()) == set(built.split()) != set()

    stack("stop", "edge-2")
    stopped_s = time.time()
    eventually(lambda: scene(stack)["state"] == "degraded", "the scene notices")
    frames = metric(port, "viewfuse_fused_frames_total")

    def stopped_camera_is_down():
        down = stack.alerts("ViewfuseCameraDown")
        return [(each["labels"]["camera"], each["annotations"]["reason"]) for each in down]

    eventually(lambda: stopped_camera_is_down() == [("camera-2", "no_edge")], "camera down", 90)
    assert metric(port, "viewfuse_fused_frames_total") > frames + 50
    assert metric(port, "viewfuse_score") is not None

    def firing():
        return {int(each["labels"]["raised"]) for each in stack.alerts("ViewfuseAbnormalEvent")}

    # The two remaining views see the next bolt, which is an alert of its own.
    first_s = int(alert["labels"]["raised"])
    eventually(lambda: max(firing(), default=0) > stopped_s, "the next bolt alerts", 2 * REPLAY_S)
    eventually(lambda: first_s not in firing(), "the first alert resolves", 15)

    time.sleep(max(0, watching_s + REPLAY_S - time.time()))
    config = stack("exec", "-T", "fusion", "cat", "/demo/site/viewfuse.yml")
    origin_s = int(re.search(r"origin_s: (\d+)", config)[1])
    phases = [(event["raised_s"] - origin_s) % REPLAY_S for event in scene(stack)["recent_events"]]
    bolts = [[bolt for bolt in BOLTS_S if 0 <= phase - bolt <= BOLT_S + 1] for phase in phases]
    assert all(bolts), f"an event in a calm stretch: {phases}"
    assert len(bolts) >= 2

    fingerprint = "sha256sum /demo/demo.model /demo/site/keys/*.key /demo/site/keys/*/*/*.key"
    before = stack("exec", "-T", "fusion", "sh", "-c", fingerprint)
    stack("stop")
    assert {each["State"]["ExitCode"] for each in stack.containers().values()} == {0}
    stack("up", "--detach", "--no-build", "fusion")
    assert "Reusing the model" in stack("logs", "prepare")
    assert stack("exec", "-T", "fusion", "sh", "-c", fingerprint) == before


def test_the_image_runs_the_appearance_extractor_with_no_network(stack):
    stack("build", "prepare")
    program = (
        "from common.features.recipe import Recipe; from edge_node.extractors import ExtractorSet;"
        "print(ExtractorSet(Recipe().for_detectors(['appearance'])).unavailable)"
    )
    locked = ("--rm", "--network", "none", "--read-only", "--tmpfs", "/tmp")
    image = stack.variables["VIEWFUSE_IMAGE"]
    assert succeed("docker", "run", *locked, image, "python", "-c", program) == "{}\n"


def test_a_partial_copy_of_pets_is_replayed_on_the_one_view_there_is(stack, footage):
    stack.variables["PETS_DIR"] = str(footage / "Crowd_PETS09")
    stack("up", "--detach", "fusion", "edge-1", "edge-2", "edge-3")
    said = stack("logs", "prepare")
    assert "Training on S2/L2/Time_14-55 frames 0–345." in said
    assert "Replaying S2/L2/Time_14-55 from frame 346 and S1/L1/Time_13-57" in said

    eventually(lambda: scene(stack)["scores"], "a score", 90)
    assert scene(stack)["state"] == "watching"
    assert [camera["name"] for camera in scene(stack)["cameras"]] == ["camera-1"]
    assert "playing Time_1" in stack("logs", "edge-1")

    def spare_edges():
        states = [stack.containers()[name]["State"] for name in ("edge-2", "edge-3")]
        return {(state["Status"], state["ExitCode"]) for state in states}

    eventually(lambda: spare_edges() == {("exited", 0)}, "the spare edges end cleanly")
