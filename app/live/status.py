"""What `cora status` says: read from a party's files and its service's notes, without keys and without the network."""

import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import humanize

from cora.aggregation.cohorts import Excuse, Standing
from cora.common.errors import CoraError
from cora.common.units import duration, first_few
from cora.live.files import store
from cora.live.files.folder import Folder
from cora.live.files.health import Finding, Refusal, complete_until, read_health
from cora.live.node.readings import max_age
from cora.live.setup import mosquitto
from cora.parties.cards import STATION, Card

_SILENT_INTERVALS = 3
_MOST_REFUSALS = 20


class Report(NamedTuple):
    title: str
    sections: dict[str, list[str]]
    findings: list[Finding]


_OTHER_KEYS = Finding(
    "{sender} and {name} do not hold each other's current cards",
    "compare the fingerprints in `cora status` on both sides, and `cora enroll --replace` the card that differs",
)
_TAMPERED = Finding(
    "{sender} sends messages that break the rules, so it is faulty or has been tampered with",
    "ask its owner to check it, and `cora revoke` it meanwhile",
)
# Repeats and stragglers follow every restart, so only these reasons point to a fault.
_FAULTS = {
    "bad_seal": _OTHER_KEYS,
    "bad_proof": _TAMPERED,
    "bad_ciphertext": _TAMPERED,
    "bad_count": _TAMPERED,
    "malformed": _TAMPERED,
    "broken_cohort": _TAMPERED,
    "bad_time": Finding(
        "rounds have times that repeat, or that are ahead of this clock", "compare this clock with the station's"
    ),
    "bad_signature": Finding(
        "{sender} signs with another key than the one that the station has enrolled, or has been tampered with",
        "compare its fingerprint with the one at the station, and `cora enroll --replace` its card there",
    ),
    "bad_roster": Finding("{sender} passes on another roster than the station has signed", "tell both of their owners"),
    "bad_parameters": Finding(
        "the station announces rounds that the terms do not allow, or runs another version of the protocol",
        "tell its owner; nothing was answered",
    ),
    "unknown_sender": Finding(
        "{sender} sends to {name}, but is not enrolled both here and at the station",
        "`cora enroll` its card on both sides; or, if it belongs to another aggregator, it must enroll that one's card",
    ),
    "unknown_version": Finding(
        "{sender} runs another release of Cora", "its owner should install this one, and run `cora upgrade`"
    ),
    "other_task": Finding(
        "{sender} and {name} are on different terms", "whoever has the older revision runs `cora accept`"
    ),
    "too_soon": Finding("rounds come faster than the terms allow", "ask the station's owner to check its clock"),
    "late": Finding("{sender} answers after the deadline", "check its load and its network, or raise --deadline here"),
}
_EXCUSES = {  # each cause goes on from "X is not counted, since"
    Excuse.MATE_MISSING: Finding(
        "another node of its cohort is silent",
        "it counts again when that one is back, or else is free to get new mates {until}",
    ),
    Excuse.RESTING: Finding(
        "its cohort rests, to take in nodes that are too few for a cohort of their own", "it counts again {until}"
    ),
    Excuse.NOT_FREE: Finding(
        "it was lately counted with other mates, and totals must not tell it from them", "it is free again {until}"
    ),
    Excuse.TOO_FEW: Finding(
        "too few free nodes of its group report to its aggregator to form a cohort",
        "enroll more there at once; or, if a cohort is running, that rests and takes it in after about {window}",
    ),
    Excuse.GATHERING: Finding("cohorts are forming, and some enrolled nodes have not reported", "it counts {until}"),
    Excuse.BARRED: Finding(
        "it has kept its mates from being counted, by reporting too seldom", "keep it running; it is free again {until}"
    ),
}
_NO_REPORT = "device", "path", "command", "doubt", "terms", "receipt"  # how the subjects of such problems begin
_NOTED_AS = {"other_task": "terms", "unknown_sender": "upstream"}  # a service's own note says more about these


