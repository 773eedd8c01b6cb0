"""What the services tell each other, and what they do about a party that cheats."""

import contextlib
import math

import pytest
from msgspec.structs import replace
from simulation import INTERVAL

from cora.aggregation.receipts import NEVER
from cora.aggregation.task import Channel
from cora.aggregation.wire import CONTEXT_BYTES, VERSION, Refused, sender_id
from cora.crypto.errors import BadSeal
from cora.live.member import Note
from cora.nodes.dishonest import dishonest_report, repeated
from cora.parties.calls import Call
from cora.parties.cards import STATION
from support import cora

ENERGY = Channel("energy", 0, 10, 0.001, kind="counter")


def link(world, sender, receiver):
    return world.folder(sender).keyring(str).link_to(world.folder(receiver).card())


def calls(world, sender, receiver):
    return [Call.open(each, link(world, sender, receiver)) for each in world.messages(f"/down/{receiver}/{sender}")]


def change_calls(world, sender, receiver, change):
    """As their sender could."""
    down = link(world, sender, receiver)

    def on_the_way(topic, payload):
        return change(Call.open(payload, down)).seal(down) if f"/down/{receiver}/" in topic else payload

    world.on_the_way = on_the_way


def refusals(world, name):
    return {(each.sender, each.reason) for each in world.services[name].health.refusals.values()}


def test_a_reader_of_the_broker_learns_nothing_from_calls_when_a_node_drops_out(make_world):
    world = make_world(nodes=7, protocol="guarded", channels=(Channel("level", 0, 100, 0.01),))
    world.read = lambda name: None if name == "node-7" and world.elapsed >= 2 * INTERVAL else 20 + int(name[-1])
    world.run(4)
    assert [row.count for row in world.rows()] in ([7, 7, 3, 3], [7, 7, 4, 4])

    # No call shows a part of its announcement, or a node's id, and no two are alike.
    sealed = world.messages("/down/")
    announcements = {call.announcement for call in calls(world, "root", "node-1")}
    telling = [each[at : at + 8] for each in announcements for at in range(18, len(each) - 8, 8)]
    assert not any(part in call for call in sealed for part in (*telling, sender_id("node-7")))
    assert len(set(sealed)) == len(sealed)
    # Only the silent node is reminded, and nobody else can open its calls.
    assert [len(calls(world, "root", name)) > 5 for name in world.names] == [False] * 6 + [True]
    with pytest.raises(Refused, match="bad_seal"):
        Call.open(world.messages("/down/node-7/")[-1], link(world, "root", "node-1"))
    assert not any(call.roster for name in world.names for call in calls(world, "root", name))


def test_the_station_can_open_nothing_but_the_roots_release(make_world):
    world = make_world(nodes=7, leaves=2)
    world.run(1)
    keys, cards = world.folder(STATION).keyring(str), [world.folder(name).card() for name in world.everyone[:-1]]
    links = [make(card) for make in (keys.link_from, keys.link_to) for card in cards]

    def opens(message):
        for each in links:
            with contextlib.suppress(BadSeal):
                return bool(each.open(message[CONTEXT_BYTES:], message[:CONTEXT_BYTES]))
        return False

    answers = [message for message in world.sent if "/to/" in message.topic and message.payload[0] == VERSION]
    assert [opens(message.payload) for message in answers] == [False] * 9 + [True]


