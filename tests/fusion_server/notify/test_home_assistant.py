"""Discovery and commands on a real broker. real_home_assistant.py adds Home Assistant itself."""

import json
import time
from functools import partial

import pytest

from common.config.file import editing, entry
from common.config.folder import CameraId
from fusion_server.ingest.service import ServerConfigReader
from fusion_server.notify import home_assistant
from tests.support.pictured import blue_picture, is_marked_blue, open_event
from tests.support.processes import eventually
from tests.support.receivers import Mosquitto, add_broker
from tests.support.scripted import ScriptedEdge, make_site
from tests.support.stored import running_store
from viewfuse.site.editing import NewCamera, add_cameras
from viewfuse.site.renaming import finish_renames, rename

YARD = "viewfuse/scenes/yard"


@pytest.fixture
def broker(tmp_path):
    with Mosquitto(tmp_path / "broker").running() as broker:
        yield broker


def entities(messages):
    configs = [text for topic, text in dict(messages).items() if topic.endswith("/config")]
    return {c["unique_id"]: c for c in map(json.loads, filter(None, configs))}


def shows(messages, leaf, text):
    eventually(lambda: dict(messages).get(f"{YARD}/{leaf}") == text, f"{leaf} is {text}")


def trail(store):
    entries = store.audit_trail()[::-1]
    assert {(entry.who, entry.scene) for entry in entries} <= {("mqtt:home", "yard")}
    return [(entry.action, entry.detail) for entry in entries]


def test_a_scene_shows_its_event_and_picture_and_its_commands_are_obeyed_and_audited(
    tmp_path, broker
):
    site = make_site(tmp_path / "site", {"yard": ["north"]})
    add_broker(site, "home", broker.port, home_assistant=True)
    with broker.subscription() as messages, running_store(site) as (service, store):
        shows(messages, "event", "None")
        with ScriptedEdge(site, "yard/north", answer=blue_picture):
            shows(messages, "event", "OFF")
            close = open_event(service, "yard", "person_down")
            shows(messages, "event", "ON")
            assert dict(messages)[f"{YARD}/reason"] == "person_down"
            picture = eventually(lambda: dict(messages).get(f"{YARD}/picture"), "the picture")
            assert is_marked_blue(picture.encode("latin-1"))
            close()
            shows(messages, "event", "OFF")
        named = {v for c in entities(messages).values() for k, v in c.items() if "_topic" in k}
        commands = {f"{YARD}/{control}/set" for control in ("armed", "snooze", "acknowledge")}
        assert named - dict(messages).keys() == commands

        broker.publish(f"{YARD}/acknowledge/set", "PRESS")
        eventually(lambda: not store.alarms().count, "the acknowledgement")
        steps = ("armed", " off\n", "OFF"), ("armed", "ON", "ON"), ("snooze", "15", "ON")
        for control, text, state in (*steps, ("snooze", "OFF", "OFF")):
            broker.publish(f"{YARD}/{control}/set", text)
            shows(messages, control, state)
        for topic, text in (("nowhere/armed", "OFF"), ("yard/armed", "0"), ("yard/snooze", "9999")):
            broker.publish(f"viewfuse/scenes/{topic}/set", text)
        eventually(lambda: len([a for a, _ in trail(store) if "ignored" in a]) == 2, "the refusals")
        assert store.quiet_state("yard").reason is None
        actions = [action for action, _ in trail(store) if action != "acknowledged blind"]
        assert actions[:5] == ["acknowledged all", "disarmed", "armed", "snoozed", "ended snooze"]


def test_a_retained_queued_or_stale_command_never_silences_a_scene(site, broker, monkeypatch):
    def ignored(count):
        eventually(lambda: len(trail(store)) == count, f"{count} commands are ignored")
        assert store.quiet_state("yard").reason is None
        return trail(store)[-1][1]

    add_broker(site, "home", broker.port, home_assistant=True)
    with broker.subscription() as messages:
        with running_store(site):
            eventually(lambda: entities(messages), "it has subscribed")
        broker.publish(f"{YARD}/snooze/set", "ON")  # No session is kept that could queue it.
        broker.publish(f"{YARD}/armed/set", "OFF", retain=True)
        with running_store(site) as (_, store):
            assert ignored(1) == "armed 'OFF': It was retained."
            broker.publish(f"{YARD}/snooze/set", "ON", retain=True)
            assert ignored(2) == "snooze 'ON': It was retained."
            monkeypatch.setattr(home_assistant, "STALE_S", 0.0)
            broker.publish(f"{YARD}/armed/set", "OFF")
            assert ignored(3) == "armed 'OFF': It came too late."
    assert {text for topic, text in messages if topic == f"{YARD}/armed"} == {"ON"}


