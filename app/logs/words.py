"""What the names of columns and sensors mean, and how they divide into a sensor and a quantity."""

import functools
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from cora.logs.hints import FLEET


def _any_of(patterns: str) -> re.Pattern[str]:
    """For `means`. A space separates alternatives, and `_` stands for the break between two words."""
    return re.compile("|".join(patterns.split()))


_ID = "(id|identifier|no|nr|num|number|code|key|eui|serial|serialnumber|sn)"
_THING = """(sensor device dev stations? stat stn node mote meter logger entity probe site room host location household
    home house building customer account zone instance estacion)"""
_THING = "|".join(_THING.split())

TIME = _any_of(r"""(utc|local|lst|unix|read|reading|sample|event|interval|mess|start|end)?(time|date|datum|datetime)
    (utc|local|unix)?(date)?(time|timestamp|date)(stamp|utc|local|gmt\d*|m?s|sec\w*)? (interval|period)?(start|begin) ts
    createdat recordedat lastchanged lastupdated round yyyymmdd zeit zeitstempel uhrzeit heure horodatage fecha hora""")
WHEN = _any_of("(.*_)?(date|time|timestamp|datum|epoch)(_.*)? year month day hour minute second week(day)? do[wy] tz")
END = _any_of("(.*_)?(end|ende|stop|to|until|bis|fin)(_.*)?")
LAST_UPDATE, ON_CHANGE = _any_of("lastchanged lastupdated"), _any_of("lastchanged state")
COUNTS_TIME = _any_of(r"t epoch step tick millis elapsed.* seconds minutes hours days unnamed\d*")
TIME_PARTS = {
    "year": _any_of("year yr yy yyyy jahr annee an ano anno jaar"),
    "month": _any_of("month mo mon mm mth monat mois mes mese maand"),
    "day": _any_of("day dy dd da dayof(month|year) doy yday jday julianday tag jour dia giorno dag"),
    "clock": _any_of("hour hr hh he hour(ending|beginning|ofday) hhmm hrmn stunde uur ora"),
    "minute": _any_of("minute min mi mn mm"),
    "second": _any_of("second sec ss"),
}
PERIOD = _any_of("(settlement|trading|time)?(period|interval|slot)(id|no|number)? halfhour")
SLOT = _any_of("(hh|hr|he|hour|stunde|hora|uur|period|interval|int|slot|halfhour)(ending)?(kwh)?")
SENSOR = _any_of(f"{_THING}(name)? name series topic friendlyname mac")
SENSOR_ID = _any_of(f"(.*_)?{_THING}{_ID} id serial(no|number)? numersta numposte nmi mpan mprn lclid ean cups poc")
CODE = _any_of(f".*_{_ID} (zip|post|postal)(code)? (.*_)?fips(_.*)? wban(no)? version")
QUANTITY = _any_of("""(field|measurement|quantity|metric|variable|parameter|param|channel|measure)(name|type|id|code)?
    property pollutant element register type kind deviceclass datatype magnitud""")
UNIT = _any_of("units? units?ofmeasure(ment)? uom einheit unite")
VALUE = _any_of("values? state readings? val wert valeur valor")
ROW_NUMBER = _any_of(r"(row|record|entry|line|seq|sequence|sample)(id|no|nr|number)? id index idx no nr table")
COORDINATE = _any_of("(.*_)?(gps)?(lat|latitude|lon|lng|longitude|altitude|elevation|easting|northing) long alti? elev")
FLAG = _any_of(r"(.*_)?(status|flags?|qc|qa|qn|(?<!air_)quality)(_code|_\d+)? (qc|flag|quality)_.* estimated")
SUMMARY = _any_of("(grand|fleet)?(mean|average|avg|total|sum|summe|gesamt|(min|max)(imum)?|median|std|stdev|count) all")
NAMELESS = _any_of(r"(field|column)\d+")
UNTOLD = _any_of(r"(field|col(umn)?|ch(an|annel)?|val(ue)?|var|param|data|input|ai|adc)\d+")  # may be any quantities
_PROBE = _any_of(rf"({_THING}|cell|string|ch|channel|tc?)?\d+")
# A logger's Name(sensor) or Name(sensor, quantity).
_ARRAY = re.compile(r"(?P<vector>.*\S)\((?P<element>\d+)\)|(?P<matrix>.+)\((?P<row>\d+)(?P<column>, ?\d+)\)")
FILE_TYPE = re.compile(r"(?i)(\.(csv|tsv|tab|txt|dat|log|gz|zip|xlsx|parquet))+(?=/|$)")

