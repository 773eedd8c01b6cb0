import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cora.aggregation.task import Channel, Task
from cora.aggregation.wire import Refused
from cora.benchmarks import resilience
from cora.nodes.attacks import Insider, Offset
from cora.protocols.guarded.node import SUM, Guard, GuardedStatistic
from cora.protocols.plan import Plan
from cora.replay.options import Options
from cora.replay.run import replay
from cora.sources import Source, spread
from support import Deployment, cora, data


def field(rounds=160, nodes=20, seed=0):
    """A daily cycle, fixed offsets and bounded noise. The spread is about 1."""
    random = np.random.default_rng(seed)
    cycle = 20 + 3 * np.sin(np.arange(rounds) / 10)[:, None]
    return cycle + np.linspace(-1.4, 1.4, nodes) + random.uniform(-0.8, 0.8, (rounds, nodes))


def run(values, attack=None, calibration=60, protocol="guarded"):
    source = Source.of_array(values[:, :, None], range(len(values)), range(values.shape[1]), ["value"])
    return replay(source, Options(protocol=protocol, engine="plain", calibration=calibration, seed=1), [attack])


def errors(done, clean):
    return np.abs(done.table["estimate"].to_numpy() - np.nanmean(clean, axis=1))


def test_central_readings_give_exactly_the_plain_mean_even_with_gaps():
    values = field()
    values[::7, 3] = np.nan
    done = run(values)
    assert set(done.table["status"][60:]) == {"ok"}
    assert errors(done, values).max() < 1e-9


@pytest.mark.parametrize(("shape", "offset"), [("sustained", 32), ("bursts", -128), ("ramp", 40), ("sustained", 1000)])
def test_an_attack_is_filtered_and_its_victims_know(shape, offset):
    values, attack = field(300), Offset(victims=4, start=80, offset=offset, shape=shape)
    done = run(values, attack)
    assert np.sqrt(np.mean(errors(done, values)[80:] ** 2)) < 0.3
    assert {sensor for sensor, _, _ in done.most_filtered()} == set(attack.choose(20))
    assert done.table["alarm"][done.attacked].mean() > (0.8 if shape == "ramp" else 0.99)
    shown, real = (means - values.mean(axis=1) for means in (done.table["mean"], done.plain_means[:, 0]))
    assert 0.5 < shown.sum() / real.sum() < 1.5


@pytest.mark.parametrize("jump", [-20, 7, 13, 20, 26, 300])
def test_a_real_jump_is_followed_in_the_same_round(jump):
    values = field(nodes=12)
    values[100:] += jump * spread(values)
    assert errors(run(values), values).max() < spread(values)


@pytest.mark.parametrize("rounds", [slice(5, 6), slice(10, 40), slice(0, 30), slice(0, 90)])
@pytest.mark.parametrize("fault", [-9999, 85, 42949572])
def test_faults_during_calibration_do_not_spoil_later_rounds(rounds, fault):
    clean = field(400)
    values = clean.copy()
    values[rounds, 2] = fault
    done = run(values, Offset(victims=4, start=330, offset=128))
    assert errors(done, clean)[120:330].max() < 0.3
    assert np.median(errors(done, clean)[330:]) < (
        0.1 * spread(values[:60]) if fault == 85 and rounds.stop > 60 else 0.5
    )


def test_a_gross_fault_is_dropped_even_while_calibrating():
    clean = field()
    values = clean.copy()
    values[20, 2] = -9999
    assert errors(run(values), clean).max() < 4


def test_nodes_join_late_and_return():
    values = field(300)
    values[:120, [0, 19]] = values[90:200, 5] = np.nan
    done = run(values)
    assert errors(done, values).max() < 1e-9
    values[120:, 0] += 500
    assert errors(run(values), values[:, 1:])[121:].max() < 0.5


@pytest.mark.parametrize("still", [0, 100])
def test_coarse_readings_that_start_out_constant(still):
    random = np.random.default_rng(0)
    drift = np.sin(np.arange(500).clip(min=still) / 40 - still / 40)[:, None]
    values = np.round(20 + 3 * drift + 0.3 * np.abs(drift) * random.normal(size=(500, 15)))
    done = run(values)
    assert np.sqrt(np.mean(errors(done, values) ** 2)) < 0.1
    assert done.table["alarm"].mean() < 0.1


def test_seasonal_drift_is_followed_for_long():
    random, time = np.random.default_rng(0), np.arange(7000)[:, None]
    offsets = random.normal(size=12) + 2 * random.normal(size=12) * np.sin(time / 1100)
    values = (
        12 * np.sin(time / 1100) + 3 * np.sin(time / 4) + offsets + random.normal(size=(7000, 12)) * (1 + time / 1000)
    )
    done = run(values, Offset(victims=2, start=6800, offset=100), calibration=200)
    assert np.sqrt(np.mean(errors(done, values)[200:6800] ** 2)) < 0.1 * spread(values[:200])
    assert done.table["alarm"][200:6800].mean() < 0.05
    assert errors(done, values)[6800:].mean() < spread(values[:200])


@pytest.mark.parametrize("patient", [False, True])
def test_an_insider_cannot_widen_the_bands_without_limit(patient):
    values = field(600)
    attack = Insider(victims=4, start=80, spread=1, shape="sustained" if patient else "bursts", patient=patient)
    assert errors(run(values, attack), values).max() < 3


