"""Columns are averaged together only when their names or their readings show that they are one fleet."""

import io
import re
import shlex
import tarfile
import zlib

import numpy as np
import pandas as pd
import pytest

import cora as library
from cora.logs import LogError
from support import cora, data

TIMES = pd.date_range("2024-05-13", periods=48, freq="15min", name="time")
PLACES = ["Aberg", "Birch", "Cliff", "Dune", "Elm", "Ford", "Glen", "Heath"]


def table(*parts):
    """Each part has names, their level, and how much they sway as a share of it."""
    random = np.random.default_rng(zlib.crc32(str(parts).encode()))
    columns = {}
    for names, level, sway in parts:
        for name in names.split(",") if isinstance(names, str) else names:
            columns[name] = (level * np.exp(random.normal(0, sway, len(TIMES)))).round(3)
    return pd.DataFrame(columns, TIMES)


def numbered(form, count, first=1):
    return [form.format(number) for number in range(first, first + count)]


def at(form, count=6):
    return [form.format(place) for place in PLACES[:count]]


def counter(place, ways=("to town", "to port"), total_first=True):
    parts = table(([f"{place} {way}" for way in ways], 30, 0.5)).round()
    parts.insert(0 if total_first else len(ways), place, parts.sum(axis=1))
    return parts


def long(wide):
    return wide.melt(ignore_index=False, var_name="name")


CELLS = numbered("Cell {:02}", 16)
PACK = ("Pack", 53, 0.01), ("Amps", 12, 0.6), ("SoC", 71, 0.1), ("Highest,Lowest", 3.3, 0.01), ("Delta", 0.01, 0.4)
STRINGS = [f"WR{inverter} Pdc{string}" for inverter in range(1, 4) for string in range(1, 4)]
# Each with the columns that make its first channel.
READ = {
    "cells and their pack": (table((CELLS, 3.3, 0.01), *PACK), CELLS),
    "cells among more others": (
        table((CELLS[:6], 3.3, 0.01), *PACK, ("Ah,Cycles", 200, 0.02), ("Fet", 30, 0.1)),
        CELLS[:6],
    ),
    "cells with a quantity": (
        table((numbered("Cell {} Voltage", 8), 3.3, 0.01), ("Pack Voltage,Charger Voltage", 27, 0.01)),
        numbered("Cell {} Voltage", 8),
    ),
    "cells and fewer probes": (table((CELLS, 3.3, 0.01), (numbered("NTC{}", 4), 4.1, 0.05)), CELLS),
    "strings and inverters": (table((STRINGS, 900, 0.5), (numbered("WR{} Pac", 3), 2600, 0.5)), STRINGS),
    "rooms and a house's use": (
        table((numbered("T{}", 9), 20, 0.05), (numbered("RH_{}", 9), 45, 0.1), ("Appliances,lights,T_out", 30, 0.6)),
        numbered("T{}", 9),
    ),
    "counters, each with a total": (pd.concat(map(counter, PLACES), axis=1), PLACES),
    "totals after their lanes": (
        pd.concat([counter(place, [f"{place[0]}{n}x" for n in range(3)], False) for place in PLACES], axis=1),
        PLACES,
    ),
    "totals before all their parts": (
        pd.concat(map(counter, PLACES), axis=1).sort_index(axis=1, key=lambda names: names.str.len()),
        PLACES,
    ),
    "cells among others of their size": (
        table((CELLS[:6], 3.3, 0.01), ("Hi,Lo,Nom,Ah,Aux,Fet,Bal", 4, 0.02)),
        CELLS[:6],
    ),
    "a data logger's other unit": (
        table((numbered("10{} (C)", 8), 30, 0.02), ("109 (VDC)", 24, 0.02)),
        numbered("10{} (C)", 8),
    ),
    "units at the end": (table((at("{}_kWh"), 2, 0.4), ("Gas_m3,Water_m3", 1, 0.4)), at("{}_kWh")),
    "one busy place": (table((PLACES[:7], 200, 0.6), (PLACES[7:], 1800, 0.6)), PLACES),
    "one idle place": (table((PLACES[:7], 200, 0.6), (PLACES[7:], 3, 0.6)), PLACES),
    "meters, of which two export": (table((PLACES, 0.4, 0.8), (at("{} export", 2), 0.5, 0.8)), PLACES),
    "an unknown unit": (table((at("{} (m3/h)"), 5, 0.3), (at("{} (l/s)", 3), 4, 0.3)), at("{} (m3/h)")),
    "a target among readings": (table((at("{} temp"), 20, 0.05), ("Elm temp target", 21, 0.05)), at("{} temp")),
    "a named total": (table((at("{} power", 7), 200, 0.5), ("Total power", 1500, 0.2)), at("{} power", 7)),
    "places with unlike levels": (table(*(([place], 1.7**n, 0.6) for n, place in enumerate(PLACES))), PLACES),
    "serial numbers": (
        table((numbered("DEBE0{}", 7, 10), 20, 0.5), (numbered("DENW1{}", 2, 40), 25, 0.5)),
        numbered("DEBE0{}", 7, 10) + numbered("DENW1{}", 2, 40),
    ),
    "numbered sensors of any size": (table(*(([f"s{n}"], 10**n, 0.1) for n in range(6))), numbered("s{}", 6, 0)),
}


