"""Making, enrolling, revoking and rotating parties. Only cards ever pass between them."""

import secrets
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from msgspec.structs import replace

from cora.aggregation.task import Task
from cora.common.errors import CoraError
from cora.crypto import generate_keypair, pheutil
from cora.crypto.links import Identity, Signer
from cora.live import mosquitto, store
from cora.live.connection import address
from cora.live.folder import STATION, Broker, Card, Folder, Role, TaskFile, check_name, write_toml
from cora.live.keyfiles import Passphrase, Secrets, write_secrets
from cora.protocols.plan import Plan


def _new_folder(path: Path, terms: TaskFile) -> Folder:
    if path.exists() and any(path.iterdir()):
        raise CoraError(f"{path} is not empty, and keys are never overwritten")
    Plan(terms.task)
    path.mkdir(0o700, parents=True, exist_ok=True)
    folder = Folder(path)
    write_toml(folder.task_file, terms)
    return folder


def _paillier(terms: TaskFile) -> str:
    return pheutil.dumps(generate_keypair(terms.task.key_bits)[1])


def new_task(interval: float, **terms: Any) -> tuple[TaskFile, Signer]:
    """Nodes accept rounds at twice the planned pace, which leaves room for delays."""
    signer = Signer()
    return TaskFile(interval=interval, task=Task(station=signer.public, min_interval=interval / 2, **terms)), signer


def create(
    path: Path,
    terms: TaskFile,
    role: Role,
    name: str,
    broker: Broker,
    passphrase: str | None = None,
    signer: Signer | None = None,
) -> Folder:
    """Only the station has a `signer`."""
    check_name(name, role)
    address(broker)
    folder, identity, password = _new_folder(path, terms), Identity(), secrets.token_urlsafe(24)
    folder.keys.mkdir(0o700)
    own = Secrets(identity.secret, password)
    own = replace(own, signing=signer.secret, paillier=_paillier(terms)) if signer else own
    write_secrets(folder.keys / "1.key", own, passphrase)
    if role != "node":
        folder.roster.mkdir()
    login = mosquitto.password_hash(password)
    card = Card(task=folder.plan.id.hex(), role=role, name=name, keys=(identity.public,), login=login)
    store.create(folder.state_file, f"{card.task}/{name}")
    write_toml(folder.broker_file, broker)
    write_toml(folder.card_file, card)
    return folder


def create_broker(path: Path, terms: TaskFile, broker: Broker) -> Folder:
    folder = _new_folder(path, terms)
    mosquitto.configure(folder, urlsplit(broker.url).port or 1883)
    return folder


def create_trial(
    path: Path, terms: TaskFile, signer: Signer, broker: Broker, nodes: int, leaves: int, passphrase: str | None = None
) -> None:
    """A folder for each party and the broker, all enrolled. A single aggregator is itself the root."""
    if not (leaves <= nodes and 2 * terms.task.min_half <= nodes <= terms.task.max_nodes):
        raise CoraError(
            f"a trial needs {2 * terms.task.min_half} to {terms.task.max_nodes} nodes, and no more aggregators"
        )
    address(broker)
    _new_folder(path, terms)

    def party(role: Role, name: str) -> Folder:
        return create(path / name, terms, role, name, broker, passphrase, signer if role == STATION else None)

    def connect(upper: Folder, lower: Sequence[Folder]) -> None:
        enroll(upper, [each.card() for each in lower])
        for each in lower:
            enroll(each, [upper.card()], parent=True)

    station, root = party("station", STATION), party("aggregator", "root")
    below = [party("aggregator", f"aggregator-{number + 1}") for number in range(leaves)] if leaves > 1 else []
    sensors = [party("node", f"node-{number + 1}") for number in range(nodes)]
    for number, leaf in enumerate(below):
        connect(leaf, sensors[number::leaves])
    connect(root, below or sensors)
    connect(station, [root])
    enroll(create_broker(path / "broker", terms, broker), [each.card() for each in (station, root, *below, *sensors)])


def is_broker(folder: Folder) -> bool:
    return (folder.path / mosquitto.CONFIG).exists()


