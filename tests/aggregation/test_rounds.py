import itertools
import math
import secrets
from collections import Counter
from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cora.aggregation.aggregator import Aggregator, Child
from cora.aggregation.sums import open_sums
from cora.aggregation.task import Channel
from cora.aggregation.wire import CONTEXT_BYTES, Reason, Refused
from cora.common.errors import CoraError
from cora.crypto import generate_keypair
from cora.crypto.engines import Decryptor
from cora.crypto.links import Signer
from cora.nodes.node import Node, NodeState
from cora.replay.leaf import new_link
from support import TEMPERATURE, Deployment, reseed, station_key


def total(net, channel=0):
    return net.plan.statistics[channel].scale.value(sum(half.sums[0] for half in net.station.seen[channel]))


def test_any_kind_of_number_is_a_reading():
    net = Deployment(engine="fast")
    net.round([np.int64(5), np.float32(1.5), Decimal("0.25"), 0, 0.0, False])
    assert total(net) == 6.75
    with pytest.raises(CoraError, match="str"):
        net.round(["21"])


def test_decimal_readings_add_up_exactly():
    net = Deployment(1000)
    assert net.round([21.37] * 1000).mean == 21.37
    assert total(net) == 21370.0


def test_infinite_readings_saturate_and_nan_is_missing():
    net = Deployment(9)
    result = net.round([math.inf, -math.inf, 1e300, 10**400, math.nan, None, Decimal("NaN"), 150, -50.0])
    assert (result.count, total(net)) == (6, 4 * 150 - 2 * 50)
    assert [state.saturated for state in net.states] == [1, 1, 1, 1, 0, 0, 0, 0, 0]


@pytest.mark.parametrize("reading", [-50, 150])
def test_a_full_roster_at_the_end_of_the_range_sums_exactly(reading):
    assert Deployment(64, engine="fast").round([reading] * 64).mean == reading


@pytest.mark.parametrize("terms", [(5, 5, 1), (0, 1, 0), (0, math.inf, 1), (math.nan, 1, 1), (0, 1, -1)])
def test_impossible_channels_are_refused(terms):
    with pytest.raises(CoraError, match="channel 'x'"):
        Channel("x", *terms)


def test_invalid_ciphertexts_leave_the_other_reports_summed():
    net, key = Deployment(10, engine="fast"), station_key()
    reports = net.report([20] * 6)
    bad = [0, key.public.n**2, key.public.n**2 + 1, 7 * key.p]
    (result,) = net.finish(reports + [net.forge(6 + index, value) for index, value in enumerate(bad)])
    assert (result.mean, result.count, net.aggregator.refused) == (20, 6, {Reason.BAD_CIPHERTEXT: 4})


def test_the_minimum_counts_only_valid_reports():
    net = Deployment(7, engine="fast")
    (result,) = net.finish([*net.report([20] * 5), net.forge(5, 0), net.forge(6, station_key().q)])
    assert (result.status, result.mean, result.count) == ("withheld", None, 5)
    assert [(pair.first, pair.second) for pair in net.released().pairs] == [({}, {})]


def test_a_node_is_counted_once():
    net = Deployment()
    reports = net.report([20] * 8)
    _, second = net.nodes[0].step(NodeState(), net.announcement, [100])
    (result,) = net.finish([*reports, reports[1], second])
    assert (result.mean, result.count, net.aggregator.refused) == (20, 8, {Reason.DUPLICATE: 2})


def test_stray_reports_are_counted_by_reason():
    net = Deployment()
    old = net.report([20] * 8)
    net.finish(old[1:])
    assert net.aggregator.receive(old[0]) == Reason.LATE
    reports = net.report([20] * 7)

    def answer(announcement, name="7", link=net.links["7"]):
        return Node(net.plan, name, link).step(NodeState(), announcement, [99])[1]

    other_key = net.station.plan.announce(net.signer, 2, b"last week's key", [()]).announcement
    strays = {
        Reason.PAST_ROUND: old[0],
        Reason.FUTURE_ROUND: answer(net.station.plan.announce(net.signer, 3, b"", [()]).announcement),
        Reason.OTHER_TASK: Deployment().report([99])[0],
        Reason.UNKNOWN_SENDER: answer(net.announcement, name="intruder"),
        Reason.BAD_SEAL: answer(net.announcement, link=new_link()),
        Reason.OTHER_ANNOUNCEMENT: answer(other_key),
        Reason.UNKNOWN_VERSION: b"\x01" + reports[0][1:],
        Reason.MALFORMED: reports[0] * 1000,
    }
    (result,) = net.finish([*strays.values(), *reports])
    assert (result.mean, result.count) == (20, 7)
    assert net.aggregator.refused == Counter([*strays, Reason.LATE])