# Each quantity, with its other spellings.
_QUANTITIES = """temperature:temp:temperatur:temperatura:airtemp:airtc
    pressure:pres:press:baro:luftdruck:pression
    humidity:hum:humid:rh:humidite:feuchte:luftfeuchte:luftfeuchtigkeit:humedad battery:batt:battv:bat:vbat:vbatt
    voltage:volt:volts illuminance:lux:light signal:rssi:linkquality:lqi:snr rain:rainfall:precipitation:precip:prcp
    moisture:vwc voc:tvoc dewpoint:dew:dewp co2 no2 so2 pm1 pm25 pm10 ozone noise conductivity current power
    energy frequency flow wind speed:wspd direction:wdir gust:wpgt sunshine:tsun visibility radiation:irradiance:ghi
    cloud:cloudcover:clouds snowfall:snwd"""
_QUANTITY_OF = {word: each.split(":")[0] for each in _QUANTITIES.split() for word in each.split(":")}
_DIRECTION = _any_of("(in|out|north|south|east|west)bound (im|ex)port(ed)? bezug einspeisung")
_VARIANT = _any_of(f"(min|max)(imum)? std reactive apparent setpoint target {_DIRECTION.pattern}")
# Words for a side or a part of one installation, which no place is named by.
_ASPECT = _any_of(rf"""{_DIRECTION.pattern} in out input output grid load pv solar battery pack use usage gen generation
    consumption production (dis)?charged? delivered received net [uvipe]?(ac|dc|pv|bat) .?(min|max|avg|tot|ref|diff)
    total mean average delta so[ch] amps ph""")
_WORD = re.compile(r"(?i:pm[ _]?(?:2[._,]?5|10|1)|[cns]o2)(?!\d)|[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W_A-Za-z]+")
_UNIT = _any_of(r"""(?:°|deg\s?)[CFK] %(?:\s?RH)? [hk]?Pa mbar psi pp[mb] [µμum]?g/m[3³] [kM]?Wh [kM]W lu?x m/s km/h
    dBm? (?-i:m[VAm³]|m?Ah|Hz) (?<=[a-z]_)m3 rpm kvarh? kVAh?""").pattern
_BRACKETED = _any_of(r"""[CFKVAWLlΩ] [VA][AD]C k?VA[Rr]?h? varh? [km]?[Oo]hms? bar ft gal [ck]?m[23²³]?
    [a-zµμkW]{1,4}[3³]?/[a-zL]{1,3}[23²³]? (?<=\[)[A-Za-z]{2,3}(?=\])""").pattern
_UNIT_IN_NAME = re.compile(rf"(?i:(?:^|[(\[_ ]|, )\s*({_UNIT})\s*(?:[)\]]|$|(?=\()))|[(\[]({_BRACKETED})[)\]]")
# Where a label may divide: between words, between words without a space, or before a number.
_BREAKS = r"[_ .:/|,{(\[-]+", r"(?<=[a-z0-9])(?=[A-Z])", r"(?<=\D)(?=\d+$)"
FEW = 2  # sensors
_LONGEST_CODE = 3  # characters; a longer name may be a place's


class Name(NamedTuple):
    sensor: str
    channel: str  # empty if no quantity is named
    unit: str = ""
    variant: str = ""  # words such as "max"


type Grid = dict[str, Name]  # labels that cross the same sensors with several quantities


@functools.lru_cache(4096)
def _spelt(name: str) -> str:
    """`Site ID (old)` as `site_id`."""
    unaccented = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", name))
    return "_".join(_WORD.findall(re.split(r"(?<=.)[(\[]", unaccented)[0])).casefold()


def means(name: str, *patterns: re.Pattern[str]) -> bool:
    spelt = _spelt(name)
    return any(pattern.fullmatch(spelt) or pattern.fullmatch(spelt.replace("_", "")) for pattern in patterns)


def stem(name: str) -> str:
    """What numbered names have in common."""
    return re.sub(r"\d+", "#", name).casefold()


def tidy(name: object) -> str:
    return " ".join(unicodedata.normalize("NFC", str(name)).split())


def trimmed(name: str) -> str:
    return tidy(name).strip("_ -.,:/")


@functools.lru_cache(4096)
def unit_key(unit: str) -> str:
    """Equal for all spellings of one unit."""
    return re.sub(r"°|deg(rees?)?|[\s()\[\]]|(?<=%)\s*rh", "", unicodedata.normalize("NFKC", unit).casefold())


@functools.lru_cache(4096)
def take_apart(name: str) -> Name:
    """Of a name such as `Kitchen temp max (°C)`. Of several quantities the last one counts."""
    match = _UNIT_IN_NAME.search(name)
    rest, unit = (trimmed(name.replace(match[0], " ")), match[1] or match[2]) if match else (name, "")
    found = [(word, re.sub(r"[\W_]", "", _spelt(word[0]))) for word in _WORD.finditer(rest)]
    quantities = [(word, _QUANTITY_OF[plain]) for word, plain in found if plain in _QUANTITY_OF]
    if not quantities:
        return Name(rest, "", unit, " ".join(plain for _, plain in found if _DIRECTION.fullmatch(plain)))
    variants = [(word, plain) for word, plain in found if _VARIANT.fullmatch(plain)]
    for word, _ in sorted([quantities[-1], *variants], key=lambda each: -each[0].start()):
        rest = rest[: word.start()].rstrip("_ -") + " " + rest[word.end() :].lstrip("_ -")
    return Name(trimmed(rest), quantities[-1][1], unit, " ".join(plain for _, plain in variants))


