"""Editing a config as people write them, with anchors and short forms."""

import contextlib

import pytest

from common.config.folder import CameraId, Site
from common.config.schedule import ScheduleConfig
from common.errors import InputError
from fusion_server.console import config_edits

CONFIG = """\
scenes:
  gate: &usual
    schedule: {time_zone: UTC, armed: [mon]}
    cameras:
      a: rtsp://192.0.2.1/a  # by the door
  dock:
    <<: *usual
    cameras:
      b: &camera {source: rtsp://192.0.2.1/b}
      c: *camera
"""
TRIANGLE = (((0.0, 0.0), (1.0, 0.0), (0.0, 1.0)),)


@pytest.fixture
def site(tmp_path):
    Site(tmp_path).config_path.write_text(CONFIG)
    return Site(tmp_path)


def test_a_camera_that_is_only_a_source_gets_its_mask(site):
    config_edits.set_masks(site, CameraId("gate", "a"), TRIANGLE)
    camera = site.read_config().camera("gate", "a")
    assert (camera.source, camera.masks) == (("rtsp://192.0.2.1/a",), TRIANGLE)
    assert "# by the door" in site.config_path.read_text()


def test_a_schedule_from_an_anchor_can_be_removed_from_one_scene(site):
    config_edits.set_schedule(site, "dock", None)
    scenes = site.read_config().scenes
    assert (scenes["dock"].schedule, scenes["gate"].schedule.armed) == (None, ("mon",))


def test_a_change_to_an_anchored_section_does_not_reach_those_that_share_it(site):
    config_edits.set_masks(site, CameraId("dock", "b"), TRIANGLE)
    config_edits.set_schedule(site, "gate", ScheduleConfig(time_zone="UTC", armed="tue"))
    gate, dock = site.read_config().scenes.values()
    assert (dock.cameras["b"].masks, dock.cameras["c"].masks) == (TRIANGLE, ())
    assert (gate.schedule.armed, dock.schedule.armed) == (("tue",), ("mon",))


def test_a_mask_never_reaches_the_scene_whose_cameras_were_merged_in(site):
    site.config_path.write_text(CONFIG + "  twin:\n    <<: *usual\n")
    with contextlib.suppress(InputError):
        config_edits.set_masks(site, CameraId("twin", "a"), TRIANGLE)
    assert site.read_config().camera("gate", "a").masks == ()
