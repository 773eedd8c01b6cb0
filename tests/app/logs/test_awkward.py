"""The awkward files of ../shared, `cora inspect`, and reading where the process is short of something."""

import resource
import shlex
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import cora as library
from cora.logs import LogError
from support import cora, data

WIDE = pd.DataFrame(np.random.default_rng(0).normal(20, 1, (9, 6)).round(2)).add_prefix("s").rename_axis("time")


@pytest.mark.parametrize(
    ("name", "rounds", "sensors", "first_time", "means"),
    [
        ("day_rows_fleet.csv", 96, 6, "2024-05-13", [0.35]),
        ("day_rows_one_meter.csv", 144, 1, "2024-05-13", [0.1]),
        ("yr_mo_dy.txt", 12, 6, "1971-01-01", [12]),
        ("dwd_hourly.txt", 12, 6, "2024-05-13", [13]),
        ("period_text.csv", 12, 6, "2024-05-13", [3.5]),
        ("day_serials.csv", 8, 6, "2024-05-13", [3.5]),
        ("numeric_ids_header.csv", 6, 8, "0", [64]),
        ("headerless_long.txt", 12, 6, "2023-11-14", [23.75, 2.935, 54]),
        ("quantities_pooled.csv", 6, 6, "2024-05-13", [7, 2.5, 0.8, 3.5, 13.5]),
        ("grafana_repeated_names.csv", 12, 6, "2024-05-13", [0.055, 9350, 0]),
        ("grafana_short.csv", 60, 7, "2024-03-13", [1003.2857]),
        ("site_codes.csv", 6, 6, "2024-05-13", [9]),
        ("export.zip", 12, 6, "2024-05-13", [3.5]),
    ],
)
def test_awkward_files(name, rounds, sensors, first_time, means):
    log = library.read_log(data(f"data/awkward/{name}"))
    assert log.values.shape == (rounds, sensors, len(means))
    assert str(log.times[0]).startswith(first_time)
    assert np.nanmean(log.values[0], axis=0) == pytest.approx(means)


def test_a_channel_keeps_a_name_that_says_more_than_its_quantity():
    log = library.read_log(data("data/awkward/quantities_pooled.csv"))
    assert log.channels == ["cloud_cover", "sunshine", "humidity", "temp_min", "temp_max"]


def test_a_loggers_code_is_missing():
    assert np.nanmean(library.read_log(data("data/awkward/toa5_7999.dat")).values[4]) == 2400


@pytest.mark.parametrize(("name", "message"), [("nem12.csv", "NEM12"), ("isd.csv", "flag")])
def test_awkward_files_that_are_refused(name, message):
    with pytest.raises(LogError, match=message):
        library.read_log(data(f"data/awkward/{name}"))


def test_inspect_shows_each_column_and_options_that_give_the_same_layout(tmp_path):
    long = WIDE.melt(ignore_index=False, var_name="where", value_name="level")
    long.assign(lat=48.1, remark="fine\x1b[2J").to_csv(tmp_path / "log.csv")
    shown = cora("inspect", tmp_path / "log.csv").stdout
    lines = [" ".join(line.split()) for line in shown.splitlines()]
    assert "2 where s0 names the sensor" in lines
    assert "4 lat 48.1 left out, with coordinates" in lines
    assert " ".join(["0", *(f"{value:g}" for value in WIDE.iloc[0]), "6", f"{WIDE.iloc[0].mean():.8g}"]) in lines
    assert "\x1b" not in shown
    options = shlex.split(shown.split("same layout: ")[1].splitlines()[0])
    assert options == ["--time", "time", "--sensor", "where", "--value", "level"]
    assert "6 sensors (s0, s1, s2" in cora("inspect", tmp_path / "log.csv", *options).stdout


def test_inspect_shows_the_columns_of_a_refused_log(tmp_path):
    WIDE.to_csv(tmp_path / "log.csv", sep=";", decimal=",", float_format="%.3f")
    result = cora("inspect", tmp_path / "log.csv", ok=False)
    assert "the time" in result.stdout
    assert "--decimal" in result.stderr


def test_a_closed_standard_input_is_named(monkeypatch):
    monkeypatch.setattr(sys, "stdin", None)
    with pytest.raises(LogError, match="standard input is closed"):
        library.read_log("-")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
def test_parquet_is_read_under_a_cap_on_memory(tmp_path):
    WIDE.to_parquet(tmp_path / "log.parquet")
    command = [sys.executable, "-m", "cora", "inspect", tmp_path / "log.parquet"]
    cap = lambda: resource.setrlimit(resource.RLIMIT_AS, (4 * 10**9,) * 2)  # noqa: E731
    assert "9 rounds" in subprocess.run(command, preexec_fn=cap, capture_output=True, text=True, check=True).stdout
