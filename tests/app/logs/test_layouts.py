"""Every ordinary way to save one log gives the same readings."""

import contextlib
import gzip
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cora as library
from cora.logs import LogError, hints
from support import cora, data, rows

ROOMS = ["attic", "bath", "cellar", "den", "garage", "hall", "kitchen"]
TIMES = pd.date_range("2024-03-11 20:00", periods=30, freq="h", name="time")
WIDE = pd.DataFrame(np.random.default_rng(0).normal(20, 1, (30, 7)).round(2), TIMES, ROOMS)
LONG = WIDE.reset_index().melt("time", var_name="sensor")
CLEAN = WIDE.to_csv()
HEAD, BODY = CLEAN.split("\n", 1)


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "log.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return library.read_log(path, **options)

    return read


def assert_clean(log, channel=0):
    assert log.values[:, :, channel] == pytest.approx(WIDE.to_numpy(), rel=1e-12)
    assert list(log.times.tz_localize(None)) == list(TIMES)


def dated(form):
    return WIDE.to_csv(date_format=form)


def binary(write):
    write(stream := io.BytesIO())
    return stream.getvalue()


SAME = {
    "clean": lambda: CLEAN,
    "semicolons": lambda: WIDE.to_csv(sep=";", decimal=","),
    "quoted decimal commas": lambda: WIDE.to_csv(decimal=","),
    "tabs": lambda: WIDE.to_csv(sep="\t"),
    "spaces": lambda: WIDE.to_csv(sep=" ", date_format="%Y-%m-%dT%H:%M"),
    "aligned": lambda: WIDE.reset_index().to_string(index=False),
    "title": lambda: f"Greenhouse log\nExported,2024-05-01\n\n{CLEAN}",
    "padded title": lambda: f"Greenhouse log,,,,,,,\n,,,,,,,\n{CLEAN}",
    "units": lambda: f"{HEAD}\n{',°C' * 7}\n{BODY}",
    "mark": lambda: "\ufeff" + CLEAN,
    "separator line": lambda: "sep=,\n" + CLEAN,
    "empty rows": lambda: CLEAN.replace("\n", "\n\n,,,,,,,\n"),
    "end line": lambda: CLEAN + "EOF\n",
    "total row": lambda: CLEAN + "Total,1,2,3,4,5,6,7\n",
    "windows": lambda: CLEAN.replace("\n", ",\r\n"),
    "newest first": lambda: WIDE[::-1].to_csv(),
    "shuffled": lambda: WIDE.sample(frac=1, random_state=0).sample(frac=1, axis=1, random_state=0).to_csv(),
    "twice": lambda: CLEAN + CLEAN,
    "row numbers": lambda: WIDE.reset_index().to_csv(),
    "counter": lambda: WIDE.assign(k=range(7, 37)).to_csv(),
    "coordinates": lambda: WIDE.assign(lat=48.1, Longitude=2.2).to_csv(),
    "battery": lambda: WIDE.assign(battery=3.3, mean=WIDE.mean(axis=1)).to_csv(),
    "units in cells": lambda: WIDE.map("{} °C".format).to_csv(),
    "day first": lambda: dated("%d/%m/%y %H:%M"),
    "month first": lambda: dated("%m/%d/%Y %I:%M:%S %p"),
    "year first": lambda: dated("%y/%m/%d %H:%M"),
    "dots": lambda: dated("%d.%m.%Y %H:%M"),
    "month name": lambda: dated("%a, %d %b %Y %H:%M:%S GMT"),
    "compact": lambda: dated("%Y%m%d%H%M%S"),
    "epoch": lambda: WIDE.set_axis(TIMES.as_unit("ms").asi8).to_csv(),
    "date and clock": lambda: WIDE.set_index([TIMES.date, TIMES.time]).rename_axis(["Date", "Time"]).to_csv(),
    "calendar": lambda: WIDE.assign(year=2024, month=3, day=TIMES.day, hour=TIMES.hour).to_csv(index=False),
    "gzip": lambda: gzip.compress(CLEAN.encode()),
    "parquet": lambda: binary(WIDE.to_parquet),
    "xlsx": lambda: binary(lambda stream: WIDE.to_excel(stream, startrow=2, startcol=1)),
    "long": lambda: LONG.sample(frac=1, random_state=0).to_csv(index=False),
    "long, other names": lambda: LONG.set_axis(["wann", "wo", "was"], axis=1).to_csv(index=False),
    "long, numbered": lambda: (
        LONG.replace(dict(zip(ROOMS, "1234567", strict=True))).rename(columns={"sensor": "x"}).to_csv(index=False)
    ),
    "long, letter case": lambda: LONG.to_csv(index=False).replace("den", " DEN ", 3),
    "long, with an id": lambda: LONG.rename_axis("id").assign(quality=["good", "fair"] * 105).to_csv(),
    "turned": WIDE.T.to_csv,
    "long, metrics": lambda: LONG.rename(columns={"sensor": "metric"}).to_csv(index=False),
    "long, positions": lambda: LONG.assign(x=LONG["sensor"].str.len() / 2, y=1.5).to_csv(index=False),
    "long, makes": lambda: (
        LONG.assign(type=np.where(LONG["sensor"] < "d", "DHT22", "BME280")).to_csv().replace("value", "temp")
    ),
    "long, parquet": lambda: binary(LONG.to_parquet),
}