@pytest.mark.parametrize("kind", READ)
def test_the_fleet_is_found_and_the_rest_is_named(kind):
    frame, fleet = READ[kind]
    log = library.read_log(frame)
    assert np.nanmean(log.values[:, :, 0], axis=1) == pytest.approx(frame[fleet].mean(axis=1).to_numpy())
    if others := frame.shape[1] - len(log.names):
        assert any(sentence.startswith("Left out") for sentence in log.summary), others


def test_a_column_of_sensors_keeps_those_that_read_alike():
    rooms = table((numbered("room{}", 6), 20, 0.05), ("hall", 18, 0.05))
    assert len(library.read_log(long(rooms)).sensors) == 7
    assert library.read_log(long(READ["cells and their pack"][0])).sensors == CELLS


UNCLEAR = {
    "a small pack": table((CELLS[:4], 3.3, 0.01), *PACK[:3]),
    "one inverter": table(("Udc", 410, 0.05), ("Uac", 230, 0.004), ("Pac,Pdc", 900, 0.7), ("Eta,Hz", 70, 0.001)),
    "one device's voltages": table(
        ("pv_voltage,bus_voltage", 380, 0.05),
        ("grid_voltage,load_voltage", 230, 0.01),
        ("cell_voltage,aux_voltage", 3.3, 0.01),
        ("frequency,temperature", 50, 0.01),
    ),
    "three meters' directions": table((at("{} in", 3) + at("{} out", 3), 40, 0.5)),
    "both sides of four inverters": table((numbered("inv{}_ac_power", 4) + numbered("inv{}_dc_power", 4), 900, 0.5)),
    "two small families": table((numbered("U{}", 3), 23, 0.01), (numbered("I{}", 3), 16, 0.4)),
    "two families": table((numbered("V{}", 6), 3.3, 0.01), (numbered("R{}", 6, 11), 2, 0.01)),
    "a stranger among rooms": table((PLACES, 20, 0.05), ("Druck", 101, 0.01)),
    "a logger's inputs": table((numbered("CH{}", 5), 20, 0.05), ("CH6,CH7", 1013, 0.01)),
    "two inverters' quantities": table(
        *((f"A_{name},B_{name}", 3**n, 0.1) for n, name in enumerate(["f", "Iac", "Idc", "Eta", "Uac", "Pac", "Etot"]))
    ),
    "a home's flows": table(
        ([f"{side} power" for side in ("PV", "Grid", "Load", "Backup", "Heater", "Car")], 500, 0.5)
    ),
    "five cells and their extremes": table((CELLS[:5], 3.3, 0.01), ("Vmax,Vmin", 3.3, 0.01)),
    "a weather station": table(("Wind,Temp,Rain", 5, 0.3), ("Gusts,Evap,Soil", 4, 0.3), ("Sun,Haze,Feel", 30, 0.3)),
    "symbols": table(("HA,HB,HC", 1, 0.4), ("LA,LB,OT", 3, 0.4), ("MA,MB,MC", 9, 0.4)),
    "a small pack, in rows": long(table((CELLS[:4], 3.3, 0.01), ("Pack,Amps", 9, 0.01))),
    "one device's, in rows": long(table(("Udc,Uac", 300, 0.01), ("Pac,Pdc", 4000, 0.7), ("Iac,Idc", 9, 0.7))),
}


