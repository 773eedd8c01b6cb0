"""One known fleet, written in the shapes that utilities, weather services, dashboards and loggers export."""

import io
import zipfile

import numpy as np
import pandas as pd
import pytest

import cora
from cora.logs import LogError

TIMES = pd.date_range("2024-05-13", periods=72, freq="h")
DAYS = TIMES[::24]
PLACES = ["Aberg", "Birch", "Cliff", "Dune", "Elm", "Ford", "Glen"]
VALUES = (np.random.default_rng(1).gamma(9, 1, (72, 7)) + np.arange(7)).round(1)
HOURS = range(24)


def each(line, header="", by_time=False):
    """A line for each sensor and time. It may use t (the time), n (a number from 1), place, v and w (readings)."""
    cells = [(row, column) for column in range(7) for row in range(72)]
    lines = [
        line(t=TIMES[row], n=column + 1, place=PLACES[column], v=VALUES[row, column], w=round(VALUES[-row, 0] * 50))
        for row, column in (sorted(cells) if by_time else cells)
    ]
    return "\n".join([header, *lines] if header else lines) + "\n"


def long(header, form, **options):
    return each(lambda **fields: form.format(**fields), header, **options)


def wide(header, form, cell="{}", separator=",", values=VALUES, times=TIMES):
    cells = [separator.join(cell(v) if callable(cell) else cell.format(v) for v in row) for row in values]
    rows = (form.format(t=t, e=t + pd.Timedelta("1h"), i=i, v=cells[i]) for i, t in enumerate(times))
    return "\n".join([header.replace("*", separator.join(PLACES)), *rows]) + "\n"


def day_rows(header, slots, form, cell="{}", separator=","):
    lines = [header.replace("*", separator.join(slots))]
    for n, place in enumerate(PLACES, 1):
        for day, values in zip(DAYS, VALUES[:, n - 1].reshape(3, 24), strict=True):
            cells = separator.join(map(cell.format, values))
            lines.append(form.format(t=day, n=n, place=place, v=cells, total=values.sum().round(1)))
    return "\n".join(lines) + "\n"


def two_quantities(form):
    names = [form.format(place=place, quantity=quantity) for quantity in ("Sun", "Cover") for place in PLACES]
    return wide(",".join(["time", *names]), "{t},{v}", values=np.hstack([VALUES, VALUES * 2]))


def per_sensor(name, header, form):
    lines = long("", form).splitlines()
    return {
        name.format(n=n, place=place): "\n".join([header.format(n=n, place=place), *lines[72 * n - 72 : 72 * n]])
        for n, place in enumerate(PLACES, 1)
    }


