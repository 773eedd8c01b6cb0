"""Making parties' folders, and rotating their keys. Only public files ever pass between them."""

import os
import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from cora.aggregation.noise import require_opendp
from cora.aggregation.task import Task
from cora.common.errors import CoraError
from cora.common.files import make_subfolder, write_file
from cora.crypto.links import Identity, Signer
from cora.live.connection import address
from cora.live.files import store
from cora.live.files.documents import Broker, check_name, read_toml, write_toml
from cora.live.files.folder import Folder, Passphrase, write_secrets
from cora.live.setup import mosquitto
from cora.live.setup.enrolment import check_group, enroll
from cora.parties.cards import STATION, Card, Role, Secrets
from cora.parties.terms import Terms
from cora.protocols.plan import Plan

BROKER = "broker"  # the name of its folder in a trial


def check_empty(path: Path) -> None:
    if path.exists() and any(path.iterdir()):
        raise CoraError(f"{path} is not empty, and keys are never overwritten")


def _new_folder(path: Path, terms: Terms) -> Folder:
    check_empty(path)
    path.mkdir(0o700, parents=True, exist_ok=True)
    folder = Folder(path)
    write_toml(folder.task_file, terms)
    return folder


def check_able(task: Task, role: Role, protocol: str | None) -> Plan:
    """Raise now for what would otherwise stop the party's service at its start."""
    task.check_fit_for_services()
    if task.epsilon and role != "node":
        require_opendp()
    return Plan(task, protocol)


def new_task(interval: float, **terms: Any) -> tuple[Terms, Signer]:
    """`terms` are those of `Task`."""
    signer = Signer()
    return Terms(task=Task(station=signer.public, interval=interval, **terms)), signer


def create(
    path: Path,
    terms: Terms,
    role: Role,
    name: str,
    broker: Broker,
    passphrase: str | None = None,
    signer: Signer | None = None,
    *,
    group: str = "",
    protocol: str | None = None,
) -> Folder:
    """Only the station is given a `signer`. `protocol` is the MODULE:OBJECT of a protocol that is not installed."""
    check_name(name, role)
    check_group(group, terms.task)
    if group and role != "node":
        raise CoraError("only a node belongs to a group")
    address(broker)
    check_able(terms.task, role, protocol)
    folder, identity, password = _new_folder(path, terms), Identity(), secrets.token_urlsafe(24)
    own = Secrets(identity.secret, password)
    card = Card(task=terms.id, role=role, name=name, keys=(identity.public,), login=mosquitto.password_hash(password))
    if role == "node":
        signer = Signer()
        own, card = replace(own, signing=signer.secret), replace(card, signing=signer.public, group=group)
    elif signer:
        own = replace(own, signing=signer.secret).with_paillier(terms.task.key_bits)
    make_subfolder(folder.keys, 0o700)
    write_secrets(folder.keys / "1.key", own, passphrase)
    if role != "node":
        make_subfolder(folder.roster)
    if protocol:
        folder.name_protocol(terms.task.protocol, protocol)
    store.create(folder.state_file, f"{terms.id}/{name}")
    write_toml(folder.broker_file, broker)
    write_toml(folder.card_file, card)
    return folder


def create_broker(path: Path, terms: Terms, broker: Broker, certificate: mosquitto.Certificate | None = None) -> Folder:
    if not address(broker).tls and certificate:
        raise CoraError("a certificate is for a broker with TLS, whose address begins with mqtts://")
    folder = _new_folder(path, terms)
    mosquitto.configure(folder, broker, certificate)
    own_authority = (path / mosquitto.AUTHORITY).exists()
    write_toml(folder.broker_file, replace(broker, ca_file=mosquitto.AUTHORITY) if own_authority else broker)
    return folder


def trust(folder: Folder, certificates: bytes) -> None:
    """Have the party accept the broker that these vouch for, and no other."""
    write_file(folder.path / mosquitto.AUTHORITY, certificates, replace=True)
    write_toml(folder.broker_file, replace(read_toml(folder.broker_file, Broker), ca_file=mosquitto.AUTHORITY))


