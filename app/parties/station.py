"""The party of the base station."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from cora import protocols
from cora.aggregation.plan import Plan, Question
from cora.aggregation.protocol import Protocol
from cora.aggregation.receipts import NEVER, Receipt
from cora.aggregation.roster import Member, Roster
from cora.aggregation.settings import Settings
from cora.aggregation.task import Channel, Task, with_max_norm
from cora.aggregation.wire import Reason, Refused, read_announcement, sender_id
from cora.basestation.results import Result
from cora.basestation.station import Station
from cora.common.errors import CoraError
from cora.common.options import check_type, offered, refuse_unknown
from cora.parties.calls import OVERDUE_LABEL, Call, Overdue
from cora.parties.cards import STATION, Card, Keyring
from cora.parties.party import Party, PartyState, clock, read_card, read_cards
from cora.parties.terms import Offer, Terms

_ROOM = 1000  # nodes, unless more are enrolled at first


def _in_groups(cards: Iterable[Card], groups: Mapping[str, str]) -> tuple[Card, ...]:
    return tuple(replace(card, group=groups.get(card.name, "")) for card in cards)


class StationParty(Party):
    ROLE = STATION

    _receipts: dict[bytes, Receipt] | None  # for the open round, once they are signed
    concluded_time: float = 0.0  # of the round that `conclude` last gave results for
    lost_until: float | None = None  # once it has found itself restored from a backup: the last lost round's time

    def __init__(self, protocol: str | Protocol | None = None) -> None:
        """By default the protocol is the one that `cora init` chooses for the same terms."""
        super().__init__(STATION, protocol)

    def offer(
        self,
        channels: Channel | Sequence[Channel],
        aggregator: bytes,
        nodes: Iterable[bytes],
        *,
        groups: Mapping[str, str] | None = None,
        settings: Settings | None = None,
        max_norm: float | Mapping[str, float] | None = None,
        **terms: Any,
    ) -> bytes:
        """Fix the terms, for the others to `join`. `groups` has nodes' groups by name; `terms` are options of Task."""
        self._require_no_terms()
        refuse_unknown(terms, offered(Task))
        check_type("channels", channels, Channel | Sequence[Channel])
        check_type("groups", groups, Mapping | None)
        check_type("settings", settings, Settings | None)
        channels = with_max_norm((channels,) if isinstance(channels, Channel) else tuple(channels), max_norm)
        cards, root = _in_groups(read_cards(nodes, "node"), groups or {}), read_card(aggregator, "aggregator")
        task = Task(
            channels=channels,
            station=self.keyring.signer.public,
            protocol=protocols.find(self._protocol or protocols.default_for(channels, terms.get("epsilon"))).name,
            groups=tuple(dict.fromkeys((groups or {}).values())),
            **{"max_nodes": max(len(cards), _ROOM), **terms},
        )
        state = replace(self._state, terms=Terms(task=task, station=self._state.card.keys[0]), settings=settings)
        self.keyring = Keyring([each.with_paillier(task.key_bits) for each in state.secrets])
        self._take(replace(state, secrets=tuple(self.keyring.secrets), members=(root,), nodes=cards))
        return self.terms

    @property
    def terms(self) -> bytes:
        """Those in force, for a node that joins later."""
        return bytes(self.in_force)

    def revise(self, **changes: Any) -> bytes:
        """An offer of the terms with these fields of Task changed, for every party to `accept`: this one last."""
        revision = max(terms.revision for terms in (self.in_force, *self._state.accepted)) + 1
        terms = self.in_force.revised(revision, **changes)
        self._planner(terms.task)
        self._state = replace(self._state, accepted=(terms,))
        return bytes(Offer.sign(terms, self.keyring.signer))

    def accept(self, offer: bytes) -> None:
        """Put new terms in force, between rounds. Members that have not accepted them stay silent."""
        terms = Offer.from_bytes(offer).later_than(self.in_force)
        if self.open_round:
            raise CoraError("a round is open; change the terms after `conclude`")
        nodes = tuple(card.among(terms.task.groups) for card in self._state.nodes)
        self._take(replace(self.state, terms=terms, nodes=nodes))

    def enroll(self, nodes: Iterable[bytes], groups: Mapping[str, str] | None = None) -> None:
        """Replace the nodes' cards, from the next round on. Nodes keep their groups, unless `groups` names others."""
        self._require_terms()
        groups = {card.name: card.group for card in self._state.nodes} | dict(groups or {})
        self._take(replace(self.state, nodes=_in_groups(read_cards(nodes, "node"), groups)))

    @property
    def role(self) -> Station:
        self._require_terms()
        return self._role

    @property
    def open_round(self) -> Question | None:
        return None if self.role.progress.concluded else self._role.question

    def announce(self, now: float | None = None) -> bytes:
        """A call to the root that opens the next round or, while one is open, repeats it."""
        now, interval = clock(now), self.plan.task.interval
        self.begin(now // interval * interval if interval else now)
        return self.call(0.0, now)

    def begin(self, time: float) -> None:
        """The first step of `announce`, for a round of this time."""
        if not self.open_round:
            self._role.key, self._receipts = self.keyring.decryptors[-1], None
            self._role.announce(time)

    def call(self, seconds_left: float, now: float) -> bytes:
        """The second step of `announce`."""
        role, progress = self.role, self.role.progress
        assert role.question
        if self._receipts is None:
            nodes, digest = role.roster.members if self.plan.names_nodes else (), role.question.digest
            self._receipts = {
                node: Receipt.issue(role.signer, digest, node, progress.ledger.get(node, NEVER)) for node in nodes
            }
        call = Call(role.question.announcement, seconds_left, now, role.roster_bytes, self._receipts)
        return replace(call, stored=progress.stored.round, closed=progress.closed).seal(self._to_root)

    def conclude(self, release: bytes) -> list[Result]:
        """A result for each channel, first for the whole fleet and then for each group. May raise Refused.

        It takes the root's `release`, or its `overdue`.
        """
        role = self.role
        check_type("a release", release, bytes)
        if release.startswith(OVERDUE_LABEL):
            return self._conclude_overdue(Overdue.open(release, role.root))
        if role.question:
            self._choose_key(role.question)
        results = role.conclude(release)
        self.concluded_time = role.progress.time
        return results

    def _conclude_overdue(self, overdue: Overdue) -> list[Result]:
        role = self._role
        number, announced = read_announcement(overdue.announcement, self.plan.task.station)
        if number >= role.round and overdue.announcement != role.progress.announcement:
            self.lost_until = announced.time
        try:
            question = self.plan.read(overdue.announcement)
            self._choose_key(question)
            roster = self.plan.read_roster(overdue.roster, question)
            results = role.conclude_late(overdue.release or b"", question, roster)
        finally:
            role.close(number)  # also if it cannot be read: its nodes then report their use again
        self._receipts, self.concluded_time = None, question.time
        return results

    def _choose_key(self, question: Question) -> None:
        """A rotation leaves an earlier round under the key before."""
        keys = [key for key in self.keyring.decryptors if key.public in question.announcement]
        if not keys:
            self._role.close(question.round)
            raise Refused(Reason.LATE, "the station's key for this round has been deleted")
        self._role.key = keys[0]

    def give_up(self, *, for_good: bool = True) -> list[Result]:
        """End the open round as withheld, when no sums came. Meters then report its use again, as arrears.

        Unless that is `for_good`, the root opens no other round before its `overdue` has been concluded here.
        """
        return self.role.give_up(for_good=for_good)

    def counted(self) -> list[str]:
        """The nodes in the last total that was taken."""
        ledger, last = self.role.progress.ledger, self.role.progress.stored.round
        return [card.name for card in self._state.nodes if ledger.get(sender_id(card.name), NEVER).round == last > 0]

    def recalibrate(self) -> None:
        """Accept the field as it now is, and learn it again. Call it between rounds."""
        self.role.recalibrate()

    def resume(self) -> None:
        """Go on after a failed audit, until which `announce` raises."""
        self.role.resume()

    @property
    def epsilon_spent(self) -> float:
        return self.role.progress.epsilon_spent

    def _make_role(self, state: PartyState, plan: Plan) -> None:
        (root,), keyring = state.members, self.keyring
        roster = Roster({card.name: Member(card.signing, card.group) for card in state.nodes if card.signing})
        roster.check(plan.task)
        key, link = keyring.decryptors[-1], keyring.link_from(root)
        self._role = Station(plan, keyring.signer, key, link, roster, state.settings, state.station)
        self._to_root = keyring.link_to(root)
        self._receipts = None

    def _progress(self) -> dict[str, Any]:
        return {"station": self._role.state}