def enroll(folder: Folder, cards: Sequence[Card], *, parent: bool = False, replacing: bool = False) -> None:
    """All or none. A key that is pinned changes only with `replacing`, or by a rotation's finish."""
    if is_broker(folder):
        logins = mosquitto.logins(folder)
        if not replacing and (
            taken := [card.name for card in cards if logins.get(card.name, card.login) != card.login]
        ):
            raise CoraError(f"{taken[0]} is enrolled with another password; pass --replace")
        mosquitto.set_logins(folder, logins | {card.name: card.login for card in cards})
        return
    own, members = folder.card(), folder.members()
    upstream = folder.upstream() if folder.upstream_file.exists() else None
    writes: dict[Path, Card] = {}
    for card in cards:
        if card.name == own.name or (own.role != "aggregator" and card.role != "aggregator"):
            raise CoraError(f"{own.role} {own.name} has no use for the card of {card.role} {card.name}")
        above = card.role == STATION or (
            card.role == own.role and (parent or bool(upstream and upstream.name == card.name))
        )
        if above or own.role == "node":
            old, upstream = upstream, card
            writes[folder.upstream_file] = card
        else:
            old = members.popitem()[1] if own.role == STATION and members else members.get(card.name)
            members[card.name] = writes[folder.member_file(card.name)] = card
        if old and not replacing and ((old.role, old.name) != (card.role, card.name) or set(card.keys) - set(old.keys)):
            raise CoraError(
                f"{old.name} is pinned with the fingerprint {old.fingerprint}, and this card has {card.fingerprint}; "
                "check that with its owner, then pass --replace"
            )
    if upstream and upstream.name in members:
        raise CoraError(f"{upstream.name} cannot be both above and below {own.name}")
    summary = _summarised(own, members, folder.terms.task)
    for path, card in writes.items():
        write_toml(path, card)
    for former in set(folder.members()) - set(members) if own.role == STATION else ():
        folder.member_file(former).unlink()
    write_toml(folder.card_file, summary)


def _summarised(own: Card, members: dict[str, Card], task: Task) -> Card:
    """An aggregator's card lists the nodes below it, so that its parent can keep the rosters disjoint."""
    if own.role != "aggregator":
        return own
    nodes = Counter(name for card in members.values() for name in ([card.name] if card.role == "node" else card.nodes))
    if twice := [name for name, count in nodes.items() if count > 1]:
        raise CoraError(
            f"node {twice[0]} would be on two rosters; revoke it at one aggregator, and enroll that one again"
        )
    if len(nodes) > task.max_nodes:
        raise CoraError(f"that makes {len(nodes):,} nodes, and the task has room for {task.max_nodes:,}")
    height = max((card.height + 1 for card in members.values() if card.role != "node"), default=0)
    return replace(own, nodes=tuple(sorted(nodes)), height=height)


def revoke(folder: Folder, names: Sequence[str]) -> None:
    enrolled = mosquitto.logins(folder) if is_broker(folder) else folder.members()
    if unknown := [name for name in names if name not in enrolled]:
        raise CoraError(f"{unknown[0]} is not enrolled in {folder.path}")
    if is_broker(folder):
        mosquitto.set_logins(
            folder, {name: each for name, each in mosquitto.logins(folder).items() if name not in names}
        )
        return
    for name in set(names):
        folder.member_file(name).unlink()
    write_toml(folder.card_file, _summarised(folder.card(), folder.members(), folder.terms.task))


def rotate(folder: Folder, passphrase: Passphrase, *, finish: bool = False) -> None:
    """Adds a key beside the current one or, to `finish`, deletes the older of the two."""
    card, files, keyring = folder.card(), folder.key_files(), folder.keyring(passphrase)
    if (len(files) > 1) != finish:
        raise CoraError("no rotation is under way" if finish else "finish the last rotation first, with --finish")
    keys = [identity.public for identity in keyring.identities]
    if finish:
        write_toml(folder.card_file, replace(card, keys=(keys[-1],)))
        files[0].unlink()
        return
    identity, (old,) = Identity(), keyring.secrets
    new = replace(old, link=identity.secret, paillier=old.paillier and _paillier(folder.terms))
    write_secrets(folder.keys / f"{int(files[0].stem) + 1}.key", new, passphrase() if keyring.locked else None)
    write_toml(folder.card_file, replace(card, keys=(*keys, identity.public)))
