"""What `guarded` answers, on honest readings and on tampered ones."""

import subprocess
import sys

import msgspec
import numpy as np
import pandas as pd
import pytest
from fleets import KINDS, Fleet, errors, field, fleet_for, fronts, quickly, replayed, rms, solar

import cora
from cora.aggregation.settings import Settings
from cora.aggregation.task import Channel
from cora.basestation.det import Split
from cora.basestation.station import Station
from cora.benchmarks import resilience
from cora.nodes.attacks import Insider, Offset
from cora.nodes.fields import Field
from cora.nodes.node import NodeState
from cora.protocols.published import Calibration
from cora.replay.network import make_network
from cora.replay.options import Options
from cora.sources import derive_channel
from support import Deployment, data


def log(name):
    return pd.read_csv(data(f"data/{name}.csv"), index_col=0).to_numpy(float)


def assert_honest(values, share_of_median=0.5, exact=0.95, calibration=200):
    table, after = quickly(values, calibration=calibration), slice(calibration, None)
    median = np.nanmedian(values, axis=1) - np.nanmean(values, axis=1)
    assert rms(errors(table, values)[after]) <= share_of_median * rms(median[after])
    assert table["alarm"][after].mean() <= 0.05
    assert (table["estimate"] == table["mean"])[after].mean() >= exact
    assert table["estimate"].between(np.nanmin(values, axis=1) - 1e-9, np.nanmax(values, axis=1) + 1e-9).all()
    assert table["status"].iloc[-1] != "calibrating"


@pytest.mark.parametrize(
    "name",
    [
        *(f"logs/{name}_temperature" for name in ("aberdeen", "intel_lab", "molene")),
        *("logs/beijing_pm25", "logs/smart_meters", "large/solar_homes", "large/swiss_households"),
    ],
)
def test_untampered_real_logs(name):
    assert_honest(log(name))


def test_real_spikes_and_real_meters_cumulated():
    assert_honest(log("large/aberdeen_pm25")[:1000], share_of_median=1, exact=0.9)
    assert_honest(log("logs/smart_meters").cumsum(axis=0), exact=1)


def test_rooms_every_minute_after_a_day_of_calibration():
    assert_honest(log("large/intel_lab_temperature")[::2], calibration=1440)


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("kind", KINDS)
def test_untampered_simulations(kind, seed):
    # A cloudburst at one gauge looks like tampering, so rain from fronts loses most.
    limits = {"share_of_median": 0.8, "exact": 0.9} if kind is fronts else {}
    assert_honest(kind(np.random.default_rng(seed)), **limits)


def test_the_mean_and_the_total_are_exact_through_the_roles_even_with_gaps():
    values = field().round(2)
    values[::7, 3] = np.nan
    table = replayed(values).table
    assert list(table["status"]) == ["calibrating"] * 60 + ["ok"] * 100
    assert errors(table, values).max() < 1e-12
    assert list(table["total"]) == list(np.nansum(values, axis=1).round(2))


@pytest.mark.parametrize(("shape", "offset"), [("sustained", 32), ("bursts", -128), ("ramp", 40), ("sustained", 4)])
def test_an_attack_is_filtered_and_its_victims_know(shape, offset):
    values, attack = field(300), Offset(victims=4, start=80, offset=offset, shape=shape)
    done = replayed(values, attack)
    table = done.table
    assert rms(errors(table, values)[80:]) < 0.25
    assert {sensor for sensor, _, _ in done.most_filtered()} == set(attack.choose(20))
    assert table["alarm"][done.attacked].mean() > (0.99 if abs(offset) > 4 and shape != "ramp" else 0.8)
    assert table["mean"].to_numpy() == pytest.approx(done.plain_means[:, 0])
    assert ((table["estimate"] != table["mean"]) == (table["status"] == "filtered")).all()


def test_a_mild_departure_raises_the_alarm_once_it_lasts():
    values = field(140)
    values[100:, :4] += 2.2
    table = quickly(values)
    filtered = table["status"] == "filtered"
    lasting = filtered.rolling(6).sum() == 6
    assert lasting.any()
    assert table["alarm"][lasting].all()
    assert not table["alarm"][filtered.idxmax()]


