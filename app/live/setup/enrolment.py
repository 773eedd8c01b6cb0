"""Who may take part: the cards that a party has pinned, and the logins of the broker."""

import re
import secrets
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from cora.aggregation.task import Task
from cora.common.errors import CoraError
from cora.common.files import make_subfolder
from cora.common.units import duration
from cora.live.files.documents import write_toml
from cora.live.files.folder import Folder
from cora.live.files.health import read_health
from cora.live.setup import mosquitto
from cora.parties.cards import STATION, Card, check_distinct


def broker_of(folder: Folder) -> Folder | None:
    """The broker whose logins follow `folder`: itself, or the one that its owner runs beside it."""
    if mosquitto.is_broker(folder):
        return folder
    folder.card()  # refuses the folder around a trial
    if not (path := folder.broker().folder):
        return None
    broker = Folder(Path(path))
    if not mosquitto.is_broker(broker) or broker.terms.id != folder.terms.id:
        raise CoraError(f"{path} is not the folder of this task's broker; correct `folder` in {folder.broker_file}")
    return broker


def enroll(
    folder: Folder, cards: Sequence[Card], *, parent: bool = False, replacing: bool = False, group: str | None = None
) -> None:
    """All or none. A key that is pinned changes only with `replacing`, or by a rotation's finish.

    A node joins the `group`, or else stays in the one it has, or else joins the one on its card.
    """
    by_name = {card.name: card for card in cards}
    if twice := [card.name for card in cards if card != by_name[card.name]]:
        raise CoraError(f"two different cards are named {twice[0]}; one of their owners must join under another name")
    broker = broker_of(folder)
    role = None if broker is folder else folder.card().role
    if group is not None and role != STATION:
        raise CoraError("only the station puts nodes into groups")
    logins = _with_logins(broker, cards, replacing) if broker else {}
    if role == STATION:
        _enroll_at_station(folder, cards, replacing, group)
    elif role == "aggregator":
        _enroll_at_aggregator(folder, cards, parent, replacing)
    elif role == "node":
        _enroll_at_node(folder, cards, replacing)
    if broker:
        mosquitto.set_logins(broker, logins)


def _with_logins(broker: Folder, cards: Sequence[Card], replacing: bool) -> dict[str, str]:
    logins, readers = mosquitto.logins(broker), mosquitto.readers(broker)
    for card in cards:
        if card.name in readers:
            raise CoraError(f"{card.name} is a reader of results, which no party may be; `cora revoke` it first")
        if not replacing and logins.get(card.name, card.login) != card.login:
            raise CoraError(f"{card.name} is enrolled with another password; check with its owner, then pass --replace")
    return logins | {card.name: card.login for card in cards}


def _check_pin(old: Card | None, card: Card, replacing: bool) -> None:
    if old is None or replacing:
        return
    same_party = (old.role, old.name) == (card.role, card.name) and old.signing in (None, card.signing)
    if not same_party or set(card.keys) - set(old.keys):
        raise CoraError(
            f"{old.name} is pinned with the fingerprint {old.fingerprint}, and this card has {card.fingerprint}; "
            "check that with its owner, then pass --replace"
        )


def _no_use(own: Card, card: Card) -> CoraError:
    return CoraError(f"{own.role} {own.name} has no use for the card of {card.role} {card.name}")


def _pinned_upstream(folder: Folder) -> Card | None:
    return folder.upstream() if folder.upstream_file.exists() else None


def _enroll_at_node(folder: Folder, cards: Sequence[Card], replacing: bool) -> None:
    own, upstream = folder.card(), _pinned_upstream(folder)
    for card in cards:
        if card.role != "aggregator" or card.name == own.name:
            raise _no_use(own, card)
        _check_pin(upstream, card, replacing)
        upstream = card
    if upstream:
        write_toml(folder.upstream_file, replace(upstream, nodes=()))  # its fellows are none of its business


def _enroll_at_aggregator(folder: Folder, cards: Sequence[Card], parent: bool, replacing: bool) -> None:
    own, upstream, members = folder.card(), _pinned_upstream(folder), folder.members()
    writes: dict[Path, Card] = {}
    for card in cards:
        if card.fingerprint == own.fingerprint:
            continue  # so that one folder of cards serves this owner and the station's
        if card.name == own.name:
            raise _no_use(own, card)
        is_pinned_parent = upstream is not None and upstream.name == card.name
        if card.role == STATION or (card.role == "aggregator" and (parent or is_pinned_parent)):
            _check_pin(upstream, card, replacing)
            upstream = writes[folder.upstream_file] = card
        elif card != members.get(card.name):
            _check_pin(members.get(card.name), card, replacing)
            members[card.name] = writes[folder.member_file(card.name)] = card
    if upstream and upstream.name in members:
        raise CoraError(f"{upstream.name} cannot be both above and below {own.name}")
    summary = _summarised(own, members, folder.terms.task)
    for path, card in writes.items():
        write_toml(path, card)
    write_toml(folder.card_file, summary)