@pytest.mark.parametrize("variation", SAME)
def test_an_ordinary_variation_reads_as_the_clean_file(read, variation):
    log = read(SAME[variation]())
    assert len(log.channels) == 1
    assert_clean(log)


TWO = pd.concat([LONG.assign(kind="temperature"), LONG.assign(kind="humidity", value=LONG["value"] + 40)])
BOTH = WIDE.add_suffix("_temp").join((WIDE + 40).add_suffix("_rh"))
SEVERAL = {
    "quantity column": lambda: TWO.to_csv(index=False),
    "column each": lambda: LONG.rename(columns={"value": "temperature"}).assign(humidity=LONG["value"] + 40).to_csv(),
    "wide": BOTH.to_csv,
    "two header rows": pd.concat({"temperature": WIDE, "humidity": WIDE + 40}, axis=1).rename_axis(None).to_csv,
    "in the name": lambda: TWO.assign(sensor="sensor." + TWO["sensor"] + "_" + TWO["kind"]).iloc[:, :3].to_csv(),
    "two tables": lambda: (
        LONG.assign(_field="temperature").to_csv(index=False)
        + "\n#group,false,true\n"
        + LONG.assign(value=LONG["value"] + 40, _field="humidity").iloc[:, ::-1].to_csv(index=False)
    ),
}


@pytest.mark.parametrize("layout", SEVERAL)
def test_quantities_become_channels(read, layout):
    log = read(SEVERAL[layout]())
    assert sorted(log.channels) == ["humidity", "temperature"]
    assert_clean(log, log.channels.index("temperature"))
    assert read(SEVERAL[layout](), channel="Humidity").values[:, :, 0] == pytest.approx(WIDE.to_numpy() + 40)


@pytest.mark.parametrize(
    "names", [("{}_foo", "{}_bar"), ("{} (°C)", "{} (°F)"), ("x{1}", "y{1}"), ("A({1},1)", "A({1},2)")]
)
def test_unknown_quantities_and_other_units_stay_apart(read, names):
    tables = [
        WIDE.set_axis([name.replace("{}", "{0}").format(r, i) for i, r in enumerate(ROOMS)], axis=1) for name in names
    ]
    log = read(tables[0].join(tables[1] + 40).to_csv())
    assert log.values.shape == (30, 7, 2)
    assert_clean(log)


def test_a_place_named_like_a_quantity_is_a_sensor(read):
    assert read(CLEAN.replace("kitchen", "Power Station")).values.shape == (30, 7, 1)


