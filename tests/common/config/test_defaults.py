"""Site-wide defaults and display names."""

import json

import pytest

from common.config.folder import Site
from common.errors import InputError
from fusion_server.console import config_edits
from fusion_server.notify.notices import Sender, of_event
from tests.support.stored import made_up_event

CONFIG = """\
defaults:
  scene:
    sensitivity: 2
    time_zone: Europe/Berlin
    schedule: {armed: [mon-fri]}
    training: {false_events_per_day: 3}
  camera: {pictures: false, transport: udp}
scenes:
  hall:
    display_name: "  Main   Hall "
    training: {preset: paper}
    cameras:
      a: a.mp4
      b: {source: b.mp4, pictures: true, display_name: 1.10}
      c: {source: c.mp4, pictures: }
  yard: {schedule: , sensitivity: -1, cameras: {a: a.mp4}}
"""


def site_with(folder, text):
    Site(folder).config_path.write_text(text)
    return Site(folder)


def test_a_default_holds_where_nothing_else_is_set(tmp_path):
    config = site_with(tmp_path, CONFIG).read_config()
    hall, yard = config.scenes.values()
    assert (hall.sensitivity.level, yard.sensitivity.level) == (2, -1)
    assert (hall.schedule.time_zone, yard.schedule) == ("Europe/Berlin", None)
    assert (hall.training.preset, hall.training.false_events_per_day) == ("paper", 3)
    assert [camera.pictures for camera in hall.cameras.values()] == [False, True, False]
    assert config.display_names() == {"hall": "Main Hall", "hall/b": "1.10"}


def test_a_setting_that_the_console_clears_does_not_fall_back_on_the_default(tmp_path):
    site = site_with(tmp_path, CONFIG)
    config_edits.set_schedule(site, "hall", None)
    config_edits.set_sensitivity(site, "hall", config_edits.Sensitivity())
    hall = site.read_config().scene("hall")
    assert (hall.schedule, hall.sensitivity.level) == (None, 0)


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("transport", "transprt", 'line 7: unknown key "transprt". The nearest is "transport"'),
        ("sensitivity: 2", "sensitivity: 9", "line 3: defaults.scene.sensitivity"),
        ("transport: udp", "aim: 1", "`aim` cannot have a default"),
    ],
)
def test_a_fault_in_the_defaults_names_their_line(tmp_path, right, wrong, message):
    with pytest.raises(InputError, match=message):
        site_with(tmp_path, CONFIG.replace(right, wrong)).read_config()


def test_a_notice_has_display_names_in_its_words_and_names_in_its_fields():
    sender = Sender("main", "", {}, {"hall": "Main Hall", "hall/north": "North Door"})
    body = json.loads(of_event(sender, made_up_event("hall", 1e9, closed=False)).body)
    assert body["title"].startswith("Main Hall: ")
    assert "seen by North Door" in body["text"]
    assert "from North Door" in body["message"]
    assert (body["scene"], body["event"]["views"]) == ("hall", ["north"])