def test_a_retry_gives_the_same_bytes_also_after_a_restart():
    net = Deployment(engine="fast")
    reports = net.report([20] * 8)
    stored = NodeState.from_bytes(bytes(net.states[0]))
    assert net.nodes[0].step(stored, net.announcement, [99])[1] == reports[0]
    assert net.station.announce() == net.announcement
    net.finish(reports)
    restarted = net.restarted_aggregator()
    restarted.open(net.announcement)
    assert net.aggregator.release() == net.aggregator.release() == restarted.release()
    with pytest.raises(Refused, match="late"):
        net.station.conclude(restarted.release())


def test_nodes_and_aggregators_answer_one_announcement_per_round_at_the_tasks_pace():
    net = Deployment(min_interval=60)
    net.finish(net.report([20] * 8, now=1000))
    for number, now, reason in [(1, 2000, "other_announcement"), (0, 2000, "past_round"), (2, 1059, "too_soon")]:
        announcement = net.station.plan.announce(net.signer, number, b"other", [()]).announcement
        with pytest.raises(Refused, match=reason):
            net.nodes[0].step(net.states[0], announcement, [20], now)
        with pytest.raises(Refused, match=reason):
            net.aggregator.open(announcement, now=now)
    assert net.nodes[0].step(net.states[0], announcement, [20], 1060)[1]


def test_an_announcement_needs_the_stations_signature_and_a_key_of_the_tasks_size():
    net = Deployment(engine="fast")
    body = net.station.announce()[:-64]
    with pytest.raises(Refused, match="bad_signature"):
        net.plan.read(Signer().sign(body))
    with pytest.raises(Refused, match="2048 bits"):
        net.plan.announce(net.signer, 2, bytes(generate_keypair(2056)[0]), [()])


def test_the_station_can_rotate_its_key_between_rounds(stranger):
    net = Deployment(engine="fast")
    net.round([20] * 8)
    net.station.key = Decryptor.of(stranger)
    assert net.round([21] * 8).mean == 21


def test_released_sums_are_rerandomised():
    net, key = Deployment(6, engine="fast"), station_key().public
    reports = net.report([20] * 6)
    net.finish(reports)
    bodies = [net.links[str(i)].open(r[CONTEXT_BYTES:], r[:CONTEXT_BYTES]) for i, r in enumerate(reports)]
    products = {key.raw_sum(int.from_bytes(body[1:]) for body in half) for half in itertools.combinations(bodies, 3)}
    (pair,) = net.released().pairs
    assert not products & {pair.first[0], pair.second[0]}


def test_every_split_is_equally_likely_whatever_the_order_of_arrival():
    net, seen = Deployment(7, channels=(Channel("bits", 0, 64, 1),)), Counter()
    for _ in range(3500):
        net.round([1 << index for index in range(7)])
        seen[net.station.seen[0][0].sums[0]] += 1
    assert len(seen) == 2 * math.comb(7, 3)
    assert sum((count - 50) ** 2 / 50 for count in seen.values()) < 160  # chi-squared; fails once in 10^8


def test_a_short_channel_is_withheld_and_undecryptable():
    net = Deployment(20, channels=(Channel("co2", 0, 5000, 1), TEMPERATURE), engine="fast")
    co2, temperature = net.finish(net.report([[400, 20], [500, 20]] + [[None, 20]] * 18))
    assert (co2.status, co2.mean, co2.count, temperature.mean) == ("withheld", None, 2, 20)
    (pair,) = [pair for pair in net.released().pairs if pair.first]
    for ciphertext in (pair.first[0], pair.second[0], pair.first[0] * pair.second[0]):
        co2_with_headroom = station_key().raw_decrypt(ciphertext) % (1 << 17 + 66)
        assert co2_with_headroom.bit_length() > 40


@pytest.mark.parametrize("engine", ["plain", "fast"])
def test_a_random_plaintext_is_extrapolated_and_never_learned_from(engine):
    net = Deployment(engine=engine)
    net.round([20] * 8)
    before = net.station.state.estimators
    reports = net.report([21] * 7)
    encryptor = net.plan.read(net.announcement).encryptor
    garbage = encryptor.encrypt(secrets.randbits(4 * encryptor.width if engine == "fast" else 8 * encryptor.width))
    (result,) = net.finish([*reports, net.forge(7, garbage)])
    assert (result.status, result.alarm, result.estimate) == ("extrapolated", True, 20)
    assert net.station.state.estimators == before