def _ago(moment: float) -> str:
    return humanize.naturaltime(max(0.0, time.time() - moment))


class _Checkup:
    def __init__(self, folder: Folder) -> None:
        self.folder, self.card, self.terms = folder, folder.card(), folder.terms
        self.upstream = folder.upstream() if folder.upstream_file.exists() else None
        self.members, self.nodes = folder.members(), folder.node_cards()
        self.running = store.in_use(folder.state_file)
        self.noted_until = complete_until(folder.path)
        self.health = read_health(folder.path)

    def _is_recent(self, moment: float) -> bool:
        return self.noted_until - moment <= max(_SILENT_INTERVALS * self.folder.interval, max_age(self.terms.task))

    def _heard(self, name: str) -> str:
        verb = "counted" if name in self.nodes else "heard"
        return f"last {verb} {_ago(self.health.heard[name])}" if name in self.health.heard else f"not {verb} yet"

    def _peer(self, card: Card) -> str:
        group = f" in {card.group}" if card.group else ""
        return f"{card.role} {card.name}{group} ({card.fingerprint}): {self._heard(card.name)}"

    def sections(self) -> dict[str, list[str]]:
        health, epsilon = self.health, self.terms.task.epsilon
        service = [
            f"It is {'running' if self.running else 'not running'}, with the broker {self.folder.broker().url}.",
            f"Its last round was number {health.round:,}." if health.round else "It has seen no round yet.",
        ]
        if self.card.role == "node":
            service.append(f"Its device: {self._heard('device')}.")
            service.append(
                f"It was last counted {_ago(health.counted)}." if health.counted else "It is not counted yet."
            )
        if epsilon or health.epsilon_spent:
            service.append(f"Privacy budget spent over all rounds: an epsilon of {health.epsilon_spent:.6g}.")
        latest = sorted(health.refusals.values(), key=lambda refusal: -refusal.last)[:_MOST_REFUSALS]
        sections = {
            "Service": service,
            "Sends to": [self._peer(self.upstream)] if self.upstream else [],
            "Roster": [self._peer(card) for card in (*self.members.values(), *self.nodes.values())],
            "Refused since the service started": [_refused(refusal) for refusal in latest],
        }
        return {heading: lines for heading, lines in sections.items() if lines}

    def findings(self) -> list[Finding]:
        found = [*self._enrolment(), *self._pending()]
        if not self.running:
            command = f"cora {self.card.role} {self.folder.path}"
            found.append(Finding("the service is not running", f"start `{command}`, or read why it stopped in its log"))
        found += self._noted()
        found += self._uncounted()
        found += self._refusals()
        if self.running and "broker" not in self.health.problems:
            found += self._silence()
        return found

    def _enrolment(self) -> Iterator[Finding]:
        enroll, task = f"`cora enroll {self.folder.path} CARD...`", self.terms.task
        least = task.quorum
        if self.card.role != STATION:
            if self.upstream is None:
                yield Finding("it has nobody to send to", f"{enroll} with the card of its aggregator or station")
            if self.card.role == "aggregator" and not self.members:
                yield Finding("no node is enrolled", f"`cora invite {self.folder.path}`, then {enroll}")
            return
        if not self.members:
            yield Finding("no aggregator is enrolled", f"`cora invite {self.folder.path}`, then {enroll}")
        if unknown := [name for root in self.members.values() for name in root.nodes if name not in self.nodes]:
            yield Finding(
                f"the root's card lists {first_few(unknown)}, which the station has not enrolled and does not count",
                f"get their cards from their owners, then {enroll}",
            )
        if len(self.nodes) < least:
            yield Finding(f"a result needs {least} nodes, and the roster has {len(self.nodes)}", enroll)
            return
        for group in task.groups or ():
            if (size := sum(card.group == group for card in self.nodes.values())) < least:
                yield Finding(
                    f"{group} has {size} nodes, and below {least} it is left out of every total",
                    f"enroll more, or move its nodes with `cora enroll {self.folder.path} CARD... --group NAME`",
                )
        loose = [name for name, card in self.nodes.items() if not card.group]
        if task.groups and 0 < len(loose) < least:
            yield Finding(
                f"the nodes without a group ({first_few(loose)}) are fewer than {least}, and left out of the whole",
                f"`cora enroll {self.folder.path} CARD... --group NAME`",
            )

    def _pending(self) -> Iterator[Finding]:
        folder = self.folder
        if (offered := folder.offered()) and not folder.accepted_file(offered.task.id).exists():
            state = "is not in force yet" if self.card.role == STATION else "waits for your answer"
            yield Finding(f"revision {offered.revision} of the terms {state}", f"`cora accept {folder.path}` shows it")
        if len(self.card.keys) > 1:
            fix = f"once every peer has enrolled the new card, `cora rotate {folder.path} --finish`"
            yield Finding("a rotation is under way, so the old key still works", fix)

    def _noted(self) -> Iterator[Finding]:
        problems = self.health.problems
        for subject, problem in problems.items():
            # A wrong path is the reason why no reading has come from the device.
            if not (subject.startswith("device ") and subject.replace("device", "path", 1) in problems):
                yield Finding(problem.cause, problem.fix)

    def _uncounted(self) -> Iterator[Finding]:
        alike: dict[Standing, list[str]] = {}
        for name, standing in sorted(self.health.uncounted.items()):
            if standing.excuse in _EXCUSES:  # the silent ones are named apart
                alike.setdefault(standing, []).append(name)
        for standing, names in alike.items():
            cause, fix = _EXCUSES[standing.excuse]
            last_round, wait = self.health.round + standing.rounds, duration(standing.rounds * self.folder.interval)
            window = duration(self.terms.task.window * self.folder.interval)
            subject = f"each of {first_few(names)}" if len(names) > 1 else names[0]
            until = f"by round {last_round:,}, in about {wait}"
            yield Finding(f"{subject} is not counted, since {cause}", fix.format(until=until, window=window))

    def _refusals(self) -> Iterator[Finding]:
        senders: dict[Finding, list[str]] = {}
        for refusal in self.health.refusals.values():
            fault = _FAULTS.get(refusal.reason)
            explained = _NOTED_AS.get(refusal.reason) in self.health.problems
            if fault and refusal.sender and not explained and self._is_recent(refusal.last):
                senders.setdefault(fault, []).append(refusal.sender)
        for fault, names in senders.items():
            yield Finding(fault.cause.format(sender=first_few(sorted(set(names))), name=self.card.name), fault.fix)

    def _silent(self, cards: Sequence[Card]) -> list[str]:
        """A service that has just started cannot have heard anyone yet."""
        heard, started = self.health.heard, self.health.started
        return [card.name for card in cards if not self._is_recent(max(heard.get(card.name, 0), started))]

    def _silence(self) -> Iterator[Finding]:
        if self.upstream and self._silent([self.upstream]):
            yield Finding(
                f"no round has come from {self.upstream.name}: it or the station is down, one of them has not "
                f"enrolled {self.card.name}, or {self.card.name} is pinned to the wrong one",
                f"ask its owner whether `cora status` there lists {self.card.name}, and shows the fingerprint "
                f"{self.upstream.fingerprint} as its own; if not, `cora enroll --replace` the right card here",
            )
            return  # without rounds, nobody below has anything to answer
        if self.card.role == "node":
            yield from self._unexplained()
        elif silent := self._silent(list(self.members.values())):
            yield Finding(
                f"nothing has come lately from {first_few(silent)}",
                "ask each owner to run `cora status` on that folder; most often its service or its device is off, "
                "or its card is not enrolled at both its aggregator and the station",
            )
        elif uncounted := self._silent(list(self.nodes.values())):
            yield Finding(
                f"no result has counted {first_few(uncounted)} lately",
                "`cora status` at their aggregator says why, and until when; a silent node keeps its cohort out",
            )

    def _unexplained(self) -> Iterator[Finding]:
        """For a node that is called, and that no result holds."""
        health = self.health
        excuses = {standing.excuse for standing in health.uncounted.values()}
        lacks_readings = any(
            subject.split()[0] in _NO_REPORT and subject != "device clock" for subject in health.problems
        )
        if lacks_readings or excuses & _EXCUSES.keys() or self._is_recent(max(health.counted, health.started)):
            return
        if Excuse.SILENT in excuses:
            cause = "its reports do not reach its aggregator in time, or are refused there"
        else:
            cause = "its rounds are withheld, or lost on their way to the station"
        fix = "check this machine's clock and network; `cora status` at its aggregator and the station says more"
        yield Finding(f"no result has counted this node lately, since {cause}", fix)