def test_folders(tmp_path):
    for layout in ("sensors", "periods", "quantities"):
        (tmp_path / layout).mkdir()
        (tmp_path / layout / "README.txt").write_text("Seven rooms, in 2024.\n")
    for day, part in WIDE.groupby(TIMES.date):
        part.to_csv(tmp_path / "periods" / f"part{day.day}.csv")
        for room in ROOMS:
            part[room].rename("temp").to_csv(tmp_path / "sensors" / f"{room}_{day}.csv.gz")
    WIDE.to_csv(tmp_path / "quantities" / "air.csv")
    (WIDE + 40).to_csv(tmp_path / "quantities" / "damp.csv")
    for layout, channels in {"sensors": ["temp"], "periods": ["value"], "quantities": ["air", "damp"]}.items():
        log = library.read_log(tmp_path / layout)
        assert (log.sensors, log.channels) == (ROOMS, channels)
        assert_clean(log)


def test_missing_markers_are_counted_with_their_lines(read):
    table = WIDE.astype(object)
    table.iloc[[1, 2, 3, 4, 9, 11], 0] = "NAN", "NA", "mq", "-", "oops", "void"
    log = read(table.to_csv(), missing="void")
    assert np.flatnonzero(np.isnan(log.values).any(axis=(1, 2))).tolist() == [1, 2, 3, 4, 9, 11]
    assert "6 readings missing: lines 3, 4, 5, 6, 11, 13." in log.summary
    assert "1 cell with no number taken as missing (oops): line 11." in log.summary


def test_error_codes_and_wild_values_are_pointed_out(read):
    table = WIDE.copy()
    table.iloc[3, 0], table.iloc[20, 1] = -9999, 42949572
    log = read(table.to_csv())
    assert np.isnan(log.values[3, 0, 0])
    assert [line[line.index("(") :] for line in log.summary[1:]] == ["(-9999): line 5.", "(42949572): line 22."]
    assert library.run(log, engine="plain")["estimate"].to_numpy() == pytest.approx(WIDE.mean(axis=1), abs=0.7)
    assert np.nanmax(read(table.to_csv(), missing=42949572).values) < 30
    meters = (WIDE * 500).round()
    meters.iloc[0, 0] = 9999
    assert not np.isnan(read(meters.to_csv()).values).any()


def test_names(read):
    assert read(CLEAN.replace("bath", "attic")).sensors[:2] == ["attic", "attic #2"]
    numbered = read(WIDE.set_axis(range(101, 108), axis=1).reset_index(drop=True).to_csv())
    assert (numbered.sensors[0], len(numbered.times)) == ("101", 30)
    assert_clean(read(BODY))
    assert read(WIDE.round().astype(int).rename(columns={"den": "room"}).to_csv()).values.shape == (30, 7, 1)


def test_numbers(read):
    cells = ["1.234,5", "−3,5", "1 000,25", "(2,5)", "1,5e2", "1.000", "7"]
    log = read("time;s1;s2;s3;s4;s5;s6;s7" + "".join(f"\n{time};" + ";".join(cells) for time in range(3)))
    assert log.values[0, :, 0].tolist() == [1234.5, -3.5, 1000.25, -2.5, 150, 1000, 7]


JUNK = st.sampled_from([*',;"\n\r\t -:/#9²', "", "inf", "e99"])
THOUSANDS = WIDE.to_csv(sep=";", decimal=",", float_format="%.3f")
FIELDS = (WIDE * [1, 3, 50, 0.1, 900, 1, 20]).set_axis([f"field{i}" for i in range(1, 8)], axis=1).to_csv()


