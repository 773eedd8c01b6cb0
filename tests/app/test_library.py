import runpy
import subprocess
import sys

import msgspec
import numpy as np
import pandas as pd
import pytest

import cora
from cora import testing
from cora.common.options import names
from cora.fusion import fusion_protocol, gaussian_model, model_source
from cora.logs import Hints
from cora.nodes.attacks import Knockout, Stuck
from cora.protocols.published import Sum
from cora.replay.options import AttackOptions, Options
from support import ROOT

READINGS = np.random.default_rng(0).normal(20, 1, (15, 8))
weighted = runpy.run_path(ROOT / "examples" / "weighted_mean.py")["weighted"]


@pytest.mark.parametrize("check", testing.CHECKS)
@pytest.mark.parametrize("protocol", ["cora", "guarded", "histogram", "fusion", "weighted"])
def test_every_protocol(protocol, check):
    if protocol == "fusion":
        model = gaussian_model(8, points=64)
        check(fusion_protocol(model, 0.2), model_source(model, 0.2, 10, seed=0))
    else:
        check(weighted(range(1, 13)) if protocol == "weighted" else protocol)


class Forgetful(cora.Estimator):
    rounds = 0

    def conclude(self, first, second):
        self.rounds += 1
        return cora.Verdict(self.rounds, None)


class Cramped(Sum):
    def slots(self):
        return [cora.Slot(0, self.scale.highest)]


def test_the_checks_find_faults():
    with pytest.raises(AssertionError, match="restart"):
        testing.check_protocol(cora.Protocol("x", Sum, Forgetful))
    with pytest.raises(cora.CoraError, match="slot 0"):
        testing.check_protocol(cora.Protocol("x", Cramped, Forgetful))


def test_weights_follow_their_sensors_names():
    frame = pd.DataFrame(READINGS, columns=list("hgfedcba"))
    weights = dict(zip(frame.columns, range(1, 9), strict=True))
    table = cora.run(frame, protocol=weighted(weights), engine="plain")
    means = np.average(READINGS, axis=1, weights=range(1, 9))
    assert table["estimate"].to_numpy() == pytest.approx(means)
    assert table["variance"].to_numpy() == pytest.approx(np.average((READINGS.T - means) ** 2, 0, range(1, 9)))
    with pytest.raises(cora.CoraError, match="no entry for sensor 'a'"):
        cora.run(frame, protocol=weighted(range(1, 9)))


def test_arrays_and_frames_give_the_same_rows():
    times = pd.date_range("2024-01-01", periods=15, freq="h", tz="Asia/Kolkata")
    frame = pd.DataFrame(READINGS, times)
    before = frame.copy()
    tables = [
        cora.run(data, seed=1, engine="plain")
        for data in (READINGS, READINGS.tolist(), frame, frame.stack().rename_axis(["time", "id"]).to_frame("value"))
    ]
    assert all(table.drop(columns="time").equals(tables[0].drop(columns="time")) for table in tables)
    assert tables[2]["time"].tolist() == times.tolist()
    assert frame.equals(before)
    assert cora.run(frame.set_axis(range(0, 900, 60)), engine="plain")["time"].tolist() == list(range(0, 900, 60))


def test_each_channel_gets_its_own_attack():
    table = cora.run(
        np.dstack([READINGS, READINGS + 50]), attack=Stuck(victims=8, start=5), protocol="cora", engine="plain"
    )
    assert table["mean"][-2:].tolist() == pytest.approx([READINGS[4].mean(), READINGS[4].mean() + 50])


@pytest.mark.parametrize("data", [[], [1, 2, 3], [[1, 2], [3]], pd.DataFrame(), [[{}]]], ids=range(5))
def test_what_is_no_table_is_refused(data):
    with pytest.raises(cora.CoraError):
        cora.run(data)