def test_one_heated_room_of_eight_under_a_live_tasks_terms():
    clean = (21 + field(nodes=8) / 5).round(1)
    values = clean.copy()
    values[120:, 3] += 10
    for resolution in (0.01, 0.1):
        table = Fleet(Channel("x", -40, 125, resolution)).run(values)
        assert set(table["status"][60:120]) == {"ok"}
        assert set(table["status"][120:]) == {"filtered"}
        assert table["alarm"][125:].all()
        assert errors(table, clean)[122:].mean() < 30 * resolution


def test_a_field_around_0_is_not_taken_for_dry():
    simulated = Field(30, seed=1)
    clean = np.array([simulated.readings(index) for index in range(300)])
    table = quickly(Offset(victims=6, start=150, offset=8).apply(clean))
    assert (table["estimate"] != 0).all()
    assert rms(errors(table, clean)[150:]) < 0.15


@pytest.mark.parametrize("when", [15, 100])
def test_one_cell_that_reads_65_volts_for_a_round(when):
    clean = np.random.default_rng(0).normal(3.8, 0.004, (120, 8)).round(3)
    values = clean.copy()
    values[when, 5] = 65
    table = quickly(values)
    assert list(table.index[table["status"] == "filtered"]) == list(table.index[table["alarm"]]) == [when]
    assert errors(table, clean).max() < 0.005


@pytest.mark.parametrize(
    ("interval", "stated", "rounds"), [(60, None, 1440), (3600, None, 200), (None, None, 200), (60, 30, 30)]
)
def test_a_live_task_calibrates_for_a_day_unless_told_otherwise(interval, stated, rounds):
    net = Deployment(protocol="guarded", interval=interval)
    station = Station(net.plan, net.signer, net.key, net.station.root, net.station.roster, Settings(calibration=stated))
    assert station.estimators[0].announce().lessons == station.settings.calibration == rounds


def test_a_replay_calibrates_for_a_day_too():
    frame = pd.DataFrame(field(1500, nodes=6), pd.date_range("2026-01-01", periods=1500, freq="5min"))
    assert (cora.run(frame, engine="plain")["status"] == "calibrating").sum() == 288


def test_det_keeps_few_rounds_of_a_long_calibration():
    calibration, settings = Calibration(), Settings(calibration=8640)
    for first, second in field(8640, nodes=2).tolist():
        assert calibration.det is None
        assert len(calibration.rounds) <= 2000
        calibration.learn(Split(first, second, 3, 3), settings, 0.01)
    assert calibration.det


@pytest.mark.parametrize("outage", [slice(0, 3), slice(0, 12)])
def test_cohorts_that_start_afresh_in_mid_run_are_guarded_again(outage):
    clean = field(420, nodes=12) + 30 * (np.arange(420) > 120)[:, None]  # the field moves while they are out
    clean[100:150, outage] = np.nan
    table = replayed(clean, Offset(victims=2, start=390, offset=30), cohorts=True, window=20).table
    assert not table["alarm"][:390].any()
    assert set(table["status"][250:390]) == {"ok"}
    assert table["alarm"][390:].all()
    assert errors(table[250:], clean[250:]).max() < 0.7


def test_outages_do_not_carry_the_centre_out_of_its_range():
    fleet, day = Fleet(Channel("x", 0, 40, 0.01), calibration=20), 5 + np.arange(30)[:, None] + field(30, 8) / 20
    for _ in range(5):
        fleet.memories.clear()
        assert "filtered" not in set(fleet.run(day)["status"])
        assert fleet.estimator.announce().centre == pytest.approx(29, abs=1)


def test_a_fleet_of_one_cohort():
    clean = field(nodes=5)
    table = replayed(clean, Offset(victims=1, start=100, offset=30), cohorts=True).table
    assert table["alarm"][100:].all()
    assert errors(table, clean).max() < 1


def test_a_sensor_that_is_sound_again_is_no_longer_told():
    values = field(330)
    values[100:150, 2] += 300
    fleet = fleet_for(values)
    assert set(fleet.run(values)["status"][150:]) == {"ok"}
    assert 49 <= fleet.filtered[2] < 80


