"""The ready protocols, against numpy."""

import numpy as np
import pandas as pd
import pytest

import cora
from cora import protocols, testing
from cora.aggregation.settings import Settings
from cora.live.node.measurements import Reader
from cora.nodes.fields import Field
from cora.sources import Source
from support import rows

READINGS = np.random.default_rng(0).normal(20, 3, (3, 8)).round(2)
WEIGHTS = [12, 30, 18, 45, 0, 22, 60, 15.5]
NAMES = ["sum", "variance", "weighted", "categories"]
LEVEL, WEIGHT = cora.Channel("level", 0, 100, 1), cora.Channel("weight", 0, 50, 1)


def run(data, **options):
    return cora.run(data, **{"engine": "fast" if options.get("proofs") else "plain", **options})


def plan_of(protocol, *channels):
    return cora.Plan(cora.Task(channels=channels, station=bytes(32), max_nodes=6, protocol=protocol))


@pytest.mark.parametrize("name", NAMES)
def test_each_passes_the_checks(name):
    source = Source.of_field(Field(8, mean=20), 8, length=2 if name == "weighted" else None)
    testing.check_protocol(name, source, live=True)
    testing.drowned_sums_leave_an_answer(name, source)


@pytest.mark.parametrize("name", NAMES)
def test_each_runs_by_name_with_proofs_a_grain_and_epsilon(name):
    terms = "--proofs", "--grain", 0.1, "--epsilon", 50, "--attack", "knockout", "--attacked", 1
    table = rows("simulate", "--nodes", 7, "--rounds", 2, "--protocol", name, *terms)
    assert set(table["status"]) == {"ok"}
    assert table["count"].min() == 6
    assert (table["uncertainty"] > 0).all()


def test_the_variance_is_exact_far_from_zero():
    table = run(READINGS + 1e9, protocol="variance", resolution=0.01)
    assert table["variance"].tolist() == pytest.approx(READINGS.var(axis=1), rel=1e-12)
    assert table["deviation"].tolist() == pytest.approx(READINGS.std(axis=1), rel=1e-12)


def test_weights_come_by_position_name_pattern_or_channel(tmp_path):
    names = [f"flat-{number}" for number in range(8)]
    wide = pd.DataFrame(READINGS, columns=names)
    long = wide.stack().rename_axis(["time", "sensor"]).to_frame("heat").assign(Area=WEIGHTS * 3)
    long.to_csv(log := tmp_path / "flats.csv")
    by_name = dict(zip(names, WEIGHTS, strict=True))
    typed = [f"--weight={name}={weight}" for name, weight in list(by_name.items())[1:]]
    tables = [
        run(READINGS, weight=WEIGHTS),
        run(READINGS, weight=np.tile(WEIGHTS, (3, 1))),
        run(wide, weight=pd.Series(by_name)[::-1]),
        run(long.rename(columns={"Area": "Weight"}), protocol="weighted"),
        rows("run", log, "--engine", "plain", "--weight", "area"),
        rows("run", log, "--engine", "plain", "--channel", "heat", "--weight", "*=12", *typed),
    ]
    for table in tables:
        own = table[table["channel"] != "weight"]
        assert own["estimate"].tolist() == pytest.approx(np.average(READINGS, 1, WEIGHTS))
        assert own["total"].tolist() == pytest.approx(READINGS @ WEIGHTS)
        assert set(own["total_weight"]) == {sum(WEIGHTS)}


def test_a_round_without_weight_has_no_mean():
    weights = np.array([WEIGHTS, [0] * 8, [np.nan, *WEIGHTS[1:]]])
    table = run(READINGS, weight=weights).query("channel == 'value'")
    assert table["status"].tolist() == ["ok", "extrapolated", "ok"]
    assert table["mean"].isna().tolist() == [False, True, False]
    assert table["count"].tolist() == [8, 8, 7]


def test_categories_are_words_or_numbers(tmp_path):
    states = [["Idle", "off", " idle", "3+", 1, "1", "broken", None]]
    table = run(states, categories="off, idle,1,3+")
    assert dict(zip(table["channel"], table["total"], strict=True)) == {
        "value[off]": 1,
        "value[idle]": 2,
        "value[1]": 2,
        "value[3+]": 1,
    }
    assert set(table["count"]) == {7}
    assert table.attrs["summary"] == ["1 readings were in no category."]

    found = run([[200, 404, 200, 200, 500.5, 200]], protocol="categories")
    assert found["channel"].tolist() == ["value[200]", "value[404]", "value[500.5]"]
    steps = run([[0, 4, 6, 11, 9, 99]], protocol="categories", range=(0, 10), resolution=5)
    assert steps["total"].tolist() == [1, 2, 2]

    lines = [f"2024-01-0{day},pump{n},{'ON' if n < day else 'off'}" for day in (1, 2) for n in range(6)]
    (log := tmp_path / "pumps.csv").write_text("\n".join(["time,sensor,state", *lines]))
    table = rows("run", log, "--engine", "plain", "--categories", "off,on")
    assert cora.to_array(table, "total").tolist() == [[5, 1], [4, 2]]


def test_a_live_node_reads_a_categorys_name():
    channel = cora.Channel.of_categories("state", ["off", "heating", 404])
    (statistic,), read = plan_of("categories", channel).statistics, Reader([channel])
    for payload, flag in ((b"HEATING", 1), (b'{"state": "off"}', 0), (b"404", 2), (b"1", None)):
        assert statistic.admit(read(payload)[0].values[0].reading)[0] == flag


@pytest.mark.parametrize(
    ("name", "sums", "mean", "extras"),
    [
        ("variance", [300, 0], 100, {"variance": 0, "deviation": 0}),
        ("weighted", [1, 15_000], 100, {}),
        ("weighted", [1, -15_000], 0, {}),
    ],
)
def test_sums_that_no_readings_have_still_give_a_possible_answer(name, sums, mean, extras):
    statistic = plan_of(name, LEVEL, WEIGHT).statistics[0]
    estimator = protocols.find(name).estimator(statistic, Settings())
    verdict = estimator.conclude(cora.Half(3, sums), cora.Half(3, [0, 0]))
    assert verdict.mean == mean
    assert extras.items() <= verdict.extras.items()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"protocol": "weighted"}, "needs weights"),
        ({"weight": [1, 2]}, "one for each of 8 sensors"),
        ({"weight": {"0": 1}}, "sensor '1' has no weight"),
        ({"weight": [-1] + [1] * 7}, "0 or more"),
        ({"weight": WEIGHTS, "protocol": "guarded"}, "go with protocol weighted"),
        ({"categories": "a,b", "protocol": "sum"}, "go with protocol categories"),
        ({"categories": "a,A"}, "each with its own name"),
        ({"categories": "1,1.0"}, "the same number"),
        ({"protocol": "categories", "range": (0, 1e9)}, "each would be a category"),
    ],
)
def test_a_mistake_is_named(options, cause):
    with pytest.raises(cora.CoraError, match=cause):
        run(READINGS, **options)


@pytest.mark.parametrize(
    ("protocol", "channels", "cause"),
    [
        ("weighted", [LEVEL], "a channel named weight"),
        ("weighted", [LEVEL, cora.Channel("weight", -1, 1, 1)], "begins at 0"),
        ("guarded", [cora.Channel.of_categories("state", ["on", "off"])], "holds categories"),
    ],
)
def test_terms_that_do_not_suit_the_protocol_are_refused(protocol, channels, cause):
    with pytest.raises(cora.CoraError, match=cause):
        plan_of(protocol, *channels)
