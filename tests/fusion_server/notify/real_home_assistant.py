"""A real server, broker and Home Assistant. `make home-assistant` installs that and runs this.

The file's name keeps it out of the usual run, since Home Assistant needs a Python of its own.
"""

import base64
import json
import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

from tests.support.console import with_token
from tests.support.pictured import blue_picture
from tests.support.processes import eventually, viewfuse
from tests.support.receivers import Mosquitto
from tests.support.scripted import ScriptedEdge, make_site, serving

DRIVER = Path(__file__).parents[2] / "support" / "home_assistant.py"


@contextmanager
def home_assistant(folder, port):
    """Gives a function that calls a service, if it is given one, and returns all entities."""
    folder.mkdir()
    (folder / "configuration.yaml").touch()
    command = [os.environ["HOME_ASSISTANT_PYTHON"], "-I", DRIVER, folder, str(port)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (folder / "log").open("w") as log, subprocess.Popen(command, stderr=log, **pipes) as hass:

        def ask(*call):
            print(json.dumps(call), file=hass.stdin, flush=True)
            answer = hass.stdout.readline()
            assert answer, (folder / "log").read_text()
            return json.loads(answer)

        yield ask


def test_home_assistant_shows_a_scene_and_arms_snoozes_and_acknowledges_it(tmp_path):
    def shows(entity, state):
        return eventually(
            lambda: (found := hass().get(entity, {})).get("state") == state and found,
            f"{entity} is {state}",
        )

    def quiet():
        return api.get("/scenes/yard").json()["quiet"]

    site, broker = make_site(tmp_path / "site", {"yard": ["north"]}), Mosquitto(tmp_path / "broker")
    address = f"mqtt://127.0.0.1:{broker.port}"
    assert not viewfuse(
        "notify", "add", site.folder, "hass", address, "--home-assistant"
    ).returncode
    with broker.running(), home_assistant(tmp_path / "hass", broker.port) as hass:
        assert hass() == {}
        with serving(site) as server, ScriptedEdge(site, "yard/north", answer=blue_picture) as edge:
            api = with_token(site, "admin")
            shows("sensor.yard_state", "watching")
            shows("binary_sensor.yard_event", "off")
            shows("binary_sensor.yard_camera_north", "off")
            assert int(hass()["sensor.yard_coverage"]["state"]) >= 80
            assert [entity["device"] for entity in hass().values()] == ["yard"] * 10

            edge.bolt(3)
            shows("binary_sensor.yard_event", "on")
            shows("binary_sensor.yard_event", "off")
            notice = hass()["event.yard_notice"]
            (cause,) = api.get(f"/events/{notice['id']}").json()["causes"]
            assert (notice["event_type"], notice["reasons"]) == ("closed", [cause["reason"]])
            shows("sensor.yard_reason", cause["reason"])
            jpeg = base64.b64decode(hass()["image.yard_last_event"]["jpeg"])
            assert jpeg.startswith(b"\xff\xd8\xff")
            hass("button", "press", "button.yard_acknowledge")
            eventually(lambda: not api.get("/status").json()["alarms"]["count"], "acknowledged")

            hass("switch", "turn_off", "switch.yard_armed")
            shows("switch.yard_armed", "off")
            assert quiet()["by_hand"]["who"] == "mqtt:hass"
            assert viewfuse("arm", site.folder).returncode == 0
            shows("switch.yard_armed", "on")
            hass("switch", "turn_on", "switch.yard_snooze")
            shows("switch.yard_snooze", "on")
            assert quiet()["snooze"]["who"] == "mqtt:hass"

            edge.condition = "dark"
            assert shows("binary_sensor.yard_camera_north", "on")["cause"] == "dark"
            shows("sensor.yard_state", "blind")
            shows("binary_sensor.yard_event", "unknown")
            server.process.kill()
            eventually(lambda: {e["state"] for e in hass().values()} == {"unavailable"}, "it died")
        names = hass().keys()
        assert not viewfuse("camera", "rename", site.folder, "yard/north", "gate").returncode
        assert not viewfuse("scene", "rename", site.folder, "yard", "court").returncode
        with serving(site), ScriptedEdge(site, "court/gate"):
            shows("binary_sensor.yard_camera_north", "off")
            hass("switch", "turn_off", "switch.yard_armed")
            shows("switch.yard_armed", "off")
            assert hass().keys() == names
            assert {entity["device"] for entity in hass().values()} == {"court"}
    log = (tmp_path / "hass" / "log").read_text()
    assert not [line for line in log.splitlines() if "mqtt" in line.lower() or "ERROR" in line]
