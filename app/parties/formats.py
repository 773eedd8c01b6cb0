"""Brings what formats 1 and 2 stored to today's format. Each function takes and gives a document's plain fields."""

import base64
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import msgspec

from cora.aggregation.aggregator import AggregatorState
from cora.aggregation.receipts import NEVER, Count, Ledger
from cora.aggregation.wire import read_announcement
from cora.basestation.station import StationState
from cora.crypto import PrivateKey, PublicKey, pheutil
from cora.crypto.links import Identity, Signer
from cora.nodes.balance import Balance
from cora.nodes.books import Books, Memories, Unsettled
from cora.nodes.node import NodeState

FORMAT = 3

Fields = dict[str, Any]

_USUAL_GRAIN = 0.01  # of a channel's range, in format 2
_USUAL_WIDTH = 10  # steps


def terms(old: Fields) -> Fields:
    """Every party must come to the same terms, so nothing here depends on who does it."""
    if old.get("format", 0) >= FORMAT:
        return old
    task, units = dict(old["task"]), old.get("units", {})
    task["channels"] = [_channel(each, units.get(each["name"], "")) for each in task["channels"]]
    task |= {name: old[name] for name in ("interval", "pace") if name in old}
    if "interval" in old:
        task["min_interval"] = 0.0  # it was half the interval, which goes without saying now
    if task.get("protocol") == "cora" and _meters(old):
        task["protocol"] = "sum"  # that was the meters' default, and its alarms let a root read a report
    return {name: old[name] for name in ("id", "revision", "station") if name in old} | {"format": FORMAT, "task": task}


def _channel(old: Fields, unit: str) -> Fields:
    """The narrowest bin stays, unless it came from the default grain."""
    channel = dict(old, unit=unit)
    grain, width = channel.pop("grain", None) or 0, channel.pop("min_width", 0)
    if grain != float(f"{_USUAL_GRAIN * (old['high'] - old['low']):.12g}"):
        width = max(width, grain)
    return channel | {"min_width": width} if width not in (0, _USUAL_WIDTH * old["resolution"]) else channel


def _meters(old_terms: Fields) -> list[str]:
    return [each["name"] for each in old_terms["task"]["channels"] if each.get("kind", "level") != "level"]


def card(old: Fields) -> Fields:
    if "link" not in old:
        return old
    return {"role": old["role"], "name": old["name"], "keys": [old["link"]], "signing": old["signing"]}


def party(old: Fields) -> Fields:
    """From `bytes(party)`."""
    if "format" in old:
        return old
    role, link, signing = old["role"], base64.b64decode(old["identity"]), base64.b64decode(old["signer"])
    own = {"role": role, "name": old["name"], "keys": [Identity(link).public], "signing": Signer(signing).public}
    secrets = {"link": link, "signing": signing}
    new = {"card": own, "secrets": [secrets], "settings": old["settings"]}
    if old_terms := old["terms"]:
        nodes = [card(each) | {"group": old["groups"].get(each["name"], "")} for each in old["nodes"]]
        progress = msgspec.json.decode(base64.b64decode(old["progress"]))
        new["terms"] = terms(old_terms)
        if role == "node":
            new |= {"upstream": card(old["aggregator"]), role: node_state(progress, {}, old_terms)}
        elif role == "aggregator":
            station = {"role": "station", "name": "station", "keys": [old_terms["station"]]}
            new |= {"upstream": station, "members": nodes, role: aggregator_state(progress, {}, old_terms)}
        else:
            key = old["key"]
            private = PrivateKey(
                PublicKey.from_bytes(base64.b64decode(key["public"])), int(key["p"], 16), int(key["q"], 16)
            )
            secrets["paillier"] = pheutil.dumps(private)  # type: ignore[assignment]
            new |= {"members": [card(old["aggregator"])], "nodes": nodes, role: station_state(progress, {}, old_terms)}
    return dict(msgspec.to_builtins(new))


