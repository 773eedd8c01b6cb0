"""A live task and the real Home Assistant. docs/development.md says how to run this."""

import contextlib
import json
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest

from cora.aggregation.task import Channel
from cora.live.setup.mosquitto import program
from cora.live.station.results import stored_rows
from cora.live.trial import free_port, trial
from cora.parties.cards import STATION
from support import cora

PYTHON = os.environ.get("CORA_HOME_ASSISTANT")
CHANNELS = (
    Channel("energy", 0, 10, 0.001, kind="amount", unit="kWh"),
    Channel("gas", 0, 10, 0.001, kind="amount", unit="m3"),
    Channel("warmth", 0, 40, 0.1, unit="Cel"),
)
UNAVAILABLE_AFTER = 33


@contextlib.contextmanager
def home_assistant(live, port):
    command = [PYTHON, Path(__file__).with_name("home_assistant.py"), live.path / "home", str(port)]
    with (
        (live.path / "home.log").open("a") as log,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, text=True) as process,
    ):

        def entities():
            print(file=process.stdin, flush=True)
            time.sleep(0.2)
            return json.loads(process.stdout.readline() or pytest.fail(live.log("home")))

        yield entities


@pytest.mark.skipif(not PYTHON, reason="CORA_HOME_ASSISTANT names no Python that has Home Assistant")
def test_its_energy_sum_survives_outages_and_stale_or_dropped_entities_go(mosquitto):
    with trial(3, 1, 1, channels=CHANNELS, protocol="sum") as live:
        port, use, config = free_port(), live.path / "use", live.path / "own.conf"
        config.write_text(f"listener {port} 127.0.0.1\nallow_anonymous true\n")

        def start_own_broker():
            live.processes["own"] = subprocess.Popen([program(), "-c", config], stderr=subprocess.DEVNULL)

        def rounds(count, amount):
            use.write_text(json.dumps({"energy": amount, "gas": 0.5, "warmth": 21}))
            before = len(live.results())
            live.wait_for(lambda: len(live.results()) >= before + count * len(CHANNELS), "rounds")

        def has_all(entities):
            stored = sum(row.total or 0 for row in stored_rows(live.folder(STATION)) if row.channel == "energy")
            return stored > 0 and entities().get("energy cumulative", {}).get("sum") == pytest.approx(stored)

        start_own_broker()
        (live.path / "home").mkdir()
        (live.path / "home/configuration.yaml").touch()
        for name in ("node-1", "node-2", "node-3"):
            live.start(name, "--command", f"cat {use}")
        live.start("root")
        live.start(STATION, "--publish-to", f"mqtt://127.0.0.1:{port}")
        rounds(3, 0)
        with home_assistant(live, port) as entities:
            live.wait_for(lambda: entities().get("warmth estimate", {}).get("state") == "21.0", "discovery")
            classes = {
                name: (each.get("device_class"), each.get("unit_of_measurement")) for name, each in entities().items()
            }
            assert classes["gas cumulative"] == ("gas", "m³")
            assert classes["warmth estimate"] == ("temperature", "°C")
            rounds(3, 1.001)
            live.stop("own", signal.SIGKILL)
            rounds(4, 2.002)
            start_own_broker()
            rounds(3, 0)
            live.wait_for(lambda: has_all(entities), "the sum after the broker's outage")
        rounds(4, 3.003)
        rounds(3, 0)
        with home_assistant(live, port) as entities:
            live.wait_for(lambda: has_all(entities), "the sum after Home Assistant's outage")
            cora("offer", live.path / STATION, "--drop", "warmth")
            cora("accept", live.path / STATION, "--yes")
            live.wait_for(lambda: not any("warmth" in name for name in entities()), "the dropped entities to go")
            assert entities()["energy cumulative"]["state"] != "unavailable"
        live.stop(STATION, signal.SIGKILL)
        time.sleep(UNAVAILABLE_AFTER)
        with home_assistant(live, port) as entities:
            live.wait_for(lambda: "restored" not in entities().get("energy cumulative", ["restored"]), "discovery")
            time.sleep(3)  # for the retained rows to arrive
            assert {each["state"] for each in entities().values()} == {"unavailable"}
        assert not [line for line in live.log("home").splitlines() if "sensor" in line or "template" in line]
