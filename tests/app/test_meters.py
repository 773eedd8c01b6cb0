"""Meters' totals are exact whatever is lost on the way, and their memories stay alike among mates."""

import random

import pytest
from msgspec.structs import replace

import cora
from cora.aggregation.receipts import NEVER
from cora.aggregation.wire import sender_id
from cora.parties.calls import Call
from support import Parties, restarted

ENERGY = cora.Channel("energy", 0, 10, 0.001, kind="counter")
WINDOW = 10


class Homes(Parties):
    """Each uses 1 in a round, and reports all that it has used since it last heard a call."""

    def __init__(self, count=6, **terms):
        super().__init__(ENERGY, count, **{"window": WINDOW, "interval": 900} | terms)
        self.unread, self.used, self.results = dict.fromkeys(self.nodes, 0), 0, []

    def readings(self, away=(), use=1):
        for name in self.nodes:
            self.unread[name] += use
            self.used += use
        readings = {name: amount for name, amount in self.unread.items() if name not in away}
        self.unread |= dict.fromkeys(readings, 0)
        return readings

    def run(self, rounds=1, **how):
        self.results += (new := [self.round(self.readings(**how))[0] for _ in range(rounds)])
        return [(each.count, each.total, each.arrears) for each in new]

    @property
    def counted(self):
        return sum(each.total or 0 for each in self.results)


def test_a_cohort_pays_what_it_missed_at_once_and_the_load_curve_has_no_peak():
    homes = Homes(window=100)
    assert homes.station.plan.task.protocol == "sum"
    assert homes.run() + homes.run(4, away=["n0"]) == [(6, 6, 0)] + [(3, 3, 0)] * 4
    assert homes.run() == [(6, 18, 12)]
    assert (homes.results[-1].mean, homes.results[-1].debts.missed) == (1, 4 * 3)
    assert not any(each.alarm or each.uncertainty for each in homes.results)


def test_a_channel_that_is_truly_0_stays_0():
    homes = Homes()
    for away in ([], ["n0"], ["n1", "n2"], []):
        homes.run(use=0, away=away)
    assert homes.counted == 0


def test_what_is_older_than_the_cohort_is_paid_over_as_many_rounds_as_it_took():
    homes = Homes(3)
    homes.run()
    homes.run(12, away=["n0"])
    assert homes.run(13) == [(3, 6, 0)] * 12 + [(3, 3, 0)]
    assert homes.counted == homes.used


def test_a_rise_beyond_the_range_is_carried():
    homes = Homes(3)
    assert homes.run(use=25) + homes.run(3, use=0) == [(3, 30, 0), (3, 30, 0), (3, 15, 0), (3, 0, 0)]


def test_more_arrears_than_the_missed_intervals_could_hold_raise_an_alarm_and_count():
    homes = Homes(3)
    homes.run()
    liar, calls = homes.nodes["n0"], homes.open()
    question = liar.hear(calls["n0"]).question
    homes.aggregator.receive(liar._node.report(question, {0: [1000, 50_000]}, 1))
    for name in ("n1", "n2"):
        homes.aggregator.receive(homes.nodes[name].report(calls[name], 1, now=homes.now))
    (result,) = homes.station.conclude(homes.aggregator.release())
    assert (result.total, result.alarm) == (53, True)


def test_a_half_shows_no_arrears():
    homes = Homes(protocol="cora")
    assert homes.station.plan.noise[0].slots[-1].blur > 2**40 * WINDOW * 1000
    homes.run()
    homes.run(away=["n0"])
    assert homes.run() == [(6, 9, 3)]


def test_a_release_that_the_station_gave_up_on_is_reported_again():
    homes = Homes()
    homes.run()
    lost = homes.release(homes.readings())
    homes.station.give_up()
    with pytest.raises(cora.Refused, match="late"):
        homes.station.conclude(lost)
    assert homes.run() == [(6, 12, 6)]


def test_the_root_opens_no_round_until_its_last_release_is_settled():
    homes = Homes()
    homes.release(homes.readings())
    homes.station.give_up(for_good=False)
    homes.station, homes.aggregator = restarted(homes.station), restarted(homes.aggregator)
    assert homes.open() == {}
    (late,) = homes.station.conclude(homes.aggregator.overdue)
    assert (late.round, late.total) == (1, 6)
    with pytest.raises(cora.Refused, match="late"):
        homes.station.conclude(homes.aggregator.overdue)
    assert homes.run() == [(6, 6, 0)]


def test_a_release_that_is_a_window_old_is_taken_no_more_and_holds_up_no_round():
    homes = Homes(3)
    homes.release(homes.readings())
    overdue = homes.aggregator.overdue
    for _ in range(WINDOW + 1):
        homes.station.give_up(for_good=False)
        calls = homes.open()
    assert len(calls) == 3
    with pytest.raises(cora.Refused, match="late"):
        homes.station.conclude(overdue)


def test_a_root_cannot_have_an_amount_counted_twice_by_holding_a_release_back():
    homes = Homes()
    homes.run()
    homes.release(homes.readings())
    homes.station.give_up(for_good=False)
    held_back = homes.aggregator.overdue
    homes.aggregator.role.settle(0, 2)
    again = homes.release(homes.readings())
    assert homes.station.conclude(held_back)[0].total == 6
    (result,) = homes.station.conclude(again)
    assert (result.total, result.alarm) == (None, True)
    homes.aggregator.role.state.ledger.update(homes.station.role.progress.ledger)
    assert homes.run() == [(6, 12, 6)]


