"""What the station hands to Home Assistant and Prometheus."""

import json
import re
import shutil
import subprocess
import urllib.request

import jinja2
import pytest

from cora.aggregation.task import Channel
from cora.parties.cards import STATION
from support import ROOT, cora, lacking

GAS = Channel("gas", 0, 10, 0.1, kind="counter", unit="m3")
ODD = Channel("<b>=a/b+#", 0, 100, 0.01, unit="Cel")


@pytest.fixture
def world(make_publishing_world):
    return make_publishing_world(0.1, channels=(GAS, ODD), groups=("north", "south"), protocol="sum")


def retained(world):
    last = {message.topic: message.payload for message in world.sent if message.retained}
    return {topic: json.loads(payload) for topic, payload in last.items() if payload and "offer" not in topic}


def entities(world):
    return {each["name"]: each for topic, each in retained(world).items() if topic.startswith("homeassistant/")}


def shown(world, name):
    config = entities(world)[name]
    return jinja2.Template(config["value_template"]).render(value_json=retained(world)[config["state_topic"]])


def test_each_result_is_where_discovery_says(world):
    topics, found = retained(world), entities(world)
    assert sum(bool(re.fullmatch(r"homeassistant/\w+/[\w-]+/[\w-]+/config", each, re.ASCII)) for each in topics) == 33
    assert len({config["unique_id"] for config in found.values()}) == 33
    assert not any(set(topic) & set("+#") for topic in topics)
    assert (shown(world, "north gas total"), shown(world, "north gas cumulative")) == ("0.3", "0.6")
    assert shown(world, "gas alarm") == found["gas alarm"]["payload_off"]
    assert shown(world, f"{ODD.name} estimate") == "0.1"
    for name, expected in (("gas cumulative", ("gas", "m³")), (f"{ODD.name} estimate", ("temperature", "°C"))):
        assert (found[name]["device_class"], found[name]["unit_of_measurement"]) == expected


def test_the_cumulative_total_holds_late_rows_and_outlasts_the_station(world):
    world.on_the_way = lambda topic, payload: None if topic.endswith("/to/station/root") else payload
    world.run(1.5)
    assert world.rows()[-1].status == "withheld"
    world.on_the_way = lambda topic, payload: payload
    world.run(1.5)
    assert shown(world, "gas cumulative") == "3.0"
    world.kill(STATION)
    world.start(STATION)
    world.run(1)
    assert shown(world, "gas cumulative") == "3.6"


def test_what_new_terms_have_dropped_goes_and_a_new_unit_is_a_new_sensor(world):
    before = entities(world)["gas cumulative"]["unique_id"]
    cora("offer", world.path / STATION, "--drop", ODD.name, "--drop", "south", "--unit", "gas=l")
    cora("accept", world.path / STATION, "--yes")
    world.run(0.1)
    assert len(retained(world)) == 2 + 2 * 6
    assert entities(world)["gas cumulative"]["unique_id"] != before


def promtool(*arguments, given=None):
    if not shutil.which("promtool"):
        lacking("needs promtool")
    done = subprocess.run(["promtool", *arguments], input=given, capture_output=True, check=False)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()


def test_prometheus_takes_the_metrics_and_alerts_when_they_stop(world, tmp_path):
    with urllib.request.urlopen(f"http://127.0.0.1:{world.port}/metrics") as response:
        metrics = response.read()
    promtool("check", "metrics", given=metrics)
    samples = [line.rsplit(" ", 1) for line in metrics.decode().splitlines() if not line.startswith("#")]
    series = [{"series": name, "values": f"{float(value):f}x10 stale"} for name, value in samples]
    firing = [{"labels": "{}", "value": 1}]
    checks = [
        {"expr": 'count(ALERTS{alertstate="firing"})', "eval_time": time, "exp_samples": expected}
        for time, expected in (("10m", []), ("20m", firing))
    ]
    tests = [{"interval": "1m", "input_series": series, "promql_expr_test": checks}]
    (tmp_path / "test.yml").write_text(json.dumps({"rule_files": [str(ROOT / "examples/alerts.yml")], "tests": tests}))
    promtool("test", "rules", tmp_path / "test.yml")
