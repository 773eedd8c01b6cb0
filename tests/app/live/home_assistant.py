"""Runs Home Assistant's core, MQTT, sensors and recorder, under its own Python: home_assistant.py FOLDER PORT.

For each line of input it prints its entities, with their states and the sums of their statistics, as JSON.
"""

import asyncio
import json
import logging
import sys
from datetime import timedelta

from homeassistant import bootstrap, config_entries, core, loader
from homeassistant.components import recorder
from homeassistant.components.sensor.recorder import compile_statistics
from homeassistant.helpers.recorder import async_initialize_recorder, session_scope
from homeassistant.setup import async_setup_component
from homeassistant.util.dt import utcnow


async def start(folder, port):
    hass = core.HomeAssistant(folder)
    hass.config.skip_pip = True
    loader.async_setup(hass)
    hass.config_entries = config_entries.ConfigEntries(hass, {})
    await bootstrap.async_load_base_functionality(hass)
    hass.config.components.update({"http", "file_upload"})  # only MQTT's set-up dialog needs them
    async_initialize_recorder(hass)
    for name in ("recorder", "sensor", "mqtt"):
        assert await async_setup_component(hass, name, {"recorder": {"commit_interval": 0}})
    if not hass.config_entries.async_entries("mqtt"):
        entry = config_entries.ConfigEntry(
            domain="mqtt",
            data={"broker": "127.0.0.1", "port": int(port), "protocol": "5"},
            title="test",
            source="user",
            version=2,
            minor_version=1,
            options={},
            unique_id=None,
            discovery_keys={},
            subentries_data=(),
        )
        await hass.config_entries.async_add(entry)
    await hass.async_start()
    return hass


def sums(hass):
    with session_scope(hass=hass) as session:
        compiled = compile_statistics(hass, session, utcnow() - timedelta(hours=1), utcnow(), {})
    return {each["meta"]["statistic_id"]: each["stat"].get("sum") for each in compiled.platform_stats}


async def main():
    hass = await start(*sys.argv[1:])
    database = recorder.get_instance(hass)
    while await asyncio.to_thread(sys.stdin.readline):
        await database.async_block_till_done()
        summed = await database.async_add_executor_job(sums, hass)
        entities = {
            each.name.split(maxsplit=2)[-1]: {**each.attributes, "state": each.state, "sum": summed.get(each.entity_id)}
            for each in hass.states.async_all()
        }
        print(json.dumps(entities), flush=True)
    await hass.async_stop()


logging.basicConfig(level=logging.WARNING)
asyncio.run(main())
