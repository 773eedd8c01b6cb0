"""Folders of format 1 become folders of format 2.

Each step replaces one file whole, and may be repeated. The task file comes last, and no service starts before it is
replaced. So after a crash the same command finishes the job.
"""

import re
from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from cora.common.errors import CoraError
from cora.common.files import make_subfolder
from cora.crypto.links import Signer
from cora.live.files import store
from cora.live.files.documents import FORMAT, STATION, Broker, Card, TaskFile, from_fields, read_fields, write_toml
from cora.live.files.folder import Folder, make_plan
from cora.live.files.keyfiles import Passphrase, write_secrets
from cora.live.setup import mosquitto
from cora.live.topics import Topics

_OLD_RULES = """\
pattern write {0}/to/+/%u
pattern read {0}/to/%u/+
pattern write {0}/from/%u
pattern read {0}/from/+
pattern read {0}/results
"""


def _read[Document: msgspec.Struct](path: Path, kind: type[Document], **added: object) -> Document:
    """A file of either format. Format 2 only adds fields."""
    fields = read_fields(path)
    if fields.get("format") == 1:
        fields |= {"format": FORMAT, **added}
    try:
        return from_fields(fields, kind)
    except CoraError as error:
        raise CoraError(f"{path}: {error}") from None


class _Upgrading:
    """One folder, read and checked before anything is written: a party's, a broker's, or the one around a trial."""

    def __init__(self, path: Path) -> None:
        self.folder = folder = Folder(path)
        if not folder.task_file.exists():
            raise CoraError(f"{path} is not the folder of a party, a broker or a trial")
        self.done = read_fields(folder.task_file).get("format") == FORMAT
        self.is_broker = mosquitto.is_broker(folder)
        self.card = _read(folder.card_file, Card) if folder.card_file.exists() else None
        self.role = self.card.role if self.card else None
        self.terms = _read(folder.task_file, TaskFile, id=self._task_id())
        self.members = {file: _read(file, Card) for file in sorted(folder.roster.glob("*.toml"))}

    def _task_id(self) -> str:
        """It stays, and with it the topic that readers of the results subscribe to."""
        if self.card:
            return self.card.task
        if not self.is_broker:
            return _read(Folder(self.folder.path / STATION).card_file, Card).task
        found = re.search(r"^pattern write cora/(\w+)/to/", mosquitto.read_text(self.folder, mosquitto.RULES), re.M)
        if found is None:
            raise CoraError(f"{self.folder.path / mosquitto.RULES} names no task; make a new broker with `cora init`")
        return found[1]

    def check(self, passphrase: Passphrase) -> None:
        if self.card is None:
            return
        if store.in_use(self.folder.state_file):
            raise CoraError(f"a service is running in {self.folder.path}; stop it first")
        make_plan(self.terms, None)
        _read(self.folder.broker_file, Broker)
        if self.role == "node":
            self.folder.keyring(passphrase)

    def party(self, card: Card, passphrase: Passphrase, fresh: dict[str, Card]) -> None:
        """`fresh` holds the new cards of the nodes that are upgraded along with this party."""
        folder = self.folder
        # First, because the old release refuses to run on the new store.
        store.migrate(folder.state_file, f"{card.task}/{card.name}")
        if card.role == "node":
            card = self.card = replace(card, signing=self._signer(passphrase).public)
        for file, member in self.members.items():
            write_toml(file, _with_signing(member, fresh))
        if folder.upstream_file.exists():
            upstream = _read(folder.upstream_file, Card)
            write_toml(folder.upstream_file, replace(upstream, nodes=()) if card.role == "node" else upstream)
        write_toml(folder.broker_file, _read(folder.broker_file, Broker))
        write_toml(folder.card_file, card)

    def _signer(self, passphrase: Passphrase) -> Signer:
        """The same in both key files of a rotation, also if a crash came between the two."""
        keyring = self.folder.keyring(passphrase)
        signer = Signer(keyring.secrets[0].signing)
        for file, secrets in zip(self.folder.key_files(), keyring.secrets, strict=True):
            if secrets.signing != signer.secret:
                lock = passphrase() if keyring.locked else None
                write_secrets(file, replace(secrets, signing=signer.secret), lock, replace=True)
        return signer

    def broker(self, readers: Sequence[str]) -> None:
        folder, topics = self.folder, Topics(f"cora/{self.terms.id}")
        config = mosquitto.with_own_sessions(mosquitto.read_text(folder, mosquitto.CONFIG))
        if not re.search(r"^\s*pid_file\s", config, re.M):
            config += f"pid_file {folder.path.resolve() / mosquitto.PID}\n"
        mosquitto.write_text(folder, mosquitto.CONFIG, config)
        rules = mosquitto.read_text(folder, mosquitto.RULES)
        if mosquitto.party_rules(topics) not in rules:
            old = _OLD_RULES.format(topics.prefix).splitlines()
            kept = "".join(f"{line}\n" for line in rules.splitlines() if " ".join(line.split()) not in old)
            # After the owner's own lines, whose meaning depends on the `user` line above them.
            added = mosquitto.party_rules(topics) + "".join(mosquitto.reader_rules(topics, name) for name in readers)
            mosquitto.write_text(folder, mosquitto.RULES, f"{kept.strip()}\n\n{added}")

    def finish(self) -> None:
        write_toml(self.folder.task_file, self.terms)