def test_the_roles_load_without_the_heavy_libraries():
    script = (
        "import cora, sys; cora.Node, cora.Aggregator; print({'pandas', 'scipy', 'numpy', 'phe'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
    assert all(getattr(cora, name).__name__ == name for name in cora.__all__)


def test_the_runs_seed_draws_the_victims_unless_the_attack_has_its_own():
    def victims(seed, **attack):
        zeros, steps = np.zeros((4, 40)), np.arange(40.0) ** 3
        table = cora.run(zeros + steps, protocol="cora", engine="plain", seed=seed, **attack)
        return table["mean"].iloc[-1]

    library = [victims(seed, attack=Knockout(victims=1, start=2)) for seed in range(3)]
    assert len(set(library)) == 3
    assert library == [victims(seed, attack="knockout", attacked=1) for seed in range(3)]
    assert {victims(seed, attack=Knockout(victims=1, seed=2)) for seed in range(3)} == {library[2]}


class Mean(cora.Estimator):
    def conclude(self, first, second):
        whole = cora.Half.both(first, second)
        return cora.Verdict(whole.sums[0] / whole.size, None)


def variant(base, **members):
    return type("Variant", (base,), members)


def protocol(statistic=Sum, estimator=Mean):
    return cora.Protocol("own", statistic, estimator)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"protcol": "cora"}, "did you mean 'protocol'"),
        ({"protocol": 5}, "no cora.Protocol"),
        ({"protocol": "absent:thing"}, "cannot load the protocol"),
        ({"fanout": "4"}, "fanout must be of type int"),
        ({"det": "normal"}, "gaussian, empirical"),
        ({"attack": "heat"}, "unknown attack 'heat'"),
        ({"protocol": protocol(estimator=variant(Mean, announce=lambda _: None))}, "estimator announced"),
        ({"protocol": protocol(estimator=variant(Mean, conclude=lambda *_: 1.0))}, "must return a Verdict"),
        ({"protocol": protocol(variant(Sum, encode=lambda *_: [1]))}, "values and the memory"),
        ({"protocol": protocol(variant(Sum, encode=lambda *_: ([1.5], None)))}, "not integers"),
        ({"protocol": protocol(variant(Sum, slots=lambda _: None))}, "list of at least one Slot"),
        ({"protocol": protocol(variant(Sum, slots=lambda _: [cora.Slot(0, 1.5)]))}, "needs integers"),
    ],
)
def test_a_mistake_is_named(options, cause):
    with pytest.raises(cora.CoraError, match=cause):
        cora.run(READINGS, engine="plain", **options)


@pytest.mark.parametrize("announced", [7, np.int64(7), 2**70])
def test_an_announced_integer_arrives_as_one(announced):
    class Echo(cora.Statistic):
        def slots(self):
            return [cora.Slot(0, 2**70)]

        def encode(self, reading, parameters, memory):
            return parameters, None

    echo = protocol(Echo, variant(Mean, announce=lambda _: (announced,)))
    assert set(cora.run(READINGS, protocol=echo, engine="plain")["estimate"]) == {announced}


class Seen(msgspec.Struct):
    rounds: int


def test_memory_has_its_type_also_after_a_restart():
    class Counting(Sum):
        memory_type = Seen

        def encode(self, reading, parameters, memory):
            return [memory.rounds if memory else 0], Seen(memory.rounds + 1 if memory else 1)

    testing.stored_state_resumes_a_run(protocol(Counting))


@pytest.mark.parametrize("name", ["counter", "report", *names(Hints), *names(AttackOptions), *names(Options)])
def test_an_option_of_a_wrong_type_is_named(name):
    with pytest.raises(cora.CoraError, match=name):
        cora.run(pd.DataFrame(READINGS), **{name: object()})


@pytest.mark.parametrize(
    ("name", "value"),
    [("range", 5), ("range", (1, 2, 3)), ("range", ("a", "b")), ("group", 5), ("group", [5]), ("categories", 3)],
)
def test_an_option_of_a_wrong_shape_is_named(name, value):
    with pytest.raises(cora.CoraError, match=f"^{name} must be"):
        cora.run(READINGS, **{name: value})