def _enroll_at_station(folder: Folder, cards: Sequence[Card], replacing: bool, group: str | None) -> None:
    task, nodes = folder.terms.task, folder.node_cards()
    root = former_root = next(iter(folder.members().values()), None)
    writes: dict[Path, Card] = {}
    roots = {card.name for card in cards if card.role == "aggregator"}
    if len(roots) > 1:
        raise CoraError(
            f"the station enrolls one aggregator, the root, and these are {', '.join(sorted(roots))}; "
            "enroll the others in the broker's folder"
        )
    for card in cards:
        if card.role == "aggregator":
            _check_pin(root, card, replacing)
            root = writes[folder.member_file(card.name)] = card
        elif card.role == "node":
            old = nodes.get(card.name)
            _check_pin(old, card, replacing)
            chosen = group if group is not None else (old or card).group
            nodes[card.name] = _for_roster(card, chosen, task)
            if nodes[card.name] != old or group is not None:
                writes[folder.node_file(card.name)] = nodes[card.name]
        elif card.fingerprint != folder.card().fingerprint:
            raise _no_use(folder.card(), card)
    if root and root.name in nodes:
        raise CoraError(f"{root.name} cannot be the name of both the root and a node")
    _check_room(len(nodes), task)
    check_distinct(nodes.values())
    make_subfolder(folder.nodes)
    for path, card in writes.items():
        write_toml(path, card)
    if former_root and root and former_root.name != root.name:
        folder.member_file(former_root.name).unlink()


def _for_roster(card: Card, group: str, task: Task) -> Card:
    if card.signing is None:
        raise CoraError(f"the card of {card.name} has no signing key; ask its owner for the card.toml in its folder")
    check_group(group, task)
    return replace(card, group=group)


def check_group(group: str, task: Task) -> None:
    if group and group not in task.groups:
        known = f"its groups are {', '.join(task.groups)}" if task.groups else "it has none"
        raise CoraError(f"the task has no group {group!r}; {known}")


def _check_room(nodes: int, task: Task) -> None:
    if nodes > task.max_nodes:
        raise CoraError(f"that makes {nodes:,} nodes, and the task has room for {task.max_nodes:,}")


def _summarised(own: Card, members: Mapping[str, Card], task: Task) -> Card:
    card = own.above(members.values())
    check_distinct(members.values())
    _check_room(len(card.nodes), task)
    return card


def places(folder: Folder) -> dict[str, str]:
    """Each node that the folder's party has enrolled, with its group."""
    return {name: card.group for name, card in (folder.members() | folder.node_cards()).items() if card.role == "node"}


def cost_of_change(folder: Folder, before: dict[str, str]) -> list[str]:
    """In reports that will not count, once rounds have begun. `before` has the nodes' earlier `places`."""
    task, after = folder.terms.task, places(folder)
    if not (task.in_cohorts and read_health(folder.path).round):
        return []
    window, fewest = f"{task.window:,} rounds ({duration(task.window * folder.interval)})", task.min_half
    sentences = []
    if left := [name for name in before if after.get(name) != before[name]]:
        sentences.append(
            f"The cohort of {', '.join(left)} is no longer whole. Its other nodes are not counted for {window}, and "
            f"then get new mates. If fewer than {fewest} are left, another cohort rests for as long, to take them in."
        )
    arrivals = Counter(group for name, group in after.items() if name not in before)
    if any(count < fewest for count in arrivals.values()):
        sentences.append(
            f"Fewer than {fewest} new nodes of one group and aggregator cannot form a cohort. Unless more join them, a "
            f"running cohort rests for {window} to take them in, and neither is counted until then."
        )
    if sentences and task.meter_names:
        sentences.append("What the meters measure meanwhile is not lost; it goes into the totals of later rounds.")
    return sentences


def add_reader(folder: Folder, name: str) -> str | None:
    """Let the login `name` read results. Returns its password, unless the broker had that login already."""
    broker = broker_of(folder)
    if broker is None:
        raise CoraError(f"{folder.path} has no broker of its own; name the broker's folder")
    if not re.fullmatch(r"\w[\w.@-]{0,63}", name):
        raise CoraError(f"a reader's name has up to 64 letters, digits and _.@-, so {name!r} will not do")
    if name == STATION or (broker is not folder and name in {folder.card().name, *_enrolled(folder)}):
        raise CoraError(f"{name} is a party, and only the station and its readers may see results")
    logins = mosquitto.logins(broker)
    password = None if name in logins else secrets.token_urlsafe(24)
    if password:
        mosquitto.set_logins(broker, logins | {name: mosquitto.password_hash(password)})
    mosquitto.set_readers(broker, {*mosquitto.readers(broker), name})
    return password


def _enrolled(folder: Folder) -> set[str]:
    return {*folder.members(), *folder.node_cards()}


def revoke(folder: Folder, names: Sequence[str]) -> None:
    """Take `names` off the folder's rosters, and off the logins of its broker."""
    broker = broker_of(folder)
    logins = mosquitto.logins(broker) if broker else {}
    enrolled = set() if broker is folder else _enrolled(folder)
    if broker is not folder and folder.card().name in names:
        raise CoraError(f"{folder.card().name} cannot revoke itself")
    if unknown := [name for name in names if name not in enrolled and name not in logins]:
        raise CoraError(f"{unknown[0]} is not enrolled in {folder.path}")
    for name in enrolled.intersection(names):
        folder.member_file(name).unlink(missing_ok=True)
        folder.node_file(name).unlink(missing_ok=True)
    if broker is not folder and folder.card().role == "aggregator":
        write_toml(folder.card_file, _summarised(folder.card(), folder.members(), folder.terms.task))
    if broker:
        mosquitto.set_readers(broker, set(mosquitto.readers(broker)) - set(names))
        mosquitto.set_logins(broker, {name: each for name, each in logins.items() if name not in names})
