"""A known fleet in a random layout and spelling comes back as it was, or is refused. It is never read otherwise."""

import gzip
import random

import numpy as np
import pandas as pd

import cora
from cora.logs import LogError

LAYOUTS = 150
PLACES = ["attic", "bath", "cellar", "den", "garage", "hall", "kitchen", "living room", "porch"]
STAMPS = ["%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%MZ", "%d/%m/%Y %H:%M", "%m/%d/%y %I:%M %p", "%d.%m.%Y %H:%M", "%Y%m%d%H"]
DATES = ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d-%b-%y", "%Y%m%d"]


def time_columns(times, pick):
    way = pick(["stamp", "period", "date and clock", "parts", "epoch", "serial"])
    name = pick(["time", "Timestamp", "Datum", "wann"])
    if way == "stamp":
        return {name: times.strftime(pick(STAMPS))}
    if way == "period":
        form = pick(STAMPS[:-1])
        return {name: times.strftime(form) + pick([" to ", " - "]) + (times + pd.Timedelta("1h")).strftime(form)}
    if way == "date and clock":
        return {
            "Date": times.strftime(pick(DATES)),
            pick(["Time", "Hour"]): times.strftime(pick(["%H:%M", "%H%M", "%H"])),
        }
    if way == "parts":
        names = pick(["Yr Mo Dy Hr", "year month day hour", "YYYY MM DD HH"]).split()
        return dict(zip(names, (times.year, times.month, times.day, times.hour), strict=True))
    if way == "epoch":
        return {name: times.as_unit(pick(["s", "ms"])).asi8}
    return {"time": ((times - pd.Timestamp("1899-12-30")) / pd.Timedelta("1D")).round(8)}


def laid_out(values, times, sensors, quantities, pick):
    """Rounds by sensors by quantities, as one table or one for each sensor."""
    layout = pick(["wide", "long", "long by quantity", "day rows", "files"])
    label = pick(["sensor", "Meter ID", "wo"])
    when = time_columns(times, pick)
    by_sensor = [dict(zip(quantities, values[:, index].T, strict=True)) for index in range(len(sensors))]
    if layout == "wide":
        form = pick(["{s}_{q}", "{q} {s}"]) if len(quantities) > 1 else "{s}"
        named = {form.format(s=s, q=q): own[q] for s, own in zip(sensors, by_sensor, strict=True) for q in own}
        return {"log": pd.DataFrame(when | named)}
    if layout == "files":
        return {str(sensor): pd.DataFrame(when | own) for sensor, own in zip(sensors, by_sensor, strict=True)}
    parts = []
    dates, slots = times[::24].strftime(pick(DATES)), times[:24].strftime(pick(["%H:%M", "%I:%M %p", "hh_%H"]))
    kind, height = pick(["parameter", "was"]), pick([False, True])
    for number, (sensor, own) in enumerate(zip(sensors, by_sensor, strict=True)):
        labels = {label: sensor} | ({"height": 10.5 + number} if height else {})
        if layout == "long":
            parts.append(pd.DataFrame(when | labels | own))
        for quantity, series in own.items() if layout != "long" else ():
            cells = when | {"value": series}
            if layout == "day rows":
                cells = {"date": dates} | dict(zip(slots, series.reshape(-1, 24).T, strict=True))
            parts.append(pd.DataFrame(labels | {kind: quantity} | cells))
    return {"log": pd.concat(parts)}


def save(tables, folder, pick):
    separator, decimal = pick([",.", ";,", ";.", "\t.", "\t,", "|.", ",,"])
    title, closing = pick(["", "", "Export of 2024\n\n"]), pick(["", "", "EOF\n"])
    order = pick([lambda table: table, lambda table: table[::-1], lambda table: table.sample(frac=1, random_state=0)])
    missing, encoding, pack = pick(["", "NA", "-9999"]), pick(["utf-8", "utf-16"]), pick([bytes, gzip.compress])
    for name, table in tables.items():
        text = order(table).to_csv(sep=separator, decimal=decimal, na_rep=missing, index=False)
        (folder / f"{name}.csv").write_bytes(pack((title + text + closing).encode(encoding)))


def check(seed, folder):
    """Whether the log was read."""
    pick, generator = random.Random(seed).choice, np.random.default_rng(seed)
    start = pd.Timestamp("2023-05-01") + pd.Timedelta(days=pick(range(120)))
    times = pd.date_range(start, periods=pick([48, 72]), freq="h")
    count = pick(range(6, 10))
    sensors = pick([PLACES[:count], [f"s{n}" for n in range(count)], [7100 + 3 * n for n in range(count)]])
    quantities = pick([["level"], ["humidity", "temperature"], ["bar", "foo"]])
    values = generator.normal(20, 3, (len(times), count, len(quantities))) * [1, 4][: len(quantities)]
    values = values.round(pick([0, 1, 2]))
    values[generator.random(values.shape) < pick([0, 0.05])] = np.nan
    folder.mkdir()
    save(laid_out(values, times, sensors, quantities, pick), folder, pick)
    try:
        log = cora.read_log(folder)
    except LogError:
        return False
    assert log.sensors == list(map(str, sensors)), (seed, log.summary)
    assert list(log.times.tz_localize(None)) == list(times), (seed, log.summary)
    assert np.array_equal(log.values, values, equal_nan=True), (seed, log.summary)
    return True


def test_a_random_layout_is_read_rightly_or_refused(tmp_path):
    assert sum(check(seed, tmp_path / str(seed)) for seed in range(LAYOUTS)) >= 0.95 * LAYOUTS