def test_a_node_that_ignores_its_receipt_is_left_out_and_spoils_no_round():
    homes = Homes()
    homes.run(2)
    calls = homes.open()
    for name, node in homes.nodes.items():
        question = node.hear(calls[name]).question
        homes.aggregator.receive(node._node.report(question, {0: [1000, 0]}, 1 if name == "n0" else 2))
    (result,) = homes.station.conclude(homes.aggregator.release())
    assert (result.count, result.alarm, list(homes.aggregator.culprits)) == (3, False, ["n0"])


def test_a_root_cannot_make_the_station_skip_rounds():
    homes, stranger = Homes(), Homes(3)
    stranger.station.role.close(1000)
    stranger.open()
    homes.aggregator.role.state = replace(
        homes.aggregator.role.state, announcement=stranger.station.role.state.announcement
    )
    with pytest.raises(cora.Refused, match="bad_signature"):
        homes.station.conclude(homes.aggregator.overdue)
    assert homes.station.role.round == 0


def test_a_station_cannot_have_one_meter_forget_its_arrears():
    homes = Homes(3)
    homes.run()
    homes.run(away=["n0"])
    ledger, honest = homes.station.role.progress.ledger, dict(homes.station.role.progress.ledger)
    ledger[sender_id("n1")] = replace(honest[sender_id("n1")], round=2)
    assert homes.run() == [(0, None, None)]
    assert homes.nodes["n1"].answered.books.silent_until == 2 + WINDOW
    homes.station.role.progress.ledger.update(honest)
    assert homes.run() == [(3, 9, 6)]


def test_a_root_cannot_have_a_meter_forget_or_repeat_an_amount():
    homes = Homes(3)
    homes.run()
    node, calls = homes.nodes["n0"], homes.open()
    call = Call.open(calls["n0"], node._from_above)
    denied = replace(call, receipts={key: replace(each, released=NEVER) for key, each in call.receipts.items()})
    assert node.report(denied.seal(node._from_above), 1, now=homes.now) is None


def test_a_node_that_has_lost_its_memory_waits_a_window_and_pays_nothing_twice():
    homes = Homes(3)
    homes.run()
    backup = bytes(homes.nodes["n0"])
    homes.run(3)
    homes.nodes["n0"] = cora.NodeParty.from_bytes(backup)
    homes.unread["n0"] = 3  # its meter has gone on counting
    assert not any(count for count, _, _ in homes.run(WINDOW - 1))
    assert all(count == 3 for count, _, _ in homes.run(2 * WINDOW)[1:])
    assert homes.used - 1 <= homes.counted <= homes.used
    assert homes.nodes["n0"].answered.books.written_off


class Answers(cora.Statistic):
    """How many reports the node remembers."""

    def slots(self):
        return [cora.Slot(0, 99)]

    def encode(self, reading, parameters, memory):
        return [memory or 0], (memory or 0) + 1


class Total(cora.Estimator):
    def conclude(self, first, second):
        return cora.Verdict(cora.Half.both(first, second).sums[0], None)


def test_memory_moves_only_with_rounds_that_counted_and_a_new_cohort_starts_afresh(monkeypatch):
    protocol = cora.Protocol("answers", Answers, Total)
    monkeypatch.setattr("cora.protocols.for_task", lambda *_: protocol)
    parties = Parties(count=4, protocol=protocol, window=WINDOW)
    assert [parties.round(1)[0].estimate for _ in range(2)] == [0, 4]
    parties.round({"n0": 1})
    assert parties.round(1)[0].estimate == 8
    later = [parties.round(parties.all_but("n0"))[0] for _ in range(WINDOW + 2)]
    assert [each.estimate for each in later if each.count] == [0, 3]


def test_totals_equal_the_meters_through_outages_losses_and_restarts():
    chance, homes, away = random.Random(0), Homes(7), []
    for _ in range(50):
        away = chance.sample(list(homes.nodes), chance.choice([0, 0, 1, 2])) if chance.random() < 0.3 else away
        homes.aggregator = restarted(homes.aggregator) if chance.random() < 0.1 else homes.aggregator
        release = homes.release(homes.readings(away, use=chance.choice([0, 0.125, 3])))
        if chance.random() < 0.2:
            homes.station.give_up()
        else:
            homes.results += homes.station.conclude(release)
    homes.run(6 * WINDOW, use=0)
    assert homes.counted == pytest.approx(homes.used, abs=1e-9)
    assert not any(each.alarm for each in homes.results)


def test_a_replay_of_counters_gives_what_the_parties_do():
    homes, counts = Homes(3), [[0.0] * 3]
    for number in range(8):
        away = ["n0"] if number in (3, 4) else []
        homes.run(away=away)
        counts.append([None if name in away else number + 1.0 for name in homes.nodes])
    table = cora.run(counts, counter=True, cohorts=True, window=WINDOW, range=(0, 10), engine="plain")
    assert table["total"].fillna(0).tolist() == [each.total or 0 for each in homes.results]
    assert table["arrears"].fillna(0).tolist() == [each.arrears or 0 for each in homes.results]
