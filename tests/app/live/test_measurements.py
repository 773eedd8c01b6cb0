"""What devices send, and the readings in it."""

import contextlib
import json

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cora.aggregation.task import Channel
from cora.common.errors import CoraError
from cora.live.node.measurements import Reader
from cora.live.node.payloads import Unreadable

TEMPERATURE, HUMIDITY = Channel("temperature", -40, 125, 0.01), Channel("humidity", 0, 100, 0.1)
ENERGY = Channel("energy", 0, 10, 0.001, kind="counter")
IN_KWH = msgspec.structs.replace(ENERGY, unit="kWh")
TELEGRAM = (
    "/XMX5LGBBFG1009021021\r\n\r\n1-3:0.2.8(42)\r\n0-0:1.0.0(240513101500S)\r\n1-0:1.8.1(001581.123*kWh)\r\n"
    "1-0:1.8.2(001435.706*kWh)\r\n1-0:21.7.0(00.170*kW)\r\n0-1:24.2.1(240513100000S)(00981.443*m3)\r\n!1F0E\r\n"
)
POSITION = [
    {"bn": "urn:dev:ow:10e2", "bu": "%RH", "v": 20},
    {"u": "lon", "v": 24.3},
    {"u": "lat", "v": 60.1},
]


def read(message, channels=(TEMPERATURE,), topic="", **options):
    text = message if isinstance(message, str) else json.dumps(message)
    return [round(value.reading, 9) for value in Reader(channels, **options)(text.encode(), topic)[-1].values]


@pytest.mark.parametrize(
    ("text", "readings"),
    [
        ("21.5 40", [21.5, 40]),
        ("21.5,40", [21.5, 40]),
        ("21, 40", [21, 40]),
        ("21,5;40,25", [21.5, 40.25]),
        ("\ufeff-1,5\t40\r\n", [-1.5, 40]),
        ("21.5,nan", [21.5]),
        ("21,5 °C 40%", [21.5, 40]),
        ('{"temperature": "21,5", "humidity": null, "linkquality": 80}', [21.5]),
        ('{"Temperature": 1e999, "Humidity": 4}', [4]),
    ],
)
def test_two_channels(text, readings):
    assert read(text, (TEMPERATURE, HUMIDITY)) == readings


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("21,5", "decimal comma"),
        ("21.5", "2 number"),
        ("404 missing, 500 failed", "no number"),
        ("21,5,40,2", "2 number"),
        ('{"temperature": true, "humidity": {"a": 1}}', "no number for temperature, humidity"),
        pytest.param("[" * 60_000, "not valid JSON", id="open"),
        pytest.param("[" * 400 + "]" * 400, "cannot be searched", id="deep"),
        pytest.param('{"' + '\\"' * 30_000, "not valid JSON", id="quotes"),
        pytest.param("1" * 70_000, "more than 65,536 bytes", id="long"),
    ],
)
def test_refusals_name_the_cause(text, cause):
    with pytest.raises(Unreadable, match=cause):
        read(text, (TEMPERATURE, HUMIDITY))


def test_one_channel_takes_a_decimal_comma_unless_it_may_mark_thousands():
    assert read("21,5") + read("0,125") + read("1234,567") == [21.5, 0.125, 1234.567]
    with pytest.raises(Unreadable):
        read("1,234")


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("AM2301.temperature", {"AM2301": {"Temperature": 7.5}, "TempUnit": "C"}),
        ("temperature=$.SHT[0].t", {"SHT": [{"T": "7.5"}]}),
        ("SHT.-1.t", {"SHT": [1, {"T": 7.5}]}),
        ("0.1", [{"1": 7.5}]),
        ("a.b", {"a.b": 7.5}),
        ("DS18B20-1.Outer wall", {"DS18B20-1": {"Outer wall": 7.5}}),
        ("SDS0X1.PM2.5", {"SDS0X1": {"PM2.5": 7.5}}),
        ("$.SDS0X1['PM2.5']", {"SDS0X1": {"PM2.5": 7.5}}),
        ('SDS0X1["PM2.5"]', {"SDS0X1": {"PM2.5": 7.5}}),
        ("A.T", '{"A":{"T":7.5,"Id":"nan"},"B":{"T":nan,"U":-inf}}'),
        ("params.temperature:0.tC", {"method": "NotifyStatus", "params": {"temperature:0": {"tC": 7.5}}}),
        ("$.values[?@.type=='P2'].value", {"values": [{"type": "P1", "value": "9"}, {"type": "P2", "value": "7.5"}]}),
        ("temp", [{"bn": "urn:dev:ow:10e2:", "bv": 7, "n": "temp", "v": 0.5, "t": -1}, {"n": "temp", "v": 9, "t": -5}]),
    ],
)
def test_paths(path, message):
    assert read(message, paths=[path]) == [7.5]


