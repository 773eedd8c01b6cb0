"""What the names of columns and sensors mean."""

import functools
import re
import unicodedata
from typing import NamedTuple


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
_PROBE = _any_of(rf"({_THING}|cell|string|ch|channel)?\d+")
# A logger's Name(sensor) or Name(sensor, quantity).
ARRAY = re.compile(r"(?P<vector>.*\S)\((?P<element>\d+)\)|(?P<matrix>.+)\((?P<row>\d+)(?P<column>, ?\d+)\)")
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
_WORD = re.compile(r"(?i:pm[ _]?(?:2[._,]?5|10|1)|[cns]o2)(?!\d)|[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W_A-Za-z]+")
_UNIT = r"(?:°|deg ?)[CFK]|%(?: ?RH)?|[hk]?Pa|mbar|pp[mb]|[µμum]?g/m[3³]|(?-i:m[VAm])|[kM]?Wh|kW|lu?x|m/s|km/h|dBm?"
_UNIT_IN_BRACKETS = (
    r"[CFKVAW]|m?Ah|k?VA[Rr]?h?|k?varh?|MW|Hz|bar|rpm|[ck]?m[23²³]?|[a-zµμkW]{1,4}[3³]?/[a-z]{1,3}[23²³]?"
)
_UNIT_IN_NAME = re.compile(rf"(?i:(?:^|[(\[_ ]|, )\s*({_UNIT})\s*(?:[)\]]|$|(?=\()))|[(\[]({_UNIT_IN_BRACKETS})[)\]]")


class Name(NamedTuple):
    sensor: str
    channel: str  # empty if no quantity is named
    unit: str = ""
    variant: str = ""  # words such as "max"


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
    if not (match := ARRAY.fullmatch(name)):
        return None
    return Name(match["element"] or match["row"], match["vector"] or f"{match['matrix']}(*{match['column']})")


def is_unit(name: str) -> bool:
    return not take_apart(name).sensor and not take_apart(name).channel


def is_probe(name: str) -> bool:
    """Such as `Temperature 2` or `Probe 2`. `P2` and `Channel 2` may be a quantity."""
    parts = take_apart(name)
    return means(parts.sensor, _PROBE) and bool(parts.channel or not means(name, UNTOLD))