def test_a_command_that_was_read_just_before_the_broker_went_is_not_obeyed_later(site, monkeypatch):
    add_broker(site, "home", 1883, home_assistant=True)
    config = site.read_config().notifications.mqtt["home"]
    with editing(site.config_path) as document:
        del entry(document, "notifications")["mqtt"]
    with running_store(site) as (service, store):
        context = service.observers[0].notice_context
        bridge = home_assistant.HomeAssistantBridge("home", config, "main", context)
        bridge.receive(f"{YARD}/armed/set", b"OFF", retained=False, since_s=time.time())
        monkeypatch.setattr(home_assistant, "STALE_S", 0.0)
        bridge.obey()
        assert trail(store) == [("ignored a command", "armed 'OFF': It came too late.")]
        assert store.quiet_state("yard").armed


def test_renames_keep_the_device_and_its_entities_and_a_namesake_gets_its_own(site, broker):
    def topics():
        return {id: each.get("state_topic") for id, each in entities(messages).items()}

    add_broker(site, "home", broker.port, home_assistant=True)
    with broker.subscription() as messages:
        with running_store(site):
            eventually(lambda: len(topics()) == 11 + 10, "both scenes' entities")
        before = topics()
        rename(site, "yard", "north", "gate")
        rename(site, "yard", None, "court")
        finish_renames(site, None)
        new = [NewCamera(CameraId(scene, "north"), "scripted") for scene in ("yard", "court")]
        add_cameras(site, new, None)
        with running_store(site):
            eventually(lambda: len(topics()) == 11 + 10 + 10 + 1, "the new entities")
        moved = {id: topic and topic.replace("/yard/", "/court/") for id, topic in before.items()}
        assert moved.items() <= topics().items()
        assert entities(messages)[f"{YARD}/cameras/north"]["name"] == "Camera gate"
    assert all(text for topic, text in messages if topic.endswith("/config"))


def test_without_the_option_a_broker_shows_arming_but_commands_nothing(site, broker):
    add_broker(site, "home", broker.port)
    with broker.subscription() as messages, running_store(site) as (_, store):
        shows(messages, "armed", "ON")
        broker.publish(f"{YARD}/armed/set", "OFF")
        store.snooze("yard", 60, "ann")
        shows(messages, "snooze", "ON")
        assert store.quiet_state("yard").armed
    assert not [topic for topic, _ in messages if topic.endswith(("/config", "/picture"))]


def test_entities_go_with_a_scene_removed_during_a_stop_and_with_their_broker(site, broker):
    add_broker(site, "home", broker.port, home_assistant=True)
    with broker.subscription() as messages:
        with running_store(site):
            eventually(lambda: len(entities(messages)) == 11 + 10, "both scenes' entities")
        with editing(site.config_path) as document:
            del entry(document, "scenes")["plaza"]
        broker.publish("viewfuse/scenes/plaza/picture", "its last picture", retain=True)
        with running_store(site) as (service, _):
            eventually(lambda: len(entities(messages)) == 10, "plaza's are gone")
            assert all(id.startswith(YARD) for id in entities(messages))
            assert not [t for t, text in dict(messages).items() if "/plaza/" in t and text]
            with editing(site.config_path) as document:
                del entry(document, "notifications")["mqtt"]
            service.call(
                partial(service.apply_config, ServerConfigReader(site, None).config_snapshot)
            )
            eventually(lambda: not entities(messages), "yard's are gone too")


def test_a_broker_that_forbids_discovery_says_so_and_still_carries_commands(site, tmp_path):
    broker = Mosquitto(tmp_path / "broker", rules="topic readwrite viewfuse/#\n")
    add_broker(site, "home", broker.port, home_assistant=True)
    with broker.running(), broker.subscription() as messages, running_store(site) as (_, store):
        assert "to homeassistant/" in eventually(lambda: store.targets()[0].error, "the fault")
        broker.publish(f"{YARD}/armed/set", "OFF")
        shows(messages, "armed", "OFF")
