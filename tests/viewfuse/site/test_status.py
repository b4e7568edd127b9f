from dataclasses import replace

import pytest

from common.config.site import SceneConfig
from fusion_server.domain.status import LearningStatus, ServerStatus
from fusion_server.scoring.scene import Scene
from viewfuse.site.status import describe_server


@pytest.mark.parametrize(
    ("learning", "line"),
    [
        (LearningStatus(0.5, "More footage."), "  learning, 50%: More footage."),
        (LearningStatus(1.0, "Disk full.", overdue=True), "  learning is overdue: Disk full."),
        (LearningStatus(budget_overspent=True), "  warning: more events than its false-alarm"),
    ],
)
def test_the_state_of_learning_is_shown(learning, line):
    scene = Scene("hall", SceneConfig(cameras={"a": "a.mp4"}))
    scene.learning = learning
    status = ServerStatus(
        name="main",
        time_s=0.0,
        process_id=1,
        console_url="",
        scenes=(scene.status(0.0),),
        refused_edges=0,
        config_error="",
    )
    assert describe_server(status).splitlines()[1].startswith(line)


def test_a_camera_that_is_up_shows_its_coverage_and_why_it_is_low():
    scene = Scene("hall", SceneConfig(cameras={"a": "a.mp4"})).status(0.0)
    camera = replace(scene.cameras[0], state="ok", scored=True, coverage=0.4, cause="overloaded")
    scene = replace(scene, state="degraded", cameras=(camera,))
    text = describe_server(ServerStatus("main", 0.0, 1, "", (scene,), 0, ""))
    assert "coverage 40%. Frames were lost: overloaded. Its edge skips pictures" in text


def test_dropped_frames_are_explained():
    scene = Scene("hall", SceneConfig(cameras={"a": "a.mp4"})).status(0.0)
    camera = replace(scene.cameras[0], state="ok", dropped={"recipe": 4, "late": 0})
    text = describe_server(
        ServerStatus("main", 0.0, 1, "", (replace(scene, cameras=(camera,)),), 0, "")
    )
    assert "4 frames dropped (made with outdated settings)" in text
    assert text.count("dropped") == 1


def test_display_names_and_withheld_appearance_features_are_shown():
    def lines(detectors):
        cameras = {"a": {"source": "a", "display_name": "Door", "pictures": False}, "b": "b"}
        config = SceneConfig(cameras=cameras, display_name="Main Hall", detectors=detectors)
        scenes = (Scene("hall", config).status(0.0),)
        return describe_server(ServerStatus("main", 0.0, 1, "", scenes, 0, "")).splitlines()

    scene, a, limit, b = lines("crowd appearance")
    assert scene.startswith("hall (Main Hall): BLIND")
    assert (a[:16], b[:16]) == ("  a (Door)  DOWN", "  b         DOWN")
    assert "unfamiliar things are not found" in limit
    assert lines("crowd") == [scene, a, b]