def _trust_broker(folder: Folder, broker: Folder) -> None:
    if (authority := broker.path / mosquitto.AUTHORITY).exists():
        trust(folder, authority.read_bytes())


def adopt_broker(folder: Folder, broker: Folder) -> None:
    """From now on, whoever `folder` enrolls or revokes gains or loses a login at `broker` too."""
    enroll(broker, [folder.card()])
    _trust_broker(folder, broker)
    beside = os.path.relpath(broker.path.resolve(), folder.path.resolve())
    write_toml(folder.broker_file, replace(read_toml(folder.broker_file, Broker), folder=beside))


def create_trial(
    path: Path,
    terms: Terms,
    signer: Signer,
    broker: Broker,
    nodes: int,
    leaves: int,
    passphrase: str | None = None,
    *,
    protocol: str | None = None,
    certificate: mosquitto.Certificate | None = None,
) -> None:
    """A folder for each party and the broker, all enrolled. A single aggregator is itself the root."""
    task = terms.task
    least = task.quorum * max(1, len(task.groups)) * leaves if task.in_cohorts else max(task.quorum, leaves)
    if not least <= nodes <= task.max_nodes:
        raise CoraError(f"a trial with these groups and aggregators needs {least} to {task.max_nodes} nodes")
    check_empty(path)
    check_able(terms.task, STATION, protocol)
    path.mkdir(parents=True, exist_ok=True)
    path.chmod(0o711 if os.geteuid() == 0 else 0o700)  # root's broker runs as another user, who must get through
    server = create_broker(path / BROKER, terms, broker, certificate)
    write_toml(Folder(path).task_file, terms)
    write_toml(Folder(path).broker_file, broker)  # for a party that is added with `init --task`
    _trust_broker(Folder(path), server)

    def party(role: Role, name: str, group: str = "") -> Folder:
        own_signer = signer if role == STATION else None
        made = create(path / name, terms, role, name, broker, passphrase, own_signer, group=group, protocol=protocol)
        _trust_broker(made, server)
        return made

    def connect(upper: Folder, lower: Sequence[Folder]) -> None:
        enroll(upper, [each.card() for each in lower])
        parent = upper.card()
        for each in lower:
            enroll(each, [parent], parent=True)

    station, root = party("station", STATION), party("aggregator", "root")
    below = [party("aggregator", f"aggregator-{number + 1}") for number in range(leaves)] if leaves > 1 else []
    groups = task.groups or ("",)
    sensors = [party("node", f"node-{number + 1}", groups[number // leaves % len(groups)]) for number in range(nodes)]
    for number, leaf in enumerate(below):
        connect(leaf, sensors[number::leaves])
    connect(root, below or sensors)
    connect(station, [root])
    enroll(station, [each.card() for each in sensors])
    enroll(server, [each.card() for each in (station, root, *below, *sensors)])


def rotate(folder: Folder, passphrase: Passphrase, *, finish: bool = False) -> None:
    """Adds a key beside the current one or, to `finish`, deletes the older of the two."""
    card, files, keyring = folder.card(), folder.key_files(), folder.read_keys(passphrase)
    if (len(files) > 1) != finish:
        raise CoraError("no rotation is under way" if finish else "finish the last rotation first, with --finish")
    keys = [Identity(each.link).public for each in keyring.secrets]
    if finish:
        write_toml(folder.card_file, replace(card, keys=(keys[-1],)))
        files[0].unlink()
        return
    identity, (old,) = Identity(), keyring.secrets
    new = replace(old.with_paillier(folder.terms.task.key_bits) if old.paillier else old, link=identity.secret)
    write_secrets(folder.keys / f"{int(files[0].stem) + 1}.key", new, passphrase() if keyring.locked else None)
    write_toml(folder.card_file, replace(card, keys=(*keys, identity.public)))