@pytest.mark.parametrize("kind", UNCLEAR)
def test_without_evidence_the_refusal_prints_options_that_work(kind, tmp_path):
    frame = UNCLEAR[kind]
    frame.to_csv(path := tmp_path / "log.csv")
    with pytest.raises(LogError, match=r"nothing shows .* --value") as refusal:
        library.read_log(path)
    everything = shlex.split(str(refusal.value).split(" leaves with ")[1])
    assert f"{frame.select_dtypes('number').size // len(TIMES)} sensors" in cora("inspect", path, *everything).stdout
    if example := re.search("as in (.*);", str(refusal.value)):
        assert re.search(r"\b[2-6] sensors .* 1 channel", cora("inspect", path, *shlex.split(example[1])).stdout)


def test_columns_that_the_user_names_are_taken():
    assert library.read_log(UNCLEAR["a stranger among rooms"], value="*").values.shape == (48, 9, 1)
    assert library.read_log(READ["cells and their pack"][0], value=["Cell*", "Lowest"]).values.shape == (48, 17, 1)
    counters = READ["counters, each with a total"][0]
    assert library.read_log(counters, channel="in=* to town").sensors == at("{} to town", 8)


def test_a_column_that_the_user_names_holds_sensors_and_inspect_states_what_it_read(tmp_path):
    long(READ["cells and their pack"][0]).to_csv(path := tmp_path / "log.csv")
    assert len(library.read_log(path, sensor="name").sensors) == 22
    stated = re.search("same layout: (.*)", cora("inspect", path).stdout)[1]
    assert "16 sensors" in cora("inspect", path, *shlex.split(stated)).stdout


def test_a_counters_parts_in_rows_are_left_out():
    counters = READ["counters, each with a total"][0].iloc[:, :12]
    assert library.read_log(long(counters).rename(columns={"value": "count"})).sensors == PLACES[:4]


def test_a_column_of_directions_names_quantities():
    ways = {way: long(table((PLACES[:4], len(way), 0.5))) for way in ("in", "out")}
    log = library.read_log(pd.concat(ways, names=["way"]).reset_index())
    assert (log.sensors, log.channels) == (PLACES[:4], ["in", "out"])


def test_a_channel_keeps_its_closing_bracket():
    frame = table((numbered("PV{} input voltage(V)", 6), 600, 0.1), (numbered("PV{} input current(A)", 6), 9, 0.1))
    assert library.read_log(frame).channels == ["input voltage(V)", "input current(A)"]


def test_points_among_hundreds_may_set_off_thousands(tmp_path):
    frame = table((numbered("s{}", 6), 1000, 0.3)).round()
    frame.map(lambda count: f"{count:,.0f}".replace(",", ".")).to_csv(path := tmp_path / "log.csv")
    with pytest.raises(LogError, match="thousands; pass --decimal ,"):
        library.read_log(path)
    assert library.read_log(path, decimal=",").values[:, :, 0] == pytest.approx(frame.to_numpy())


def test_a_header_alone_is_no_table(tmp_path):
    (tmp_path / "log.csv").write_text(",".join(["time", *numbered("Bay {} humidity", 6)]) + "\n")
    with pytest.raises(LogError, match="no table"):
        library.read_log(tmp_path / "log.csv")