def array_element(name: str) -> Name | None:
    if not (match := _ARRAY.fullmatch(name)):
        return None
    return Name(match["element"] or match["row"], match["vector"] or f"{match['matrix']}(*{match['column']})")


def aspects(name: str) -> frozenset[str]:
    return frozenset(filter(_ASPECT.fullmatch, re.split(r"[_\d]+", _spelt(name))))


def is_unit(name: str) -> bool:
    return not take_apart(name).sensor and not take_apart(name).channel


def is_probe(name: str) -> bool:
    """Such as `Temperature 2` or `Probe 2`. `P2` and `Channel 2` may be a quantity."""
    parts = take_apart(name)
    return means(parts.sensor, _PROBE) and bool(parts.channel or not means(name, UNTOLD))


def split_labels(sizes: dict[str, float]) -> dict[str, Name]:
    """`sizes` has each label with the size of its readings."""
    grid = best_grid(sizes)
    names = {label: array_element(label) or grid.get(label) or take_apart(label) for label in sizes}
    plain = [sizes[label] for label, name in names.items() if not name.channel and sizes[label] > 0]
    if 2 * len(plain) > len(names):  # among plain names, a lone "Power Station" that reads like the others is a place
        members = Counter(name.channel for name in names.values())
        least, most = 2 * min(plain) - max(plain), 2 * max(plain) - min(plain)
        for label, name in names.items():
            is_lone = name.channel and members[name.channel] <= FEW
            if is_lone and least <= sizes[label] <= most and len(name.sensor) > _LONGEST_CODE:
                names[label] = Name(label, "")
    return names


def best_grid(sizes: dict[str, float]) -> Grid:
    def quantities(grid: Grid) -> set[str]:
        return {take_apart(name.channel).channel for name in grid.values()}

    def merit(grid: Grid) -> tuple[bool, float]:
        """A quantity has a known name, or readings of one size."""
        levels = pd.Series(np.log([sizes[label] for label in grid]))
        return any(quantities(grid)), -levels.groupby([name.channel for name in grid.values()]).std().fillna(0).mean()

    grids = list(find_grids(sizes, FLEET))
    if not any(any(quantities(grid)) for grid in grids):  # for fewer sensors, only known quantities are evidence
        small = [grid for grid in find_grids(sizes, FEW) if len(grid) == len(sizes)]
        grids += [grid for grid in small if len(quantities(grid)) > (2 if grids else 1)]
    best = max(grids, key=merit, default={})
    for label, name in best.items():  # "rh" gets its usual name, but "wind_speed" and "temp_min" say more than that
        if not (parts := take_apart(name.channel)).sensor and not parts.variant:
            best[label] = parts._replace(sensor=name.sensor)
    return best


def find_grids(labels: Collection[str], least: int) -> Iterator[Grid]:
    """By the labels' ends, or by their beginnings, with `least` sensors for each quantity."""
    for breaks in _BREAKS if len({label.rstrip("0123456789") for label in labels}) > 1 else ():
        ends = {label: [_divided(label, at) for at in re.finditer(breaks, label)] for label in labels}
        beginnings = {label: [Name(name.channel, name.sensor) for name in names] for label, names in ends.items()}
        yield from filter(None, (_grid(ends, least), _grid(beginnings, least)))


def _divided(label: str, at: re.Match[str]) -> Name:
    return Name(label[: at.start()], label[at.end() :].rstrip(")]}" if set(label[: at.end()]) & set("([{") else ""))


def _grid(ways: dict[str, list[Name]], least: int) -> Grid:
    """Of each label's ways to divide, that with the longest quantity that `least` sensors share."""
    members = Counter(name.channel.casefold() for names in ways.values() for name in names)
    usable = {each for each, count in members.items() if count >= least and re.match(r"[^\W\d_]", each)}
    chosen, fleets = {}, defaultdict(set)
    for label, names in ways.items():
        if shared := [name for name in names if name.channel.casefold() in usable and not is_unit(name.channel)]:
            chosen[label] = name = max(shared, key=lambda name: len(name.channel))
            fleets[name.channel.casefold()].add(name.sensor.casefold())
    whole = {quantity: sensors for quantity, sensors in fleets.items() if len(sensors) >= least}
    largest = max(whole.values(), key=len, default=set())
    places = len(whole) >= FLEET and (len(set(map(stem, whole))) == 1 or max(map(len, whole)) == 1)  # A1 to F6
    if len(whole) < 2 or places or any(2 * len(sensors & largest) <= len(sensors) for sensors in whole.values()):
        return {}
    return {label: name for label, name in chosen.items() if name.channel.casefold() in whole}
