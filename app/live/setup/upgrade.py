"""Folders of formats 1 and 2 become folders of today's format.

Each step replaces one file whole, and may be repeated. The task file comes last, and no service starts before it is
replaced. So after a crash the same command finishes the job.
"""

import base64
import re
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from cora.common.errors import CoraError
from cora.common.files import make_subfolder
from cora.common.units import duration
from cora.crypto.links import Signer
from cora.live.connection import Topics
from cora.live.files import store
from cora.live.files.documents import Broker, format_of, from_fields, read_fields, write_toml
from cora.live.files.folder import Folder, Passphrase, write_secrets
from cora.live.setup import mosquitto
from cora.parties import formats
from cora.parties.cards import STATION, Card
from cora.parties.formats import FORMAT
from cora.parties.terms import Offer, Terms

_FORMAT_1_ROUND = slice(10, 18)  # in an announcement
_OLD_RULES = """\
pattern write {0}/to/+/%u
pattern read {0}/to/%u/+
pattern write {0}/from/%u
pattern read {0}/from/+
pattern read {0}/results
"""


def _read[Document: msgspec.Struct](path: Path, kind: type[Document], **added: object) -> Document:
    """A file of any released format. Format 2 only added fields to format 1."""
    fields = read_fields(path)
    try:
        if kind is Terms and fields.get("format") in (1, 2):
            fields = formats.terms(added | fields)
        elif fields.get("format") == 1:
            fields["format"] = format_of(kind)
        return from_fields(fields, kind)
    except CoraError as error:
        raise CoraError(f"{path}: {error}") from None
    except KeyError, TypeError:
        raise CoraError(f"{path} is damaged") from None


class _Upgrading:
    """One folder, read and checked before anything is written: a party's, a broker's, or the one around a trial."""

    def __init__(self, path: Path) -> None:
        self.folder = folder = Folder(path)
        if not folder.task_file.exists():
            raise CoraError(f"{path} is not the folder of a party, a broker or a trial")
        self.old_terms = read_fields(folder.task_file)
        self.done = self.old_terms.get("format") == FORMAT
        self.is_format_1 = self.old_terms.get("format") == 1
        self.is_broker = mosquitto.is_broker(folder)
        self.card = _read(folder.card_file, Card) if folder.card_file.exists() else None
        self.role = self.card.role if self.card else None
        self.terms = _read(folder.task_file, Terms, id=self._task_id())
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
        self.folder.terms = self.terms
        self.folder.plan_for(self.terms.task)
        _read(self.folder.broker_file, Broker)
        if (self.role == "node" and self.is_format_1) or (self.role == STATION and self.folder.offer_file.exists()):
            self.folder.read_keys(passphrase)

    def party(self, card: Card, passphrase: Passphrase, fresh: dict[str, Card]) -> None:
        """`fresh` holds the new cards of the nodes that are upgraded along with this party."""
        folder = self.folder
        # First, because the old release refuses to run on the new store.
        with closing(store.Store(folder.state_file, f"{card.task}/{card.name}", oldest=1)) as own:
            own.lock()
            own.upgrade(self._state)
        self._offers(passphrase)
        if not self.is_format_1:
            return
        if card.role == "node":
            card = self.card = replace(card, signing=self._signer(passphrase).public)
        for file, member in self.members.items():
            write_toml(file, _with_signing(member, fresh))
        if folder.upstream_file.exists():
            upstream = _read(folder.upstream_file, Card)
            write_toml(folder.upstream_file, replace(upstream, nodes=()) if card.role == "node" else upstream)
        write_toml(folder.broker_file, _read(folder.broker_file, Broker))
        write_toml(folder.card_file, card)

    def _state(self, old: dict[str, Any] | None, rounds: dict[float, int]) -> object:
        old = old or {}
        if self.is_format_1:  # of which only the round's number still holds
            announcement = (old.get("station") or old).get("announcement")
            number = (
                int.from_bytes(base64.b64decode(announcement)[_FORMAT_1_ROUND]) if announcement else old.get("round")
            )
            old = {"round": number or 0, "answered_at": old.get("answered_at")}
        if self.role == STATION:
            return formats.station_state(old | old.get("station", {}), old.get("counted", {}), self.old_terms, rounds)
        if self.role == "aggregator":
            return formats.aggregator_state(old | old.get("aggregator", {}), old.get("released", {}), self.old_terms)
        devices = old.get("devices", {})
        node = formats.node_state(old, devices.get("tallies", {}), self.old_terms)
        return {"node": node, "devices": devices, "channels": self.terms.task.channel_names}

    def _offers(self, passphrase: Passphrase) -> None:
        """The station signs its offer anew, and sends it again. What a member has accepted stays accepted."""
        folder = self.folder
        for path in sorted(folder.accepted.glob("*.toml")):
            terms = _read(path, Terms)
            write_toml(folder.accepted_file(terms.task.id), terms)
            if path != folder.accepted_file(terms.task.id):
                path.unlink()
        if not folder.offer_file.exists() or (offer := read_fields(folder.offer_file))["format"] == FORMAT:
            return
        if self.role == STATION:
            terms = from_fields(formats.terms(offer["terms"]), Terms)
            write_toml(folder.offer_file, Offer.sign(terms, folder.keyring(passphrase).signer))
        else:
            folder.offer_file.unlink()

    def changes(self) -> list[str]:
        """Of the terms, for this folder's owner."""
        task, old = self.terms.task, self.old_terms["task"]
        lines = [f"The terms of task {self.terms.id} change, and now have the fingerprint {self.terms.fingerprint}."]
        if task.in_cohorts:
            window = duration(task.window * (task.interval or 0))
            lines.append(
                f"Totals are exact, with no noise for dropouts. Instead, nodes count only in whole cohorts of at least "
                f"{task.min_half}. A node that was not in the last total waits {window}."
            )
        if task.protocol != old.get("protocol", task.protocol):
            lines.append(f"The protocol is now {task.protocol}, and no longer {old['protocol']}.")
        for channel, before in zip(task.channels, old["channels"], strict=True):
            if channel.narrowest_bin < before.get("grain", 0):
                bins = f"{channel.narrowest_bin:g}, and no longer {before['grain']:g}"
                lines.append(f"Where a protocol counts {channel.name} in bins, the narrowest is now {bins}.")
        return [*lines, "`cora status FOLDER` shows all of the terms. All parties must upgrade before rounds go on."]

    def _signer(self, passphrase: Passphrase) -> Signer:
        """The same in both key files of a rotation, also if a crash came between the two."""
        keyring = self.folder.read_keys(passphrase)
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
    steps = next((each.changes() for each in given if not each.done), [])
    fresh: dict[str, Card] = {}
    for role in ("node", "aggregator", STATION):
        for each in given:
            if each.card and each.role == role and not each.done:
                each.party(each.card, passphrase, fresh)
                if role == STATION and each.is_format_1:
                    steps += _enroll_nodes(each, given, fresh)
                each.finish()
            if each.card and each.role == role == "node":
                fresh[each.card.name] = each.card
    if not any(each.role == STATION for each in given):
        steps += [
            f"Send {each.folder.card_file} to the station's owner; {each.card.name} counts once that card is enrolled."
            for each in given
            if each.card and each.role == "node" and each.is_format_1
        ]
    for each in given:
        if each.is_broker and each.is_format_1:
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