def zipped(files):
    with zipfile.ZipFile(stream := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return stream.getvalue()


def workbook(text):
    pd.read_csv(io.StringIO(text), header=None).to_excel(stream := io.BytesIO(), header=False, index=False)
    return stream.getvalue()


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        for name, data in (content if isinstance(content, dict) else {"log.csv": content}).items():
            (tmp_path / name).write_bytes(data if isinstance(data, bytes) else data.encode())
        return cora.read_log(tmp_path, **options)

    return read


def short(value):
    return f"{value * 100:.0f}" if value < 10 else f"{value / 10:.2f} K"


def watts(value):
    return f"{value * 100:.0f} W" if value < 10 else f"{value / 10:.2f} kW"


STARTS = [f"{hour:02}:00" for hour in HOURS]
SPANS = [f"{hour:02}:00 - {(hour + 1) % 24:02}:00" for hour in HOURS]
# Each with the number of its channels, of which the first holds VALUES.
SHAPES = {
    "day rows, spans": (1, day_rows("NMI,Meter Serial,Date,*,Total", SPANS, "41{n},9{n},{t:%d/%m/%Y},{v},{total}")),
    "day rows, am and pm": (
        1,
        day_rows("Account,Date,*", [f"{t:%-I:%M %p}" for t in TIMES[:24]], "{place},{t:%m/%d/%Y},{v}"),
    ),
    "day rows, from 0": (1, day_rows("LCLid,day,*", [f"hh_{h}" for h in HOURS], "MAC00{n},{t:%F},{v}")),
    "day rows, with details": (
        1,
        day_rows(
            "Solar homes. Read the notes first.,,,\nCustomer,Generator Capacity,Postcode,Category,date,*,Row Quality",
            STARTS,
            "{n},{n}.5,207{n},GC,{t:%-d-%b-%y},{v},",
        ),
    ),
    "day rows, flags between": (
        1,
        day_rows("MPAN,Date,*", [f"kWh {each},Status {each}" for each in STARTS], "19{n},{t:%F},{v}", "{},A"),
    ),
    "day rows, unknown id": (1, day_rows("Zaehlpunkt;Datum;*", STARTS, "DE0{n};{t:%d.%m.%Y};{v}", separator=";")),
    "day rows, compact date": (1, day_rows("kunde,tag,*", STARTS, "50{n},{t:%Y%m%d},{v}")),
    "day rows, midnight stamps": (1, day_rows("meter,date,*", STARTS, "m{n},{t:%F} 00:00:00,{v}")),
    "day rows, from 1": (1, day_rows("zone_id,year,month,day,*", [f"h{h + 1}" for h in HOURS], "{n},{t:%Y,%m,%d},{v}")),
    "day rows, numbered flags": (
        1,
        day_rows(
            "ESTACION;MAGNITUD;ANO;MES;DIA;*",
            [f"H{h + 1:02};V{h + 1:02}" for h in HOURS],
            "{n};8;{t:%Y;%m;%d};{v}",
            "{};V",
            ";",
        ),
    ),
    "day rows, workbook": (1, workbook(day_rows("Meter,Date,*", SPANS, "m{n},{t:%F},{v}"))),
    "day rows, a file each": (
        1,
        {
            f"{place}.csv": "\n".join(["Date," + ",".join(STARTS)])
            + "".join(f"\n{day:%F}," + ",".join(map(str, row)) for day, row in zip(DAYS, v.reshape(3, 24), strict=True))
            for place, v in zip(PLACES, VALUES.T, strict=True)
        },
    ),
    "two-digit calendar": (
        1,
        wide("#YY MM DD hh mm *\n#yr mo dy hr mn" + " degC" * 7, "{t:%y %m %d %H %M} {v}", separator=" "),
    ),
    "day of the year": (1, wide("YEAR,DOY,HR,*", "{t:%Y,%j,%H},{v}")),
    "German calendar": (1, wide("Jahr;Monat;Tag;Stunde;*", "{t:%Y;%m;%d;%H};{v}", separator=";")),
    "month names": (1, wide("Year,Month,Day,Time,*", "{t:%Y,%B,%d,%H:%M},{v}")),
    "calendar beside a stamp": (1, wide("time,year,month,day,hour,weekday,*", "{t:%F %R,%Y,%m,%d,%H,%u},{v}")),
    "calendar without a header": (1, wide("", "{t:%Y %m %d %H} {v}", separator=" ")),
    "date and HHMM": (
        2,
        long("WBANNO UTC_DATE UTC_TIME CRX_VN LONGITUDE T_CALC SOLARAD", "0304{n} {t:%Y%m%d %H%M} 2.6 -8{n}.5 {v} {w}"),
    ),
    "date and hour, in a comment": (
        2,
        long(
            "# SOURCE: a service, 2024\n# T : temperature (in 0.1 degrees)\n# STN,YYYYMMDD,   HH,    T,    Q\n#",
            "  2{n}0,{t:%Y%m%d},{t.hour:5},{v:5},{w:5}",
        ),
    ),
    "hours in the date": (
        2,
        long("NUM_POSTE;NOM_USUEL;LAT;ALTI;AAAAMMJJHH;T;QT;GLO", "2900{n};{place};48.{n};{n}0;{t:%Y%m%d%H};{v};1;{w}"),
    ),
    "minutes in the date": (2, long("stn;time;tre200s0;gre000z0", "{place};{t:%Y%m%d%H%M};{v};{w}")),
    "hour after a colon": (1, long("STATIONS_ID;MESS_DATUM;QN_8;R1;eor", "   {n};{t:%Y%m%d%H:%M};  3;  {v};eor")),
    "period, to": (1, wide("Period,*", "{t:%d/%m/%Y %H:%M} to {e:%d/%m/%Y %H:%M},{v}")),
    "period, dash": (1, wide("MTU (CET/CEST),*", "{t:%d.%m.%Y %H:%M} - {e:%d.%m.%Y %H:%M} (CET/CEST),{v}")),
    "period, ISO": (1, wide("interval,*", "{t:%FT%T}Z/{e:%FT%T}Z,{v}")),
    "period, like an offset": (1, wide("when,*", "{t:%F %R}-{e:%R},{v}")),
    "period, of clocks": (1, wide("Date,Interval,*", "{t:%F},{t:%R} - {e:%R},{v}")),
    "period, end first": (1, wide("End,Start,*", "{e:%F %R},{t:%F %R},{v}")),
    "start and end clocks": (
        2,
        per_sensor(
            "{place}.csv",
            "Name,{place}\nAccount Number,123{n}\n\nTYPE,DATE,START TIME,END TIME,USAGE,UNITS,COST,NOTES",
            "Electric usage,{t:%F,%R,%H}:59,{v},kWh,{w},",
        ),
    ),
    "codes and coordinates": (
        1,
        long(
            "State Code,County Code,Site Num,Parameter Code,POC,Latitude,Datum,Parameter Name,Date Local,Time Local,"
            "Date GMT,Time GMT,Sample Measurement,Units of Measure,MDL,Method Code,County Name,Date of Last Change",
            "01,07{n},0023,88101,3,33.{n},WGS84,PM2.5,{t:%F,%R,%F,%R},{v},ug/m3 (LC),2,209,{place},2024-09-0{n}",
        ),
    ),
    "constants of each site": (1, long("time,site,height,area,level", "{t},{place},{n}2,{n}.25,{v}")),
    "a count for each sensor": (
        1,
        each(lambda t, n, v, **_: f"{t},{n},{t.day * 24 + t.hour + n},{v}", "time,mote,packet,level"),
    ),
    "a site's code among sensors": (1, wide("time,plant,*", "{t},88101,{v}")),
    "unknown names": (2, long("Kennung;Messzeit;Pegel;Abfluss", "77{n};{t:%d.%m.%Y %H:%M};{v};{w}")),
    "sensor before Unix time": (1, long("", "{n},{t.value},{v}", by_time=True)),
    "large ids beside Unix time": (1, long("device_id,ts,value", "99001000{n},{t.value},{v}")),
    "sites above the readings": (
        2,
        long(
            "location_id,latitude,longitude,elevation,timezone\n"
            + "".join(f"{n},52.{n},13.{n},38.0,GMT\n" for n in range(1, 8))
            + "\nlocation_id,time,temperature_2m (°C),shortwave_radiation (W/m²)",
            "{n},{t:%FT%R},{v},{w}",
        ),
    ),
    "conditions beside readings": (2, long("station,valid,tmpf,drct,skyc1", "{place},{t:%F %R},{v},{w},C{w}")),
    "quantity first": (
        2,
        wide(
            "time,*," + ",".join(f"WS_10m_{p}" for p in PLACES), "{t},{v}", values=np.hstack([VALUES, VALUES / 2])
        ).replace(",".join(PLACES), ",".join(f"TA_2m_{p}" for p in PLACES)),
    ),
    "least and greatest": (
        2,
        wide(
            "time," + ",".join(f"{p} t {q}" for q in ("min", "max") for p in PLACES),
            "{t},{v}",
            values=np.hstack([VALUES, VALUES + 1]),
        ),
    ),
    "series with labels": (
        2,
        wide(
            "Time," + ",".join(f'"{q}{{host=""{p}""}}"' for q in ("load", "procs") for p in PLACES),
            "{t},{v}",
            values=np.hstack([VALUES, VALUES + 1]),
        ),
    ),
    "one name for all columns": (1, wide("sep=,\nTime" + ",mean" * 7, "{t},{v}")),
    "Fahrenheit in some cells": (
        1,
        wide("time,*", "{t},{v}", lambda v: f"{v} °C" if v < 12 else f"{v * 1.8 + 32:.2f} °F"),
    ),
    "a column of units": (
        1,
        each(
            lambda t, place, v, **_: f"{t},{place},{v},Wh" if v < 12 else f"{t},{place},{v / 1000:.4f},kWh",
            "time,meter,energy,unit",
        ),
    ),
    "kelvin": (
        1,
        wide("time,*", "{t},{v}", "{} K")
        .replace("Aberg", "Aberg temp")
        .replace(",".join(PLACES[1:]), ",".join(f"{p} temp" for p in PLACES[1:])),
    ),
    "a total among sensors": (1, wide("time,*,Total (kWh)", "{t},{v},99")),
    "zip of a folder": (
        1,
        zipped(
            {f"export/{name}": text for name, text in per_sensor("{place}.csv", "time,kwh", "{t},{v}").items()}
            | {"__MACOSX/._a.csv": "\0\5", "README.txt": "Data of 2024."}
        ),
    ),
    "zip for each station": (
        1,
        {
            name.replace("txt", "zip"): zipped(
                {
                    name: text,
                    "Metadaten.txt": "Stations_id;Hoehe;von_datum\n1;44;19710301\n1;45;20070401",
                }
            )
            for name, text in per_sensor(
                "produkt_{n}.txt", "STATIONS_ID;MESS_DATUM;TT_TU", "{n};{t:%Y%m%d%H};{v}"
            ).items()
        },
    ),
    "a long file for each quantity": (
        2,
        {"level.csv": long("time,id,value", "{t},{n},{v}"), "load.csv": long("time,id,value", "{t},{n},{w}")},
    ),
    "two exports of one log": (
        1,
        {"history.csv": long("time,id,value", "{t},{n},{v}"), "again.csv": long("time,id,value", "{t},{n},{v}")},
    ),
    "a column in each file": (1, per_sensor("{n}.csv", "time,{place}", "{t},{v}")),
    "a logger each": (
        1,
        per_sensor(
            "{place}.csv",
            '"Plot Title: {n}"\n#,"Date Time, GMT+00:00","Temp, °C (LGR S/N: 1046923{n})"',
            "{t.hour},{t:%m/%d/%y %I:%M:%S %p},{v}",
        ),
    ),
    "day rows, HHMM spans": (1, day_rows("meter,date,*", [f"{h:02}00-{h + 1:02}00" for h in HOURS], "{n},{t:%F},{v}")),
    "day rows, a spare separator": (1, day_rows("meter,date,*,", STARTS, "{n},{t:%F},{v},")),
    "calendar of floats": (1, wide("year,month,day,hour,*", "{t.year}.0,{t.month}.0,{t.day}.0,{t.hour}.0,{v}")),
    "calendar in letters": (1, wide("y,m,d,h,*", "{t:%y,%m,%d,%H},{v}")),
    "a browser's dates": (1, wide("time,*", "{t:%a %b %d %Y %T} GMT+0200 (Central European Summer Time),{v}")),
    "an uptime among sensors": (1, wide("time,uptime,*", "{t},{i}600,{v}")),
    "a sum among sensors": (1, wide("time,*,Haus", "{t},{v}", values=np.c_[VALUES, VALUES.sum(axis=1).round(1)])),
    "flats as 1A": (1, long("time,flat,value", "{t},{n}A,{v}")),
    "a grid of places": (1, long("time,lat,lon,t2m", "{t},5{n}.25,4.5,{v}")),
    "names without breaks": (2, two_quantities("{place}{quantity}")),
    "names in brackets": (2, two_quantities("{quantity}[{place}]")),
    "a stray period": (1, long("time,site,value", "{t},{place},{v}").replace("Elm", "Elm.", 1)),
    "prose beside the log": (
        1,
        {"log.csv": wide("time,*", "{t},{v}"), "a.txt": "On the log\nIt has 7 sites\nin 2024\n3 days only"},
    ),
    "day rows, HHMM": (
        1,
        day_rows(
            "ZIP_CODE,ACCOUNT_IDENTIFIER,READING_DATE,*",
            [f"INTERVAL_HR{h + 1:02}00_QTY" for h in HOURS],
            "60601,100{n},{t:%m/%d/%Y},{v}",
        ),
    ),
    "day rows, minutes": (1, day_rows("meter,date,*", [str(60 * h) for h in HOURS], "{n},{t:%F},{v}")),
    "ids like dates": (1, long("Pegel,wann,value", "2001010{n},{t},{v}")),
    "a date of installation": (1, long("installed,site,measured,value", "2020-01-0{n},{place},{t},{v}")),
    "German month names": (1, wide("Zeit;*", "{t:%d. Mai %Y %R};{v}", separator=";")),
    "topics": (2, long("time,topic,payload", "{t},a/{place}/level,{v}") + long("", "{t},a/{place}/load,{w}")),
    "Unicode text": (1, wide("time\t*", "{t}\t{v}", separator="\t").replace("\n", "\r\n").encode("utf-16")),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_a_shape_gives_the_fleets_readings(read, shape):
    channels, content = SHAPES[shape]
    log = read(content)
    assert log.values.shape == (72, 7, channels), log.summary
    assert log.values[:, :, 0] == pytest.approx(VALUES)
    assert list(log.times.tz_localize(None)) == list(TIMES)


ENDS = [f"{(hour + 1) % 24}:00" for hour in HOURS]


@pytest.mark.parametrize(
    "content",
    [
        day_rows("Customer,date,*", ENDS, "{n},{t:%F},{v}"),
        each(lambda t, n, v, **_: f"{n},{t:%F},{t.hour + 1},{v}", "meter,date,Hour Ending,kWh"),
    ],
    ids=range(2),
)
def test_times_at_the_end_of_their_hour_stay_as_written(read, content):
    log = read(content)
    assert log.values[:, :, 0] == pytest.approx(VALUES)
    assert list(log.times) == list(TIMES + pd.Timedelta("1h"))


def test_numbered_half_hours(read):
    rows = each(lambda t, n, v, **_: f"{n},2024-05-13,{(t - TIMES[0]) // pd.Timedelta('1h') + 1},{v}").splitlines()
    log = read("\n".join(["MPAN,Date,Settlement Period,kWh", *(row for row in rows if int(row.split(",")[2]) <= 48)]))
    assert log.values[:, :, 0] == pytest.approx(VALUES[:48])
    assert list(log.times) == list(pd.date_range("2024-05-13", periods=48, freq="30min"))


def test_a_register_that_few_meters_have_is_a_channel_of_its_own(read):
    used = day_rows("NMI,CON/GEN,DATE,*", STARTS, "{n},Consumption,{t:%F},{v}")
    made = "".join(f"1,Generation,{day:%F}" + ",0.5" * 24 + "\n" for day in DAYS)
    log = read(used + made)
    assert log.channels == ["Consumption", "Generation"]
    assert log.values[:, :, 0] == pytest.approx(VALUES)


def test_months_and_days_as_columns(read):
    months = ",".join(pd.date_range("2001", periods=12, freq="MS").strftime("%b"))
    rows = (
        f"{place},{2001 + y}," + ",".join(map(str, VALUES[12 * y : 12 * y + 12, n]))
        for n, place in enumerate(PLACES)
        for y in range(6)
    )
    log = read("\n".join([f"Station,Year,{months}", *rows]))
    assert log.values[:, :, 0] == pytest.approx(VALUES)
    assert list(log.times) == list(pd.date_range("2001", periods=72, freq="MS"))
    days = ",".join(f"d{day}" for day in range(1, 32))
    rows = (
        f"{place},2023,{m + 1}," + ",".join(map(str, VALUES[31 * m : 31 * m + 31, n]))
        for n, place in enumerate(PLACES)
        for m in range(2)
    )
    assert read("\n".join([f"id,year,month,{days}", *rows])).values[:, :, 0] == pytest.approx(VALUES[:59])


@pytest.mark.parametrize(
    "cell",
    [
        short,
        watts,
        lambda value: f"{short(value)} req/s",
        lambda value: watts(value).replace("W", "B/s"),
        lambda value: f"{value * 100 / 1000:.2f} K",
    ],
)
def test_scaled_cells(read, cell):
    assert read(wide("Time,*", "{t},{v}", cell)).values[:, :, 0] == pytest.approx(VALUES * 100)


@pytest.mark.parametrize("ids", [range(1, 8), range(773869, 773876)])
def test_a_header_of_numbers(read, ids):
    log = read(wide(",".join(map(str, ids)), "{v}"))
    assert log.sensors == list(map(str, ids))
    assert log.values[:, :, 0] == pytest.approx(VALUES)


@pytest.mark.parametrize("code", [-9999, -999.9, -99.9, 999.9, 6999, -6999, 8888, -7777, 3276.7, 655.35, 9.96921e36])
def test_a_fault_code_is_missing_however_often_it_comes(read, code):
    values = VALUES.copy()
    values[5:60, :5] = code
    assert np.array_equal(np.isnan(read(wide("time,*", "{t},{v}", values=values)).values[:, :, 0]), values == code)


def test_a_code_among_readings_of_its_size_is_a_reading(read):
    values = VALUES * 60
    values[3, 3] = 999
    assert read(wide("time,*", "{t},{v}", values=values)).values[3, 3, 0] == 999


def test_a_place_named_like_the_hour_is_a_sensor(read):
    days = pd.date_range("2024", periods=72)
    log = read(wide("date,*", "{t:%F},{v}", values=VALUES.round(), times=days).replace("Glen", "HR"))
    assert (log.values.shape, list(log.times)) == ((72, 7, 1), list(days))


def test_a_file_does_not_miss_the_columns_of_others(read):
    assert read(SHAPES["a column in each file"][1]).summary[1:] == []


@pytest.mark.parametrize(
    ("time", "rows", "names", "step"),
    [
        ("date", ["2024-05-13", "2024-05-14"], [f"Hour {hour}" for hour in range(6, 20)], "1h"),
        ("date", ["2024-05-13", "2024-05-14"], [f"Period {n + 1}" for n in range(12)], "2h"),
        ("date", ["2024-05-13", "2024-05-14"], [f"X{n // 2:02}.{n % 2 * 30:02}.00" for n in range(48)], "30min"),
        ("date", ["2024-05-13", "2024-05-14"], [f"{n // 2:02}h{n % 2 * 30:02}" for n in range(48)], "30min"),
        ("month", ["2024-01", "2024-03"], [str(day + 1) for day in range(31)], "1D"),
        ("Year", ["2023", "2024"], [str(month + 1) for month in range(12)], "31D"),
    ],
)
def test_one_sensors_times_are_never_a_fleet(read, time, rows, names, step):
    cells = ",".join(map(str, VALUES[: len(names), 0]))
    log = read("\n".join([",".join([time, *names]), *(f"{row},{cells}" for row in rows)]))
    assert log.values.shape == (2 * len(names), 1, 1)
    assert log.times[1] - log.times[0] == pd.Timedelta(step)


def test_flags_are_not_taken_for_decimals_because_of_other_columns(read):
    content = long("STATION,DATE,TMP,SLP", '{n},{t},"+0110,1","10{w:03},1"').replace("+0110", "+0111", 1)
    with pytest.raises(LogError, match="flag"):
        read(content)
    assert read(content, decimal=".").values[0, 0].tolist() == [111, 10485]


@pytest.mark.parametrize(("prefix", "count"), [("s", 48), ("home", 24), ("", 50)])
def test_numbered_sensors_with_daily_readings_stay_sensors(prefix, count):
    frame = pd.DataFrame(np.resize(VALUES, (3, count)), DAYS).add_prefix(prefix)
    assert cora.read_log(frame).values.shape == (3, count, 1)


def test_kelvin_is_no_thousand(read):
    assert read(wide("time,*", "{t},{v}", "{} K", values=VALUES + 273)).values[:, :, 0] == pytest.approx(VALUES + 273)


def test_few_sites_do_not_make_a_fleet_of_their_quantities(read):
    names = [f"{place}_{quantity}" for quantity in ("cloud_cover", "global_rad") for place in PLACES[:3]]
    assert read(wide(",".join(["time", *names]), "{t},{v}", values=VALUES[:, :6])).values.shape == (72, 3, 2)


def test_one_meters_days_as_columns_are_one_sensor(read):
    days = ",".join(f"2024-05-{day}" for day in range(10, 17))
    log = read(wide(f"Time,{days}", "{t:%R},{v}", times=TIMES[:24]))
    assert log.values[:, 0, 0] == pytest.approx(VALUES[:24].T.ravel())


def test_running_totals_get_a_note(read):
    totals = VALUES.cumsum(axis=0) + 5000
    totals[40, 2] = 0
    log = read(wide("time,*", "{t},{v}", values=totals))
    assert any("--counter" in sentence for sentence in log.summary)
    assert log.values[:, :, 0] == pytest.approx(totals)
    assert not any("--counter" in sentence for sentence in read(wide("time,*", "{t},{v}")).summary)


WHOLE = np.vstack([np.arange(1, 8), VALUES[1:].round() % 7 + 1]).astype(int)
UNCLEAR = {
    "24 numbered columns": (
        "date," + ",".join(f"v{h + 1}" for h in HOURS) + "".join(f"\n{day:%F}" + ",1.5" * 24 for day in DAYS),
        "--value or --slots",
        {"slots": "v*"},
        (72, 1, 1),
    ),
    "a flag after a comma": (
        each(lambda t, n, v, **_: f'{n},{t},"{v * 10:+05.0f},1"', "STATION,DATE,TMP"),
        "--decimal",
        {"decimal": "."},
        (72, 7, 1),
    ),
    "ids or readings": (wide("", "{v}", values=WHOLE).lstrip(), "--header", {"header": 0}, (72, 7, 1)),
    "no time of day": (long("date,meter,kwh", "{t:%F},{n},{v}"), "--every", {"every": "1d"}, (3, 7, 1)),
    "hours or sensors": (
        wide("date,k,x", "{t:%F},{t.hour},{i}.5"),
        "--sensor or --time",
        {"time": ["date", "k"]},
        (72, 1, 1),
    ),
    "rounds or sensors": (
        long("a,b,value", "{n},{t.day}{t.hour:02},{v}"),
        "--time or --sensor",
        {"time": "b", "sensor": "a"},
        (72, 7, 1),
    ),
    "no time at all": (long("sensor,value", "{place},{v}"), "--time", {"ignore": "sensor"}, (504, 1, 1)),
    "units of two kinds": (
        wide("time,*,odd", "{t},{v},{i} %").replace(",3 %", ",3 lx"),
        "in % and in lx",
        {"ignore": "odd"},
        (72, 7, 1),
    ),
    "day rows without a header": (
        day_rows("", STARTS, "{n},{t:%F},{v}").lstrip(),
        "--slots",
        {"slots": "*", "sensor": 1},
        (72, 7, 1),
    ),
    "weeks": (
        wide("year,week,*", "{t:%G,%V},{v}", times=pd.date_range("2010", periods=72, freq="W")),
        "--time",
        {"ignore": ["year", "week"]},
        (72, 7, 1),
    ),
    "each name twice": (wide("time,*,*", "{t},{v},{v}"), "--channel", {"channel": "x=*"}, (72, 14, 1)),
}


@pytest.mark.parametrize("case", UNCLEAR)
def test_an_unclear_shape_names_the_option_that_settles_it(read, case):
    content, message, options, shape = UNCLEAR[case]
    with pytest.raises(LogError, match=message):
        read(content)
    assert read(content, **options).values.shape == shape
