"""Runs in Home Assistant's own Python: its core and MQTT integration, with no web server.

Each line of input is a JSON list: a service's domain and name and an entity, or nothing. Each is
answered with one line, of all entities as Home Assistant then has them.
"""

import asyncio
import base64
import json
import logging
import sys
from unittest.mock import Mock

from homeassistant import bootstrap, config_entries, core, loader
from homeassistant.helpers import device_registry, entity_registry
from homeassistant.setup import async_setup_component


async def start(folder, port):
    hass = core.HomeAssistant(folder)
    hass.config.skip_pip = True
    loader.async_setup(hass)
    hass.config_entries = config_entries.ConfigEntries(hass, {})
    await bootstrap.async_load_base_functionality(hass)
    # The web server would look for the machine's address on the network.
    hass.http = Mock()
    for component in ("http", "file_upload"):
        hass.config.components.add(component)
    assert await async_setup_component(hass, "homeassistant", {})
    await hass.async_start()
    flows = hass.config_entries.flow
    form = await flows.async_init("mqtt", context={"source": "user"})
    other = {"set_client_cert": False, "set_ca_cert": "off", "transport": "tcp"}
    broker = {"broker": "127.0.0.1", "port": int(port), "other_settings": other}
    done = await flows.async_configure(form["flow_id"], broker)
    assert done["type"] == "create_entry", done
    return hass


async def entities(hass):
    found = {}
    for state in hass.states.async_all():
        entity = entity_registry.async_get(hass).async_get(state.entity_id)
        device = device_registry.async_get(hass).async_get(entity.device_id)
        found[state.entity_id] = {**state.attributes, "state": state.state, "device": device.name}
        if state.domain == "image":
            jpeg = await hass.data["image"].get_entity(state.entity_id).async_image()
            found[state.entity_id]["jpeg"] = base64.b64encode(jpeg or b"").decode()
    return found


async def main():
    logging.basicConfig(level=logging.WARNING)
    hass = await start(*sys.argv[1:])
    while line := await asyncio.to_thread(sys.stdin.readline):
        if call := json.loads(line):
            await hass.services.async_call(*call[:2], {"entity_id": call[2]}, blocking=True)
        print(json.dumps(await entities(hass), default=str), flush=True)
    await hass.async_stop()


asyncio.run(main())