@pytest.mark.parametrize(
    ("content", "message", "settled"),
    [
        (THOUSANDS, "line 2: '20,130' .* --decimal", {"decimal": ","}),
        (WIDE[:4].to_csv(date_format="%d/%m/%y %H:%M"), "--day-first", {"date_order": "dmy"}),
        (CLEAN.replace(":00,", ":00Z,", 1), "line 3: .* --timezone", {"timezone": "UTC"}),
        (WIDE.add_suffix(" (°C)").to_csv().encode("latin-1"), "--encoding cp1252", {"encoding": "cp1252"}),
        (FIELDS, "--value", {"channel": "x=*"}),
        ((WIDE * [1, 3, 50, 0.1, 900, 0.01, 20]).to_csv(), "--value", {"value": "attic"}),
    ],
    ids=range(6),
)
def test_an_ambiguous_file_names_the_option_that_settles_it(read, content, message, settled):
    with pytest.raises(LogError, match=message):
        read(content)
    log = read(content, **settled)
    assert (log.values[0, 0, 0], log.times[0].tz_localize(None)) == (20.13, TIMES[0])


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "no table"),
        (HEAD, {}, "no rows"),
        (b"\x1f\x8bbroken", {}, "gzip"),
        (b"PAR1broken", {}, "Parquet"),
        (b"PK\x03\x04broken", {}, "xlsx"),
        (CLEAN.replace(".", ","), {}, "line 2 and most others"),
        (CLEAN + '2024-03-14,"20', {}, "quote"),
        (CLEAN, {"time": "when"}, "matches no column; there are time, attic"),
        (CLEAN, {"every": "fortnight"}, "such as 30s"),
        (CLEAN, {"timezone": "Mars"}, "unknown time zone"),
        (CLEAN, {"encoding": "runes"}, "--encoding"),
        (BOTH.to_csv(), {"channel": "co2"}, "it has temperature, humidity"),
    ],
    ids=range(12),
)
def test_bad_input_names_its_cause(read, content, options, message):
    with pytest.raises(LogError, match=message):
        read(content, **options)


@settings(max_examples=200)
@given(
    st.sampled_from(["clean", "aligned", "long", "semicolons"]),
    st.lists(st.tuples(st.integers(0, 600), JUNK), max_size=6),
)
def test_a_mangled_file_is_read_or_refused_and_never_crashes(read, variation, edits):
    text = SAME[variation]()[:600]
    for position, junk in edits:
        text = text[:position] + junk + text[position + 1 :]
    with contextlib.suppress(LogError):
        assert read(text).values.ndim == 3


def test_limits(read, monkeypatch):
    with pytest.raises(LogError, match="limit is 100,000 columns"):
        read("0" + ",1" * hints.MAX_COLUMNS + "\n")
    monkeypatch.setattr("cora.logs.files.MAX_BYTES", 10_000)
    with pytest.raises(LogError, match="limit is 10,000 bytes"):
        read(gzip.compress(CLEAN.encode() * 50))


def test_standard_input_and_the_summary():
    result = cora("run", "-", "--engine", "plain", stdin=gzip.compress(CLEAN.encode()))
    assert result.stderr.startswith("Read standard input: 30 rounds from 2024-03-11T20:00:00")
    assert result.stdout.splitlines()[1].startswith("2024-03-11T20:00:00,value,")


def test_a_short_channel_is_withheld_while_the_others_are_answered(tmp_path):
    LONG.assign(co2=np.where(LONG["sensor"] < "c", 400.5, np.nan)).to_csv(tmp_path / "log.csv", index=False)
    table = rows("run", tmp_path / "log.csv", "--engine", "plain")
    assert (table["status"] == "withheld").tolist() == (table["channel"] == "co2").tolist()


@pytest.mark.parametrize(
    ("name", "options", "shape", "channel", "first"),
    [
        ("sensor_community", {}, (288, 19, 2), "temperature", 10.8368),
        ("meteo_france", {"channel": "t"}, (72, 12, 1), "t", 279.9167),
        ("toa5_soil_array.dat", {}, (36, 6, 3), "TerosB(*,2)", 20.7667),
        ("influxdb_annotated.csv", {}, (12, 2, 3), "co2_ppm", 2.185),
        ("hobo_pendant.csv", {}, (34, 1, 1), "temperature", 72.199),
        ("thingspeak_feeds_dst.csv", {}, (31, 1, 1), "value", 348.5493),
    ],
)
def test_real_exports(name, options, shape, channel, first):
    log = library.read_log(data(f"data/exports/{name}"), **options)
    assert log.values.shape == shape
    assert np.nanmean(log.values[0, :, log.channels.index(channel)]) == pytest.approx(first, abs=1e-4)


def test_too_few_sensors_are_read_and_then_refused():
    result = cora("run", data("data/exports/hobo_u12.csv"), "--month-first", "--encoding", "cp1252", ok=False)
    assert "3 channels" in result.stderr
    assert "minimum per half is 3" in result.stderr