def _with_signing(card: Card, fresh: dict[str, Card]) -> Card:
    """A pinned card keeps its keys, so that a rotation under way goes on as its owners left it."""
    new = fresh.get(card.name)
    return replace(card, signing=new.signing) if new and new.login == card.login else card


def _upgrade_task(given: Sequence[_Upgrading], passphrase: Passphrase, trials: Sequence[Path]) -> list[str]:
    """The folders of one task, from the nodes upwards. Returns what their owners must still do."""
    steps = []
    fresh: dict[str, Card] = {}
    for role in ("node", "aggregator", STATION):
        for each in given:
            if each.card and each.role == role and not each.done:
                each.party(each.card, passphrase, fresh)
                steps += _enroll_nodes(each, given, fresh) if role == STATION else []
                each.finish()
            if each.card and each.role == role == "node":
                fresh[each.card.name] = each.card
    if not any(each.role == STATION for each in given):
        steps += [
            f"Send {each.folder.card_file} to the station's owner; {each.card.name} counts once that card is enrolled."
            for each in given
            if each.card and each.role == "node"
        ]
    for each in given:
        if each.is_broker and not each.done:
            steps += _upgrade_broker(each, given, whole=each.folder.path.parent in trials)
    for each in given:
        if each.card is None and not each.done:
            each.finish()
    return steps


def _enroll_nodes(station: _Upgrading, given: Sequence[_Upgrading], fresh: dict[str, Card]) -> list[str]:
    """Its owner holds the folders of these nodes, and so vouches for those that an aggregator still has enrolled."""
    aggregators = [each for each in given if each.role == "aggregator"]
    cards = [card for each in aggregators or [station] for card in each.members.values()]
    present = {each.card.name for each in aggregators if each.card}
    enrolled = {card.name for card in cards if card.role == "node"}
    enrolled |= {name for card in cards if card.name not in present for name in card.nodes}
    make_subfolder(station.folder.nodes)
    for name in enrolled & set(fresh):
        write_toml(station.folder.node_file(name), fresh[name])
    missing = sorted(enrolled - set(fresh))
    if enrolled and not missing:
        return []
    names = f" ({', '.join(missing)})" if missing else ""
    return [
        "The station now counts only nodes that it has enrolled itself. Get the upgraded card.toml from the owner of "
        f"each node{names}, and run: cora enroll {station.folder.path} CARD..."
    ]


def _upgrade_broker(broker: _Upgrading, given: Sequence[_Upgrading], *, whole: bool) -> list[str]:
    """A login does not show whether it is a party's. Only in a `whole` trial are all parties known."""
    parties = {card.name for each in given for card in (each.card, *each.members.values()) if card}
    parties |= {name for each in given for card in each.members.values() for name in card.nodes}
    others = [name for name in mosquitto.logins(broker.folder) if name not in parties and name != STATION]
    broker.broker(others if whole else [])
    steps = [f"Start Mosquitto anew, so that it reads {broker.folder.path / mosquitto.CONFIG} and the new rules."]
    if others and whole:
        steps.append(f"These logins go on reading results: {', '.join(others)}.")
    elif others:
        steps.append(
            f"Only named readers get results now. For each reader among the logins {', '.join(others)}, run: "
            f"cora enroll {broker.folder.path} --reader NAME"
        )
    return steps


def upgrade(paths: Sequence[Path], passphrase: Passphrase) -> list[str]:
    """Upgrade the folders of parties, brokers and whole trials. Returns what was done, and what is left to do."""
    found = {path.resolve(): _Upgrading(path) for path in paths}
    trials = [each.folder.path for each in found.values() if each.card is None and not each.is_broker]
    for path in [file.parent for trial in trials for file in sorted(trial.glob("*/task.toml"))]:
        found[path.resolve()] = _Upgrading(path)
    for each in found.values():
        if not each.done:
            each.check(passphrase)
    steps = []
    for task in dict.fromkeys(each.terms.id for each in found.values()):
        steps += _upgrade_task([each for each in found.values() if each.terms.id == task], passphrase, trials)
    before = sum(each.done for each in found.values())
    return [f"Upgraded {len(found) - before} folder(s); {before} had format {FORMAT} already.", *steps]