@settings(max_examples=60)
@given(st.lists(st.floats(-40, 40) | st.floats(-9000, 9000), min_size=1, max_size=9))
def test_the_worst_case_bound_of_the_docs(offsets):
    nodes, tampered = 20, len(offsets)
    net = Deployment(nodes, (Channel("x", -1e4, 1e4, 1e-6),), protocol="guarded", calibration=20)
    values = field(26)
    for readings in values[:-1]:
        net.round(readings.tolist())
    estimate = net.round((values[-1] + np.pad(offsets, (0, nodes - tampered))).tolist()).estimate
    width = net.station.estimators[0].state.announced.width
    expected = max(abs(state.memory[0].offset) + abs(state.memory[0].excess) for state in net.states) * 1e-6
    assert abs(estimate - values[-1, tampered:].mean()) <= tampered / (nodes - tampered) * (2 * expected + 4.5 * width)


def test_a_lone_outliers_value_cannot_be_worked_out():
    """Each of many outlier values decrypts alike, once one ordinary neighbour reads a little differently."""
    statistic = GuardedStatistic(Channel("x", -1000, 1000, 0.01))
    guard = statistic.check(Guard(20, 20, 3, 2, 1, 1, 50, 0, 0, 0, 0, 0))

    def half_sum(readings, outlier_memory):
        memories = [outlier_memory] + [(49, 2000, 0.0, 50.0, 0.0, False, False, None)] * 2
        packed = [statistic.encode(round(100 * r), guard, m)[0] for r, m in zip(readings, memories, strict=True)]
        return [sum(values[SUM] for values in packed), *(values[1:] for values in packed)]

    fresh, correcting = (49, 2000, 0.0, 50.0, 0.0, False, False, None), (49, 5600, 0.0, 50.0, 3600.0, True, True, None)
    for memory, outliers in [(fresh, np.arange(44.5, 68, 0.37)), (correcting, np.arange(54.5, 57.5, 0.07))]:
        seen = half_sum([56, 20, 20], memory)
        for outlier in outliers:
            neighbour = 20 - (half_sum([outlier, 20, 20], memory)[SUM] - seen[SUM]) / 100
            assert half_sum([outlier, neighbour, 20], memory) == seen


@pytest.mark.parametrize(("protocol", "index"), [("guarded", 2), ("guarded", 3), ("histogram", 1)])
def test_nodes_and_aggregators_refuse_bands_below_the_tasks_floor(protocol, index):
    net = Deployment(channels=(Channel("x", 0, 100, 0.01, min_width=0.5),), protocol=protocol)
    parameters = list(net.station.estimators[0].announce())
    parameters[index] = 0.4
    lax = Plan(net.task)
    lax.statistics[0].check = lambda given: given
    sly = lax.announce(net.signer, 1, b"", [parameters]).announcement
    for role in (net.aggregator.open, lambda announcement: net.nodes[0].step(net.states[0], announcement, [1])):
        with pytest.raises(Refused, match="band width"):
            role(sly)


@pytest.mark.parametrize("protocol", ["guarded", "histogram"])
def test_one_channel_of_10000_nodes_fits_one_ciphertext(protocol):
    channels = Source.of_array(field()[:, :, None], range(160), range(20), ["x"]).channels
    task = Task(channels=channels, station=bytes(32), max_nodes=10_000, key_bits=2048, protocol=protocol)
    assert Plan(task).layout.plaintexts == 1


def test_the_histogram_is_within_its_stated_error():
    values = field()
    done = run(values, Offset(victims=3, start=100, offset=60), protocol="histogram")
    table, before = done.table, slice(0, 100)
    assert (np.abs(table["median"] - np.median(values, axis=1)) <= table["median_error"] + 1e-9)[before].all()
    for column, exact in [("minimum", values.min(axis=1)), ("maximum", values.max(axis=1))]:
        assert (np.abs(table[column] - exact) <= table["extremes_error"] + 1e-9)[before].all()
    assert table["median_error"][5:].max() < 0.3
    assert table["mean"].to_numpy() == pytest.approx(done.plain_means[:, 0])
    assert errors(done, values)[100:].max() < 0.5
    assert table["alarm"][100:].all()


@pytest.mark.parametrize(
    "name", ["aberdeen_temperature", "beijing_pm25", "intel_lab_temperature", "molene_temperature", "smart_meters"]
)
def test_untampered_real_logs(name):
    values = pd.read_csv(data(f"data/logs/{name}.csv"), index_col=0).to_numpy()
    guarded = resilience.score(values, resilience.Scenario("", None), ["guarded"], seed=0)[0]
    assert guarded["alarms"] <= 0.05
    assert abs(guarded["bias"]) < 0.02
    assert guarded["error"] <= 0.07 or name == "smart_meters"


def test_the_suite_on_a_real_log():
    values = pd.read_csv(data("data/logs/aberdeen_temperature.csv"), index_col=0).to_numpy()
    cases = list(resilience.scenarios(values, seed=3, extras=False))
    summary = resilience.summarise([resilience.score(values, case, ["guarded"], 3) for case in cases])
    assert len(cases) == 37
    assert summary["guarded"]["average"] < 0.55 * summary["plaintext median"]["average"]
    assert summary["guarded"]["worst"] <= 0.5
    assert summary["guarded"]["detection"] >= 0.95


def test_the_benchmark_command_scores_every_method(tmp_path, monkeypatch):
    scenarios = resilience.scenarios
    monkeypatch.setattr(resilience, "scenarios", lambda *given: itertools.islice(scenarios(*given), 0, None, 19))
    pd.DataFrame(field(340, nodes=8)).add_prefix("s").rename_axis("time").to_csv(tmp_path / "log.csv")
    shown = cora("bench", "resilience", tmp_path / "log.csv", "--workers", 1).stdout
    assert all(part in shown for part in (*resilience.PROTOCOLS, *resilience.BASELINES, "worst", "replayed"))