@pytest.mark.parametrize(
    ("options", "message", "registers"),
    [
        ({"paths": ["ENERGY.Total[*]"]}, {"ENERGY": {"Total": [2.813, 0.254]}}, [2.813, 0.254]),
        ({"paths": ["aenergy.total"], "scales": ["0.001"]}, {"id": 0, "aenergy": {"total": 5557.293}}, [5.557293]),
        ({"paths": ["el_consumed"], "scales": ["0.001"]}, {"el_consumed": 2367968.0, "timestamp": 17e8}, [2367.968]),
        ({"paths": ["1-0:1.8.1", "1.8.2"], "units": ["Wh"]}, TELEGRAM, [1581123, 1435706]),
        ({"paths": ["24.2.1"]}, TELEGRAM, [981.443]),
        ({"paths": ["value"], "channels": [IN_KWH]}, {"unit": "Wh", "value": 1540}, [1.54]),
        ({"units": ["kWh"]}, [{"n": "energy", "u": "W", "bs": 3.6e6, "s": 1.8e6}], [1.5]),
        ({"paths": ["1.8.1"]}, TELEGRAM.replace("\r", ""), [1581.123]),
        ({"units": ["kWh"]}, {"energy": "1540 Wh"}, [1.54]),
    ],
    ids=["Tasmota", "Shelly", "dsmr2mqtt", "P1", "P1 gas", "P1 dongle", "SenML", "P1 with other line ends", "text"],
)
def test_meters(options, message, registers):
    assert read(message, **{"channels": [ENERGY]} | options) == registers


def test_a_senml_record_gives_a_counter_its_sum_and_a_level_its_value():
    record = [{"n": "plug", "u": "W", "v": 60, "s": 1.8e6}]
    channels = ENERGY, Channel("power", 0, 3000, 1)
    assert read(record, channels, paths=["energy=plug", "power=plug"], units=["energy=kWh"]) == [0.5, 60]


def test_a_topic_can_belong_to_one_channel():
    topics = ["temperature=hall/sensor/temperature/state", "humidity=hall/+/humidity/state"]
    [[(channel, reading, *_)], _] = Reader([TEMPERATURE, HUMIDITY], topics=topics)(b"40", "hall/x/humidity/state")[0]
    assert (channel, reading) == ("humidity", 40)


def test_units_are_chosen_converted_or_refused():
    kelvin, fahrenheit = [{"n": "temperature", "u": "K", "v": 293.15}], {"Temperature": 68, "TempUnit": "F"}
    assert read(kelvin, units=["°C"]) == read(fahrenheit, units=["Cel"]) == [20]
    assert read(POSITION, [HUMIDITY], paths=["urn:dev:ow:10e2"], units=["%"]) == [20]
    for message in (kelvin, fahrenheit):
        with pytest.raises(Unreadable, match="--unit temperature=UNIT"):
            read(message)
    with pytest.raises(Unreadable, match="--unit humidity=UNIT"):
        read(POSITION, [HUMIDITY], paths=["urn:dev:ow:10e2"])
    with pytest.raises(Unreadable, match="no number"):
        read(POSITION, paths=["urn:dev:ow:10e2"], units=["Cel"])


@pytest.mark.parametrize("field", [{"bver": 11}, {"must_": 1}, {"t": "soon"}])
def test_senml_that_cannot_be_understood_is_refused(field):
    with pytest.raises(Unreadable, match="SenML"):
        read([{"n": "temperature", "v": 20, **field}])


def test_a_level_is_never_the_sum_of_whatever_a_path_finds():
    with pytest.raises(Unreadable, match="several values"):
        read({"a": {"T": 1}, "b": {"T": 2}}, paths=["$..T"])
    assert read({"a": {"T": 1}, "b": {"T": 2}}, paths=["a.T", "b.T"]) == [3]
    assert read({"a - b": 1, "b": {"T": 5}}, paths=["b.T - ['a - b']"]) == [4]


@pytest.mark.parametrize("text", ["1 2 3", "1,2,3", "[1, 2, 3]", '{"spectrum": [1, 2, "3"]}'])
def test_a_vector(text):
    reader = Reader([Channel("spectrum", 0, 9, 1, length=3)])
    assert reader(text.encode())[0].values[0].reading == [1, 2, 3]
    with pytest.raises(Unreadable, match="needs 3 numbers"):
        reader(b"[1, null, 3]")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"paths": ["a.b"]}, "CHANNEL=PATH"),
        ({"paths": ["humidity=$.a['b"]}, "no JSONPath"),
        ({"topics": ["a/#/b"]}, "whole level"),
        ({"scales": ["humidity=much"]}, "--scale takes a number"),
    ],
)
def test_mistyped_options(options, cause):
    with pytest.raises(CoraError, match=cause):
        Reader([TEMPERATURE, HUMIDITY], **options)


KEYS = st.sampled_from(["temperature", "time", "last_seen", "n", "v", "s", "t", "u", "bt", "bver", "TempUnit", ""])
LEAVES = st.none() | st.floats() | st.integers() | KEYS | st.text(max_size=5)
DOCUMENTS = st.recursive(LEAVES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner), max_leaves=8)


@given(DOCUMENTS.map(json.dumps).map(str.encode) | st.binary())
def test_any_message_is_read_or_refused(payload):
    with contextlib.suppress(Unreadable):
        assert all(each.values for each in Reader([TEMPERATURE])(payload))