def test_a_restored_station_goes_on_as_before():
    net = Deployment()
    for level in range(7):
        net.round([20 + level + index / 10 for index in range(8)])
    for report in net.report([140] + [20] * 7):
        net.aggregator.receive(report)
    restored = net.restarted_station()
    assert restored.conclude(net.aggregator.release()) == net.station.conclude(net.aggregator.release())


def test_rosters_are_disjoint_and_fit_the_task():
    net = Deployment()
    with pytest.raises(CoraError, match="two rosters"):
        Aggregator(net.plan, "root", net.upstream, {"a": new_link()}, {"child": Child(new_link(), ["a"])})
    with pytest.raises(CoraError, match="room for 8"):
        Aggregator(net.plan, "root", net.upstream, children={"child": Child(new_link(), range(9))})


def changed(message, data):
    position = data.draw(st.integers(0, len(message) - 1))
    flipped = message[:position] + bytes([message[position] ^ data.draw(st.integers(1, 255))]) + message[position + 1 :]
    return data.draw(st.sampled_from([flipped, message[:position], message + b"\0"]))


@settings(max_examples=300)
@given(st.data())
def test_any_changed_or_cut_message_is_refused_by_name(data):
    net = Deployment(6)
    reports = net.report([20] * 6)
    with pytest.raises(Refused):
        net.nodes[0].step(NodeState(), changed(net.announcement, data), [20])
    assert isinstance(net.aggregator.receive(changed(reports[0], data)), Reason)
    assert [net.aggregator.receive(report) for report in reports] == [None] * 6
    with pytest.raises(Refused):
        net.station.conclude(changed(net.aggregator.release(), data))
    assert net.station.conclude(net.aggregator.release())[0].mean == 20


@st.composite
def channels(draw):
    lows = draw(st.lists(st.integers(-(10**12), 10**12), min_size=1, max_size=30))
    return tuple(Channel(str(i), low, low + draw(st.integers(1, 10**12)), 1) for i, low in enumerate(lows))


@settings(max_examples=25)
@given(channels(), st.integers(6, 20), st.sampled_from(["plain", "plain", "fast"]), st.randoms(use_true_random=False))
def test_the_halves_add_up_to_the_plain_sum_in_any_tree(channels, size, engine, random):
    net = Deployment(size, channels, engine)
    readings = [[random.choice([None, c.low, c.high, c.low + 1, c.high]) for c in channels] for _ in range(size)]
    announcement = net.station.announce()

    def release(name, members, upstream, root):
        links, children, messages = {}, {}, []
        while members:
            taken = random.randint(1, max(1, len(members) - 1))
            group, members = members[:taken], members[taken:]
            if len(group) > 1:
                child = f"{name}/{len(children)}"
                children[child] = Child(new_link(), [str(member) for member in group])
                messages.append(release(child, group, children[child].link, root=False))
            else:
                links[str(group[0])] = net.links[str(group[0])]
                messages.append(net.nodes[group[0]].step(NodeState(), announcement, readings[group[0]])[1])
        aggregator = Aggregator(net.plan, name, upstream, links, children, root=root)
        aggregator.open(announcement)
        assert not any(aggregator.receive(message) for message in messages if message)
        return aggregator.release()

    message = release("root", list(range(size)), net.upstream, root=True)
    sums = open_sums(message, net.plan, net.plan.read(announcement), net.upstream, from_root=True)
    assert all(abs(pair.sizes[0] - pair.sizes[1]) <= 1 for pair in sums.pairs)
    for index, result in enumerate(net.station.conclude(message)):
        column = [row[index] for row in readings if row[index] is not None]
        assert result.count == len(column)
        if len(column) < 6:
            assert result.status == "withheld"
        else:
            assert sum(half.sums[0] for half in net.station.seen[index]) == sum(column)


def test_no_seed_fixes_a_split():
    net, halves = Deployment(60, channels=(Channel("x", 0, 2**40, 1),)), []
    for _ in range(2):
        reseed()
        net.round([index**6 for index in range(60)])
        halves.append({half.sums[0] for half in net.station.seen[0]})
    assert halves[0] != halves[1]
