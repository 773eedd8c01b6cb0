"""The metrics, publishing and exports."""

import contextlib
import io
import json
import re
import tracemalloc
import urllib.request

import pandas as pd
import pytest
from prometheus_client.parser import text_string_to_metric_families
from simulation import INTERVAL, START

from cora.aggregation.task import Channel
from cora.basestation.results import Row
from cora.live.files.documents import Broker, write_toml
from cora.live.files.store import Store
from cora.live.station import results
from cora.live.station.feeds import Wanted
from cora.live.trial import free_port
from cora.parties.cards import STATION
from support import ROOT, cora, rows

ENERGY = Channel("energy", 0, 10, 0.001, kind="counter", unit="kWh")
ODD = Channel("<b>=a/b+#", 0, 100, 0.01)
COMMUNITY = {"nodes": 12, "channels": (ENERGY, ODD), "groups": ("north", "south")}


@pytest.fixture
def community(make_publishing_world):
    return make_publishing_world(0.5, **COMMUNITY)


def samples(port):
    with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as response:
        families = list(text_string_to_metric_families(response.read().decode()))
    return {(sample.name, *sample.labels.values()): sample.value for each in families for sample in each.samples}


def test_metrics_hold_totals_groups_and_the_last_results_time(community):
    found = samples(community.port)
    assert (found["cora_aggregate", "energy"], found["cora_aggregate", "energy", "north"]) == (6, 3)
    assert (found["cora_readings", ODD.name], found["cora_uncertainty", "energy"]) == (12, 0)
    community.read = lambda name: None
    community.run(1)
    community.kill(STATION)
    community.start(STATION)
    found = samples(community.port)
    assert ("cora_aggregate", "energy") not in found
    assert found["cora_status", "energy", "withheld"] == 1
    assert found["cora_last_result_timestamp_seconds", "energy"] == START + INTERVAL


def test_metrics_hold_percentiles_and_all_that_the_dashboard_asks_for(make_world):
    world, port = make_world(started=False, protocol="histogram"), free_port()
    world.read, world.wanted = lambda name: 100 * int(name[-1]), Wanted(site=("127.0.0.1", port))
    world.start(*world.everyone)
    world.publish(world.folder(STATION).topics.up(STATION, "root"), b"junk")
    world.run(6)
    found = samples(port)
    assert found["cora_percentile", "level", "50"] == pytest.approx(350, abs=60)
    assert found["cora_percentile", "level", "10"] < found["cora_percentile", "level", "90"]
    asked = set(re.findall(r"cora_\w+", json.dumps(json.loads((ROOT / "examples" / "grafana.json").read_text()))))
    assert len(asked) > 8
    assert asked <= {name for name, *_ in found}


def test_results_are_not_published_on_somebody_elses_broker(make_world):
    folder = make_world(started=False).folder(STATION)
    write_toml(folder.broker_file, Broker(url="mqtts://broker.invalid"))
    with pytest.raises(ValueError, match="would read the results"):
        Wanted(publish=True).check(folder)


def test_an_export_has_the_columns_of_a_replay(community, tmp_path):
    exported = cora("station", community.path / STATION, "--export", "--report", tmp_path / "page.html").stdout
    table = pd.read_csv(io.StringIO(exported))
    replayed = rows("simulate", "--nodes", 6, "--rounds", 1, "--engine", "plain")
    assert [name for name in table if name not in ("group", "arrears")] == [
        name for name in replayed if name not in ("truth", "group")
    ]
    assert table["total"].tolist() == [6, 6, 3, 3, 3, 3] * 2
    assert "energy (kWh) by round" in (tmp_path / "page.html").read_text()


def test_an_export_holds_one_part_at_a_time_and_all_parts_have_every_column(make_world, tmp_path, monkeypatch):
    folder = make_world(started=False).folder(STATION)
    monkeypatch.setattr(results, "_PART_ROWS", 500)

    def peak_after_adding(numbers, extras=None):
        with contextlib.closing(Store(folder.state_file, folder.owner)) as store:
            store.save(None, [Row(each, each / 2, "level", 1.0, 1.0, "ok", 0, 6, extras) for each in numbers])
        tracemalloc.start()
        results.export(folder, tmp_path / "all.csv")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    small = peak_after_adding(range(0, 2000, 2))
    assert peak_after_adding(range(2000, 12_000), {"median": 2}) < 2 * small
    table = pd.read_csv(tmp_path / "all.csv", parse_dates=["time"])
    assert (len(table), table["median"].sum(), table["time"].dtype.kind) == (11_000, 20_000, "M")


def test_a_vector_has_rows_for_its_elements_and_is_drawn(make_world, tmp_path):
    world = make_world(channels=(Channel("load", 0, 10, 1, length=3),), protocol="sum")
    world.read = lambda name: [1, 2, 3] if world.elapsed >= INTERVAL else None
    world.run(2)
    cora("station", world.path / STATION, "--output", tmp_path / "all.parquet", "--report", tmp_path / "page.html")
    totals = pd.read_parquet(tmp_path / "all.parquet").dropna(subset="total").set_index("channel")["total"]
    assert totals.to_dict() == {"load[0]": 6, "load[1]": 12, "load[2]": 18}
    assert re.search(r"2 rounds; 1 have no answer.*Each entry", (tmp_path / "page.html").read_text(), re.DOTALL)
