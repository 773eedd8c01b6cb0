"""What the names of columns and sensors mean."""

import functools
import re
import unicodedata


def _any_of(words: str) -> re.Pattern[str]:
    return re.compile("|".join(words.split()))


# These are matched against a whole name, as `plain` spells it.
TIME = _any_of(
    r"(utc|local|unix|reading|sample|event)?(time|timestamp|date|datetime|datetimestamp)(utc|local|gmt\d*|m?s|sec\w*)?"
    " ts createdat recordedat lastchanged lastupdated round zeit zeitstempel uhrzeit datum heure horodatage fecha hora"
)
ON_CHANGE = _any_of("lastchanged lastupdated")
TIME_PARTS = ("year", "month", "day", "hour", "minute", "second")
SENSOR = _any_of(
    "(sensor|device|dev|station|stat|node|mote|meter|logger|entity|probe|site|room|host|location|household|customer)"
    "(id|name|no|number|code|eui|key)? id name series serial serialnumber mac topic numersta friendlyname"
)
NUMBER_OF = _any_of(".*(id|no|number|code|key|serial) numersta")
QUANTITY = _any_of(
    "(field|measurement|quantity|metric|variable|parameter|channel|measure|property|pollutant)(name|type)?"
    " type kind deviceclass"
)
UNIT = _any_of("units? unitofmeasure(ment)? uom")
VALUE = _any_of("values? state readings? val wert valeur")
ROW_NUMBER = _any_of(
    r"(row|record|entry|line|seq|sequence|sample)(id|no|nr|number)? id index idx no nr unnamed\d* table"
)
COORDINATE = _any_of("(gps)?(lat|latitude|lon|long|lng|longitude|alt|altitude|elev|elevation) easting northing")
FLAG = _any_of("status quality flags? qc qcflag qualityflag")
SUMMARY = _any_of("mean average avg total sum min max minimum maximum median std stdev count")
_ROLES = TIME, SENSOR, QUANTITY, UNIT, VALUE, ROW_NUMBER, COORDINATE, FLAG, SUMMARY
ANY_ROLE = re.compile("|".join(role.pattern for role in _ROLES))
NAMELESS = _any_of(r"(field|column)\d+")

_QUANTITIES = {
    "temperature": "temp temperatur temperatura airtemp airtc",
    "humidity": "hum humid rh humidite feuchte luftfeuchte luftfeuchtigkeit humedad",
    "pressure": "pres press baro luftdruck pression",
    "battery": "batt battv bat vbat vbatt",
    "voltage": "volt volts",
    "illuminance": "lux light",
    "signal": "rssi linkquality lqi snr",
    "rain": "rainfall precipitation precip",
    "moisture": "vwc",
    "voc": "tvoc",
    "dewpoint": "dew dewp",
    **dict.fromkeys(("co2", "no2", "so2", "pm1", "pm25", "pm10", "ozone", "noise", "radiation", "conductivity"), ""),
    **dict.fromkeys(("current", "power", "energy", "frequency", "flow", "wind", "speed", "direction", "gust"), ""),
}
_QUANTITY_OF = {word: name for name, words in _QUANTITIES.items() for word in (name, *words.split())}
_WORD = re.compile(r"(?i:pm[ _]?(?:2[._,]?5|10|1)|[cns]o2)(?!\d)|[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W_A-Za-z]+")
_UNIT = r"(?:°|\\xb0|deg ?)[CFK]|%(?: ?RH)?|[hk]?Pa|m?bar|pp[mb]|[µμu]g/m[3³]|m[VAm]|[kM]?Wh|kW|lu?x|m/s|km/h|dBm?"
_UNIT_IN_NAME = re.compile(rf"(?:[(\[]|, | )\s*({_UNIT})\s*(?:[)\]]|$|(?=\())", re.IGNORECASE)
_LETTER_UNIT = re.compile(r"[(\[]([CFKVAW])[)\]]")


def plain(name: str) -> str:
    """Letters and digits only, in lower case and without accents."""
    return (
        name.lower()
        if name.isascii() and name.isalnum()
        else re.sub(r"[\W_]", "", unicodedata.normalize("NFKD", name).casefold())
    )


def means(pattern: re.Pattern[str], name: str) -> bool:
    """Whether the name, or its part before any bracket, is one of the pattern's."""
    if pattern.fullmatch(plain(name)):
        return True
    return not name.isalnum() and bool(pattern.fullmatch(plain(re.split(r"[(\[]", name)[0])))


def stem(name: str) -> str:
    return re.sub(r"\d", "", name)


def tidy(name: object) -> str:
    text = str(int(name)) if isinstance(name, float) and name.is_integer() else str(name)
    return " ".join(unicodedata.normalize("NFC", text).split())


def unit_key(unit: str) -> str:
    return re.sub(r"°|\\xb0|deg(rees?)?|[\s()\[\]]|(?<=%)\s*rh", "", unicodedata.normalize("NFKC", unit).casefold())


@functools.lru_cache(4096)
def take_apart(name: str) -> tuple[str, str, str]:
    """(the rest, quantity, unit) of a name such as `Kitchen temp (°C)`. Of several quantities the last one counts."""
    unit = _UNIT_IN_NAME.search(name)
    rest = name.replace(unit[0], " ") if unit else name
    words = [word for word in _WORD.finditer(rest) if plain(word[0]) in _QUANTITY_OF]
    if not words:
        return rest.strip(), "", unit[1] if unit else ""
    word = words[-1]
    rest = rest[: word.start()].rstrip("_ -") + " " + rest[word.end() :].lstrip("_ -")
    if not unit and (unit := _LETTER_UNIT.search(rest)):
        rest = rest.replace(unit[0], "")
    return tidy(rest).strip("_ -.,:/"), _QUANTITY_OF[plain(word[0])], unit[1] if unit else ""