@pytest.mark.parametrize("protocol", ["guarded", "histogram"])
@pytest.mark.parametrize("jump", [-20, 7, 26, 60, 300, -1e4, 1e7])
def test_a_real_jump_is_followed_exactly_in_the_same_round(jump, protocol):
    values = field(nodes=12)
    values[100:] += jump
    fleet = fleet_for(values, protocol=protocol)
    table = fleet.run(values)
    assert set(table["status"][70:]) == {"ok"}
    assert not table["alarm"].any()
    assert not any(fleet.filtered.values())


def test_an_attack_soon_after_a_jump_is_still_filtered():
    clean = field(240)
    clean[100:] += 1e4
    assert errors(quickly(Offset(victims=4, start=160, offset=64).apply(clean)), clean).max() < 1


@pytest.mark.parametrize("rounds", [slice(5, 6), slice(10, 40), slice(0, 30), slice(58, 70)])
@pytest.mark.parametrize("fault", [-9999, 85, 42949572])
def test_faults_during_calibration_do_not_spoil_later_rounds(rounds, fault):
    clean = field(260)
    values = clean.copy()
    values[rounds, 2] = fault
    missed = errors(quickly(Offset(victims=4, start=200, offset=32).apply(values)), clean)
    assert missed[70:200].max() < 1e-9
    assert missed[200:].max() < 0.6


def test_a_gross_fault_is_filtered_even_while_calibrating():
    clean = field()
    values = clean.copy()
    values[20:25, 2] = -9999
    table = quickly(values)
    assert errors(table, clean).max() < 0.5
    assert set(table["status"][20:25]) == {"filtered"}


@pytest.mark.parametrize("strict", [False, True])
def test_no_panel_draws_power_at_night_under_attack(strict):
    values = Offset(victims=2, start=220, offset=100).apply(solar(np.random.default_rng(0)))
    table = quickly(values, calibration=200, strict=strict)
    assert set(table["status"][220:]) == {"filtered"}
    assert table["estimate"].min() == 0


def test_nodes_join_late_and_return():
    values = field(300)
    values[:120, [0, 19]] = values[90:200, 5] = np.nan
    assert errors(quickly(values), values).max() < 1e-9
    values[120:, 0] += 500
    assert errors(quickly(values), values[:, 1:])[121:].max() < 0.5


def test_a_fleet_grows_a_hundredfold_and_is_still_guarded():
    clean = field(200, nodes=600)
    clean[:80, 6:] = np.nan  # the first six are the coldest
    table = quickly(Offset(victims=120, start=160, offset=16).apply(clean))
    assert set(table["status"][60:160]) == {"ok"}
    assert errors(table, clean)[163:].max() < 0.3


@pytest.mark.parametrize("still", [0, 100])
def test_coarse_readings_that_start_out_constant(still):
    drift = np.sin(np.arange(500).clip(min=still) / 40 - still / 40)[:, None]
    values = np.round(20 + 3 * drift + 0.3 * np.abs(drift) * np.random.default_rng(0).normal(size=(500, 15)))
    assert set(quickly(values)["status"][60:]) == {"ok"}


def test_a_dry_spell_prolongs_calibration():
    fleet = fleet_for(field(nodes=6))
    assert set(fleet.run(np.zeros((200, 6)))["status"]) == {"calibrating"}
    assert list(fleet.run(field(20, nodes=6))["status"][-3:]) == ["ok"] * 3


@pytest.mark.parametrize("protocol", ["guarded", "histogram"])
@pytest.mark.parametrize("speed", [0.03, -0.4])
def test_a_field_that_is_even_to_within_the_grain_may_start_to_move(speed, protocol):
    values = 20 + field(300, nodes=8) / 100 + speed * np.arange(-160, 140).clip(min=0)[:, None]
    assert set(Fleet(Channel("x", -40, 125, 0.01), protocol).run(values)["status"][60:]) == {"ok"}


@pytest.mark.parametrize("patient", [False, True])
def test_an_insider_gains_little(patient):
    values = field(400)
    attack = Insider(victims=4, start=80, spread=1, shape="sustained" if patient else "bursts", patient=patient)
    assert 0.05 < errors(replayed(values, attack).table, values).max() < 1