def test_a_receipt_tells_a_node_whether_it_was_counted_and_nothing_of_others(make_world):
    world = make_world(nodes=7, leaves=2, channels=(ENERGY,))
    silent = [set(), {"node-1"}, {"node-1", "node-2"}, set()]  # the third round is withheld
    world.read = lambda name: None if name in silent[int(world.elapsed // INTERVAL)] else 1
    world.run(2.9)
    world.kill("root", STATION)
    world.start("root", STATION)
    world.run(1)

    def told(name):
        return [(each.stored.round, each.released.round) for each in world.services[name].receipts]

    assert told("node-4") == [(0, 0), (1, 1), (2, 2), (2, 2)]
    assert told("node-3")[-1] == told("node-1")[-1] == (1, 1)
    assert all(call.receipts.keys() == {sender_id("node-3")} for call in calls(world, "aggregator-1", "node-3"))
    below = calls(world, "root", "aggregator-2")[-1].receipts
    assert below.keys() == {sender_id(f"node-{number}") for number in (2, 4, 6)}


@pytest.mark.parametrize("trick", ["changed", "old", "another's", "none"])
def test_an_aggregator_cannot_have_a_node_send_an_amount_twice(make_world, trick):
    world = make_world(nodes=7, channels=(ENERGY,))
    world.read = lambda name: 1
    world.run(1)
    old, node = calls(world, "root", "node-1")[0].receipts, sender_id("node-1")

    def never_counted(call):
        changed = {node: replace(call.receipts[node], stored=NEVER, released=NEVER)}
        anothers = {node: calls(world, STATION, "root")[-1].receipts[sender_id("node-2")]}
        return replace(call, receipts={"changed": changed, "old": old, "another's": anothers, "none": {}}[trick])

    change_calls(world, "root", "node-1", never_counted)
    world.run(0.2)
    assert len(world.services["node-1"].receipts) == 1
    assert refusals(world, "node-1") == {("root", "no_receipt" if trick == "none" else "bad_signature")}


def test_nor_can_the_station(make_world):
    world = make_world(channels=(ENERGY,))
    world.read = lambda name: 1
    world.run(1)
    world.services[STATION].party.role.progress.ledger.clear()
    world.run(1)
    assert [row.total for row in world.rows()] == [6, None]
    assert "keeps silent" in world.services["node-1"].health.problems["doubt"].cause


def test_a_forger_is_named_and_the_rest_count(make_world, caplog):
    world = make_world(nodes=7, cohorts=False)
    forger = world.services["node-7"]

    def forge(topic, payload):
        if topic.endswith("/node-7") and payload[0] == VERSION:
            return dishonest_report(forger.party._node, forger.party._question, {0: [10**6]})
        return payload

    world.on_the_way = forge
    world.run(1)
    assert (world.rows()[0].count, world.means()) == (6, [0])
    assert "refused the report of node-7: bad_proof" in caplog.text
    assert ("node-7", "bad_proof") in refusals(world, "root")
    assert world.services[STATION].health.heard.keys() == {"root", *world.names[:6]}


def test_a_failed_audit_is_logged_with_its_cause_and_stops_the_rounds_until_resumed(make_world, caplog):
    world = make_world(channels=(ENERGY,))
    world.read = lambda name: 1
    root = world.services["root"].party.role
    honest = root.collect
    root.collect = lambda chance: repeated(honest(chance), root.plan, root.question, {0: [5]})
    world.run(1)
    assert "round 1 is withheld, since the audit failed" in caplog.text
    assert "audit" in world.services[STATION].health.problems
    del root.collect
    world.run(2)
    assert "`cora resume`" in world.rows()[-1].cause
    assert world.services["root"].last.round == 1
    cora("resume", world.path / STATION)
    world.run(1)
    assert [(row.count, row.alarm) for row in world.rows()] == [(0, 1), (0, 0), (0, 0), (6, 0)]
    assert not world.services[STATION].health.problems


def test_strangers_and_junk_are_refused_by_name(make_world):
    world = make_world(nodes=7, cohorts=False)
    topics = world.folder("root").topics
    cora("revoke", world.path / STATION, "node-7")
    world.run(0.1)
    world.publish(topics.down("node-1", "elsewhere"), b"junk")
    world.publish(topics.down("node-2", "root"), b"junk")
    world.publish(topics.down("node-3", "root"), Call(b"", math.nan).seal(link(world, "root", "node-3")))
    world.publish(topics.up("root", "stray"), bytes(Note()))
    world.run(0.1)
    assert "elsewhere calls this node" in world.services["node-1"].health.problems["upstream"].cause
    assert (refusals(world, "node-2"), refusals(world, "node-3")) == ({("root", "bad_seal")}, {("root", "malformed")})
    assert ("stray", "unknown_sender") in refusals(world, "root")
    world.run(1)
    assert "has not enrolled node-7" in world.services["root"].health.problems["roster"].cause
    assert world.rows()[-1].count == 6


def test_only_the_root_can_say_that_it_has_missed_a_round(make_world):
    world = make_world()
    world.read = lambda name: 1 if world.elapsed > 10 else None
    world.run(0.1)
    missed = Note(missed=world.services["root"].party.role.question.digest)
    world.publish(world.folder("root").topics.up(STATION, "node-1"), bytes(missed))
    world.run(0.3)
    assert world.means() == [1]


def test_no_round_is_lost_to_rotation_or_revocation(make_world):
    world = make_world(nodes=7, leaves=2)
    before = world.folder(STATION).keyring(str).secrets[0].paillier
    peers = {STATION: ["root"], "node-2": ["aggregator-2"], "aggregator-1": ["root", *world.names[::2]]}
    world.run(1)
    for step in ((), ("--finish",)):
        for name in peers:
            cora("rotate", world.path / name, *step)
        world.run(1)
        for name, others in peers.items():
            for other in others:
                cora("enroll", world.path / other, world.path / name / "card.toml", *(() if step else ("--replace",)))
        world.run(1)
    cora("revoke", world.path / "aggregator-1", "node-7")
    world.run(1)
    assert [row.count for row in world.rows()] == [7] * 5 + [3]
    assert world.folder(STATION).keyring(str).secrets[0].paillier != before


def test_changed_terms_keep_the_round_number_and_the_cohorts(make_world):
    world = make_world(nodes=7, channels=(Channel("level", 0, 100, 0.01),))
    world.read = lambda name: None if name == "node-7" and world.elapsed >= INTERVAL else 20
    world.run(1)
    cora("offer", world.path / STATION, "--channel", "level:0:200:0.01")
    world.run(0.1)
    for name in world.everyone:
        cora("accept", world.path / name, "--yes")
    world.run(2.9)
    assert world.services["node-1"].plan.task.channels[0].high == 200
    assert [(row.round, row.count) for row in world.rows()] in ([(1, 7), (2, n), (3, n), (4, n)] for n in (3, 4))


def test_changed_terms_do_not_let_a_round_be_split_again(make_world):
    """Terms that were changed back would have their old id again."""
    world = make_world()
    world.run(2)
    cora("offer", world.path / STATION, "--channel", "level:0:200:0.01")
    for name in ("root", STATION):
        cora("accept", world.path / name, world.folder(STATION).offer_file, "--yes")
    world.services[STATION].store.save(None)
    world.kill(STATION)
    world.start(STATION)
    world.run(0.1)
    assert world.services["root"].last.round == 2
    world.run(1)
    assert world.services["root"].last.round == 3
