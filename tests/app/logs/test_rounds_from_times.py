import io

import numpy as np
import pandas as pd
import pytest

import cora

SENSORS = [f"s{index}" for index in range(6)]


def read(table, **options):
    return cora.read_log(pd.read_csv(io.StringIO(table.to_csv())), **options)


def ramp(times):
    """Round i reads i and a little."""
    return pd.DataFrame(np.arange(len(times))[:, None] + np.arange(6) / 10, pd.Index(times, name="time"), SENSORS)


@pytest.mark.parametrize("step", ["h", "20min"])
@pytest.mark.parametrize("layout", ["wide", "newest first", "long"])
@pytest.mark.parametrize(("offsets", "zone"), [(True, None), (False, None), (False, "europe/paris")])
def test_the_autumn_hour_is_neither_lost_nor_doubled(step, layout, offsets, zone):
    times = pd.date_range("2023-10-28 12:00", "2023-10-29 12:00", freq=step, tz="Europe/Paris")
    table = ramp(times if offsets else times.tz_localize(None))
    table = {"wide": table, "newest first": table[::-1], "long": table.melt(ignore_index=False, var_name="id")}[layout]
    log = read(table, timezone=zone)
    assert log.values[:, 0, 0].tolist() == list(range(len(times)))
    assert list(log.times) == list(times if offsets or zone else times.tz_localize(None))


def test_a_time_that_the_zone_skips_is_left_out_and_named():
    log = read(ramp(pd.date_range("2024-03-31", periods=5, freq="h")), timezone="Europe/Paris")
    assert log.values[:, 0, 0].tolist() == [0, 1, 3, 4]
    assert "Europe/Paris skips" in log.summary[-1]
    assert log.summary[-1].endswith("(2024-03-31 02:00:00): line 3.")


def test_days_follow_the_local_clock():
    times = pd.date_range("2023-10-28", "2023-10-30 23:00", freq="h", tz="Europe/Paris")
    log = read(ramp(times), timezone="Europe/Paris", every="1d")
    assert [time.isoformat()[8:] for time in log.times] == [
        "28T00:00:00+02:00",
        "29T00:00:00+02:00",
        "30T00:00:00+01:00",
    ]
    assert log.values[:, 0, 0].tolist() == [11.5, 36, 60.5]


@pytest.mark.parametrize("seconds", [np.arange(6) * 47, np.arange(6) - 3])
def test_times_that_do_not_line_up_get_an_interval(seconds):
    times = pd.date_range("2024-01-01", periods=20, freq="5min")
    table = ramp(times).melt(ignore_index=False, var_name="sensor")
    table.index += pd.to_timedelta(seconds.repeat(20), "s")
    log = read(table)
    assert "a round is 5min" in log.summary[1]
    assert list(log.times) == list(times)
    assert log.values[:, :, 0] == pytest.approx(ramp(times).to_numpy())


def test_readings_in_one_round_are_averaged_and_empty_rounds_stay():
    table = ramp(pd.to_datetime(["2024-01-01 00:01", "2024-01-01 00:04", "2024-01-01 00:12", "2025-01-01 00:00"]))
    assert read(table, every="5min").values[:, 0, 0] == pytest.approx([0.5, np.nan, 2, 3], nan_ok=True)


def test_a_sparse_wide_table_keeps_its_rows():
    table = ramp(pd.date_range("2024-01-01", periods=200, freq="7min"))
    table = table.mask(np.random.default_rng(0).random(table.shape) < 0.5)
    assert read(table).values[:, :, 0] == pytest.approx(table.to_numpy(), nan_ok=True)


def test_a_value_holds_until_the_next_row_up_to_an_age():
    changes = [(name, "20", 0) for name in SENSORS]
    changes += [("s0", "21.5", 1), ("s0", "unavailable", 2), ("s0", "unknown", 3), ("s0", "19", 4), ("door", "on", 1)]
    table = pd.DataFrame(changes, columns=["entity_id", "state", "last_changed"])
    table["last_changed"] = [f"2024-01-01T0{hour}:00:00.000Z" for hour in table["last_changed"]]
    log = read(table, every="1h")
    assert log.sensors == SENSORS
    assert log.values[:, 0, 0] == pytest.approx([20, 21.5, np.nan, np.nan, 19], nan_ok=True)
    assert log.values[:, 1, 0].tolist() == [20] * 5
    assert read(table, hold="2h").values[:, 1, 0] == pytest.approx([20, 20, 20, np.nan, np.nan], nan_ok=True)


@pytest.mark.parametrize("order", [1, -1])
def test_an_empty_repeat_of_a_row_erases_no_reading(order):
    table = ramp(pd.date_range("2024-05-01", periods=8, freq="h"))
    log = read(pd.concat([table, table[2:4] * np.nan][::order]))
    assert log.values[:, :, 0].tolist() == table.to_numpy().tolist()