def test_strict_never_answers_the_mean_and_says_so():
    values = field()
    table = quickly(values, strict=True)[60:]
    assert set(table["status"]) == {"filtered"}
    assert not table["alarm"].any()
    assert 0 < errors(table, values[60:]).max() < 0.25


@pytest.mark.parametrize("protocol", ["guarded", "histogram", "cora"])
def test_recalibration_accepts_a_lasting_change(protocol):
    net, values = Deployment(12, protocol=protocol, calibration=30, seed=1), field(160, nodes=12)
    values[50:, :3] += 15 if protocol == "histogram" else 40  # it learns no levels
    values[80:82, 0] = np.nan  # it misses the first announcements of the new calibration
    values[150:, 5] += 100
    results = []
    for index, readings in enumerate(values.tolist()):
        if index == 80:
            net.station.recalibrate()
        results.append(net.round(readings))
    assert all(each.alarm for each in results[55:80])
    assert {each.status for each in results[80:110]} == {"calibrating"}
    # Det has false alarms.
    assert sum(each.alarm or each.status != "ok" for each in results[112:150]) <= (24 if protocol == "cora" else 0)
    assert protocol == "cora" or all(each.status == "filtered" for each in results[150:])
    assert not any(state.filtered for state in net.states[:3])


@pytest.mark.parametrize("protocol", ["guarded", "histogram"])
def test_restarts_change_nothing(protocol):
    values = Offset(victims=2, start=30, offset=30).apply(field(50, nodes=10)).tolist()
    steady, restarted = (Deployment(10, protocol=protocol, calibration=20) for _ in range(2))
    for readings in values:
        restarted.station = restarted.restarted_station()
        restarted.states = [NodeState.from_bytes(bytes(state)) for state in restarted.states]
        one, other = (msgspec.structs.replace(net.round(readings), alarm=False) for net in (steady, restarted))
        assert one == other
    assert one.status == "filtered"


def test_each_group_is_checked_on_its_own_votes():
    clean = field(200, nodes=30)
    values = clean.copy()
    values[100:, 0] += 50  # one sensor of the first building
    values[140:, 20:] += 15  # the whole of the third
    table = replayed(values, group=["a=?", "b=1?", "c=2?"]).table
    first, second, third = (table[table["group"] == name].reset_index() for name in "abc")
    assert errors(first, clean[:, :10]).max() < 0.5
    assert first["alarm"][100:].all()
    assert set(second["status"][60:]) == {"ok"}
    assert errors(third, values[:, 20:]).max() < 1e-9
    assert third["alarm"][145:].all()


@pytest.mark.parametrize("protocol", ["guarded", "histogram"])
@pytest.mark.parametrize("channel", [derive_channel("x", field()), Channel("x", -40, 125, 0.01)])
def test_one_channel_of_10000_nodes_fits_one_ciphertext(protocol, channel):
    options = Options(protocol=protocol, engine="plain", cohorts=True)
    assert make_network([channel], range(6), options, max_nodes=10_000).plan.layout.plaintexts == 1


def test_a_node_needs_neither_numpy_nor_scipy():
    script = "import sys, cora.protocols.guarded, cora.protocols.histogram; print({'numpy', 'scipy'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


def test_the_suite_on_a_real_log():
    values = log("logs/aberdeen_temperature")
    truth, scores, caught = np.nanmean(values, axis=1), {}, []
    for case in resilience.scenarios(values, seed=3):
        if case.group in (resilience.SUITE, "30% tampered", "40% tampered"):
            tampered = case.attack.apply(values)
            table = quickly(tampered, calibration=200)
            answers = table["estimate"], np.nanmedian(tampered, axis=1)
            scores.setdefault(case.group, []).append([rms((each - truth)[200:]) for each in answers])
            if case.size >= 32 and case.attack.shape != "ramp":
                caught += list(table["alarm"][np.nansum(tampered - values, axis=1) != 0])
    ratios = {group: np.divide(*np.mean(pairs, axis=0)) for group, pairs in scores.items()}
    assert len(scores[resilience.SUITE]) == 36
    assert ratios[resilience.SUITE] < 0.65
    assert ratios["30% tampered"] < 1
    assert ratios["40% tampered"] < 1
    assert np.mean(caught) >= 0.95