def node_state(old: Fields, tallies: Mapping[str, Fields], old_terms: Fields) -> NodeState:
    """Its last report stays unsettled, until a receipt says whether that has counted."""
    number, channels = old.get("round", 0), old_terms["task"]["channels"]
    state = NodeState(number, answered_at=old.get("answered_at"), epsilon_spent=old.get("epsilon_spent", 0.0))
    if not tallies and not any(each.get("grain") for each in channels):
        return state  # no list of counted nodes was kept
    before, after, interval = {}, {}, old_terms.get("interval", 0)
    for name, tally in tallies.items():
        balance = tally["balance"]
        paid, time = Decimal(balance["reported"]), balance["unsettled_time"] or tally["measured_at"] or 0.0
        settled = paid - Decimal(balance["unsettled"])
        before[name] = Balance(number - 1, time - interval, settled, settled)
        after[name] = Balance(number, time, paid, paid)
    names = dict.fromkeys(each["name"] for each in channels)
    last = Unsettled(Memories(b"", names, before), Memories(b"", names, after))
    return msgspec.structs.replace(state, books=Books(max(0, number - 1), last.before, {number: last}))


def aggregator_state(old: Fields, times: Mapping[str, Fields], old_terms: Fields) -> AggregatorState:
    """Without `cohorts`, so that the nodes of the last total form some at once."""
    last = _last_round(old, old_terms)
    released = last if old.get("released") or times else Count(last.round - 1, last.time)
    ledger = _ledger(old, times, old_terms, released, {})
    return AggregatorState(
        opened_at=old.get("opened_at"),
        round=last.round,
        time=last.time,
        cohorts=None,
        ledger={node: count for node, count in ledger.items() if count.round != last.round},
        unconfirmed={node: count for node, count in ledger.items() if count.round == last.round} or None,
        epsilon_spent=old.get("cover", {}).get("spent", 0.0),
    )


def station_state(
    old: Fields, times: Mapping[str, Fields], old_terms: Fields, rounds: Mapping[float, int] | None = None
) -> StationState:
    """`rounds` has the number of each round that has results, by its time."""
    last = _last_round(old, old_terms)
    taken = last if old.get("concluded", True) or times else Count(last.round - 1, last.time)
    ledger = _ledger(old, times, old_terms, taken, rounds or {})
    stored = max(ledger.values(), key=lambda count: count.round, default=NEVER)
    spent = old.get("cover", {}).get("spent", 0.0)
    return StationState(round=last.round, time=last.time, stored=stored, ledger=ledger, epsilon_spent=spent)


def _last_round(old: Fields, old_terms: Fields) -> Count:
    known = max(old.get("round", 0), old.get("skipped", 0))
    if not old.get("announcement"):
        return Count(known)
    number, announced = read_announcement(*map(base64.b64decode, (old["announcement"], old_terms["task"]["station"])))
    return Count(max(number, known), announced.time)


def _ledger(
    old: Fields, times: Mapping[str, Fields], old_terms: Fields, last: Count, rounds: Mapping[float, int]
) -> Ledger:
    """Format 2 kept the time of each meter's last count, and otherwise only who was in the last total."""
    names = [each["name"] for each in old_terms["task"]["channels"]]
    if not times:
        cover = old.get("cover", {}).get("channels", {})
        times = {
            name: {node: last.time for group in groups.values() for node in group.get("present") or ()}
            for name, groups in cover.items()
        }
    ledger = {}
    for node in {node for by_node in times.values() for node in by_node}:
        time = max(by_node.get(node, 0.0) for by_node in times.values())
        bits = sum(1 << number for number, name in enumerate(names) if times.get(name, {}).get(node) == time)
        guessed = last.round - round((last.time - time) / old_terms.get("interval", 1))
        count = Count(rounds.get(time, max(1, guessed)), time, bits.to_bytes((len(names) + 7) // 8))
        ledger[base64.b64decode(node)] = count
    return ledger