def _refused(refusal: Refusal) -> str:
    sender = f" from {refusal.sender}" if refusal.sender else ""
    detail = f" ({refusal.detail})" if refusal.detail else ""
    return f"{refusal.count:,} × {refusal.reason}{sender}, last {_ago(refusal.last)}{detail}"


def _broker_report(folder: Folder, terms: str) -> Report:
    readers = mosquitto.readers(folder)
    logins = [name for name in mosquitto.logins(folder) if name not in readers]
    config_file, findings = folder.path / mosquitto.CONFIG, list(mosquitto.hindrances(folder))
    if mosquitto.running_process(folder) is None:
        findings.append(Finding("no Mosquitto was found running on this folder", f"start `mosquitto -c {config_file}`"))
    if STATION not in logins:
        findings.append(Finding("the station has no login", f"`cora enroll {folder.path} CARD...` with every card"))
    sections = {"Logins": [", ".join(logins) or "None."], "Readers of results": [", ".join(readers) or "None."]}
    return Report(f"The broker of {terms}", sections, findings)


def _fleet_report(folder: Folder, terms: str) -> Report:
    """Of all parties in a trial's folder. A fault at a node explains what those above it see, so nodes come first."""
    folders = sorted(
        (Folder(path.parent) for path in folder.path.glob(f"*/{folder.task_file.name}")),
        key=lambda each: (len(each.path.name), each.path.name),
    )
    found: dict[str, dict[str, list[Finding]]] = {role: {} for role in ("broker", "node", "aggregator", STATION)}
    for each in folders:
        try:
            role = "broker" if mosquitto.is_broker(each) else each.card().role
            found[role][each.path.name] = report(each).findings
        except (CoraError, OSError) as error:
            found["node"][each.path.name] = [Finding(str(error), "mend that folder, or run this as its owner")]
    by_name = {name: findings for of_role in found.values() for name, findings in of_role.items()}
    alike: dict[str, dict[str, str]] = {}  # by cause, each party's fix
    for name, findings in by_name.items():
        for cause, fix in findings:
            if not cause.startswith(f"{name} is not counted"):  # its aggregator names them all
                alike.setdefault(cause, {})[name] = fix
    merged = [
        Finding(f"{first_few(list(fixes))}: {cause}", next(iter(fixes.values()))) for cause, fixes in alike.items()
    ]
    well = [name for name, findings in by_name.items() if not findings]
    return Report(f"All parties of {terms}", {"Without a problem": [", ".join(well) or "None."]}, merged)


def report(folder: Folder) -> Report:
    terms = folder.terms
    in_force = f"task {terms.id}.\nRevision {terms.revision} of its terms has the fingerprint {terms.fingerprint}."
    if mosquitto.is_broker(folder):
        return _broker_report(folder, in_force)
    if not folder.card_file.exists() and (folder.path / STATION).is_dir():
        return _fleet_report(folder, in_force)
    party = _Checkup(folder)
    card = party.card
    title = f"{card.name}, with the fingerprint {card.fingerprint}, is {card.role} in {in_force}"
    return Report(title, party.sections(), party.findings())