@pytest.mark.parametrize("count", [9, 6])
@pytest.mark.parametrize("form", ["{}", "{}_temp", "temp_{}"])
def test_a_groups_pattern_outranks_the_guess(count, form):
    east, west = (numbered(form.format(side + "{}"), count, 0) for side in ("east", "west"))
    frame = table((east, 20, 0.05), (west, 30, 0.05), ("uptime", 9000, 0.1))
    groups = {side: form.format(side + "*") for side in ("east", "west")}
    answers = library.run(frame, group=groups, protocol="sum", engine="plain")
    assert answers["count"][:3].tolist() == [2 * count, count, count]
    assert answers["estimate"][answers["group"] == "west"].to_numpy() == pytest.approx(frame[west].mean(axis=1).array)


def test_probes_on_a_few_loggers_are_sensors_but_unknown_columns_are_not(tmp_path):
    for logger in "abc":
        table((numbered("Probe {}", 2), 20 + ord(logger), 0.05)).to_csv(tmp_path / f"{logger}.csv")
    assert library.read_log(tmp_path).values.shape == (48, 6, 1)
    for path in tmp_path.iterdir():
        path.write_text(path.read_text().replace("Probe ", "P"))
    log = library.read_log(tmp_path)
    assert (log.channels, "--channel" in log.summary[1]) == (["P1", "P2"], True)
    assert library.read_log(tmp_path, channel="heat=P?").values.shape == (48, 6, 1)


@pytest.mark.parametrize("name", ["LastUpdated", "last_updated"])
def test_a_polled_log_is_not_held_through_its_pauses(name):
    polled = long(table((PLACES, 20, 0.05)).drop(TIMES[20:30])).rename_axis(name)
    assert np.isfinite(library.read_log(polled, every="15min").values).all(axis=(1, 2)).sum() == 38
    changes = polled.sample(frac=0.4, random_state=0)
    assert np.isfinite(library.read_log(changes, every="15min").values[25]).all()


@pytest.mark.parametrize("cell", ["inf", "-Infinity", "1e999"])
@pytest.mark.parametrize("other", ["2.2", "NA"])
def test_an_infinite_cell_is_missing(cell, other, tmp_path):
    frame = table((PLACES, 2.2, 0)).astype(object)
    frame.iloc[[3, 5], 0] = cell, other
    frame.to_csv(tmp_path / "log.csv")
    answers = library.run(tmp_path / "log.csv", engine="plain")
    assert (answers["count"][3], answers["estimate"][3]) == (7, pytest.approx(2.2))


@pytest.mark.parametrize("packing", ["", "gz", "bz2", "xz"])
def test_an_archive_that_cora_cannot_open_is_named(packing, tmp_path):
    with tarfile.open(tmp_path / "logs.tar", f"w:{packing}") as archive:
        archive.addfile(tarfile.TarInfo("host.csv"), io.BytesIO())
    with pytest.raises(LogError, match="unpack it"):
        library.read_log(tmp_path / "logs.tar")


@pytest.mark.parametrize(
    ("name", "options", "rounds", "sensors", "mean"),
    [
        ("cells_with_pack_columns.csv", {}, 30, 8, 3.704),
        ("strings_with_ac_and_sun.csv", {}, 24, 8, 2594.875),
        ("total_and_directions", {}, 24, 6, 60.667),
        ("units_inside_names.csv", {}, 20, 6, 67.817),
        ("latin1_year_month.csv", {"encoding": "cp1252"}, 36, 6, 61.833),
        ("polled_by_day.csv", {}, 54, 6, 198.667),
        ("probes_on_loggers", {}, 24, 8, 23.63),
    ],
)
def test_files_in_the_shapes_of_real_exports(name, options, rounds, sensors, mean):
    log = library.read_log(data(f"data/awkward/{name}"), **options)
    assert log.values.shape == (rounds, sensors, 1)
    assert log.values[0].mean() == pytest.approx(mean, abs=5e-4)


@pytest.mark.parametrize(("name", "fix"), [("latin1_year_month.csv", "--encoding"), ("file_per_host.tar.gz", "unpack")])
def test_files_that_are_refused_for_their_bytes(name, fix):
    with pytest.raises(LogError, match=fix):
        library.read_log(data(f"data/awkward/{name}"))
