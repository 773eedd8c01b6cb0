"""How a leaf aggregator chooses who is counted, so that no two totals differ by fewer than `min_half` nodes.

It puts its nodes into cohorts, and counts a cohort only whole. A node is free to join another cohort once it has not
been counted for a whole window. docs/cohorts.md has the rules and their reasons.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import StrEnum
from typing import NamedTuple

import msgspec

from cora.aggregation.task import Task

_LONG_OUTAGE = 1 / 10  # of a window
_BRIEF_WAIT = 1 / 20
_MOST_FAULTS = 6  # so that no node is barred for good
_PROBATION = 10  # windows after a bar, in which a fault adds to the earlier ones


class Excuse(StrEnum):
    """Why a node is not counted."""

    SILENT = "silent"
    MATE_MISSING = "mate_missing"
    RESTING = "resting"
    NOT_FREE = "not_free"
    TOO_FEW = "too_few"
    GATHERING = "gathering"
    BARRED = "barred"


class Standing(msgspec.Struct, frozen=True, array_like=True):
    excuse: Excuse
    rounds: int = 0  # until that is over at the latest; 0 if it depends on others


class Entry(NamedTuple):
    """What the choice needs of a valid report."""

    channels: int  # a bit for each
    last_counted: int  # the round, by the node's own word or its receipt's


class Moment(msgspec.Struct, frozen=True, array_like=True):
    """By the leaf's own count and clock, which no other party can hurry."""

    rounds: int = 0
    seconds: float = 0.0


class Record(msgspec.Struct, array_like=True):
    """Of one node."""

    round: int = 0  # the last in which it may have been counted, here or elsewhere
    counted: Moment | None = None  # when that was
    heard: int = 0  # a bit for each round in which it reported, and the lowest for the latest
    barred_until: int = 0
    faults: int = 0  # for which it was barred lately


class Cohort(msgspec.Struct, array_like=True):
    members: list[bytes]
    apart: Moment | None = None  # the last time that one of them was counted in other company
    missed: int = 0  # a bit for each round in which a member was missing
    rests_for: list[bytes] = []  # the nodes that are too few to form a cohort without these


class Cohorts(msgspec.Struct):
    """All that a leaf remembers. It goes by ids and names, so it outlasts new keys and new terms."""

    now: Moment = Moment()
    clock: float | None = None  # at the last round
    records: dict[bytes, Record] = {}
    cohorts: list[Cohort] = []
    waited: dict[str, int] = {}  # by group: the rounds for which free nodes have waited for more
    standings: dict[bytes, Standing] = {}  # of the nodes that the last round did not count

    def copy(self) -> Cohorts:
        return msgspec.json.decode(msgspec.json.encode(self), type=Cohorts)


class Choice:
    """One round's. It changes `state`."""

    def __init__(
        self,
        state: Cohorts,
        task: Task,
        groups: Mapping[bytes, str],
        shuffled: Callable[[list[bytes]], list[bytes]],
    ) -> None:
        """`groups` has every node that may count here."""
        self._state, self._task, self._groups, self._shuffled = state, task, groups, shuffled
        self._long_outage = max(1, round(_LONG_OUTAGE * task.window))
        self._brief_wait = max(1, round(_BRIEF_WAIT * task.window))
        self._entries: Mapping[bytes, Entry] = {}

    def adopt(self, last_counted: Mapping[bytes, int]) -> None:
        """When cohorts begin in a running task. The nodes of its last total are alike, so they need not wait."""
        last, by_group = max(last_counted.values(), default=0), defaultdict(list)
        for node, group in self._groups.items():
            if last and last_counted.get(node) == last:
                self._state.records[node] = Record(last, self._state.now)
                by_group[group].append(node)
        for nodes in by_group.values():
            self._state.cohorts += map(Cohort, _even_parts(self._shuffled(nodes), self._task.min_half))

    def choose(self, entries: Mapping[bytes, Entry], round_number: int, clock: float) -> dict[bytes, int]:
        """The nodes that count, each with its channels."""
        state, self._entries = self._state, entries
        passed = 0.0 if state.clock is None else max(0.0, clock - state.clock)
        state.now, state.clock, state.standings = Moment(state.now.rounds + 1, state.now.seconds + passed), clock, {}
        counted_elsewhere = self._hear()
        state.cohorts = [cohort for cohort in state.cohorts if self._lasts(cohort, counted_elsewhere)]
        nodes, cohorts = defaultdict(list), defaultdict(list)
        for node, group in self._groups.items():
            nodes[group].append(node)
        for cohort in state.cohorts:
            cohorts[self._groups.get(cohort.members[0], "")].append(cohort)
        cohort_of = {node: cohort for cohort in state.cohorts for node in cohort.members}
        for group in sorted({*nodes, *cohorts}):
            for cohort in self._form(group, [node for node in nodes[group] if node not in cohort_of]):
                state.cohorts.append(cohort)
                cohort_of |= dict.fromkeys(cohort.members, cohort)
            stranded = [node for node in nodes[group] if self._is_stranded(node, cohort_of.get(node))]
            self._rest(cohorts[group], stranded)
        counted = self._count(round_number)
        for node in self._groups.keys() - counted.keys() - state.standings.keys():
            state.standings[node] = self._standing(node, cohort_of.get(node))
        return counted

    def _hear(self) -> set[bytes]:
        """Returns the nodes that were counted without this leaf's knowing. Their window begins now."""
        state, kept = self._state, (1 << 2 * self._task.window) - 1
        for node in self._groups.keys() - state.records.keys():
            state.records[node] = Record()
        for record in state.records.values():
            record.heard = record.heard << 1 & kept
        elsewhere = set()
        for node, entry in self._entries.items():
            record = state.records[node]
            if not record.heard and not record.counted:
                state.waited.pop(self._groups[node], None)  # more newcomers may follow
            record.heard |= 1
            if entry.last_counted > record.round:
                is_known, record.round, record.counted = record.round > 0, entry.last_counted, state.now
                if is_known:
                    self._bar(node)  # or it could dissolve one cohort after another, by saying so
                elsewhere.add(node)
        return elsewhere

    def _age(self, moment: Moment | None) -> int:
        """In rounds. Under an interval they must have taken their time, too."""
        if moment is None:
            return self._task.window
        now, interval = self._state.now, self._task.interval
        rounds = now.rounds - moment.rounds
        return min(rounds, int((now.seconds - moment.seconds) / interval)) if interval else rounds

    def _wait(self, node: bytes) -> int:
        """Rounds until the node is free."""
        return max(0, self._task.window - self._age(self._state.records[node].counted))

    def _is_barred(self, node: bytes) -> bool:
        return self._state.now.rounds < self._state.records[node].barred_until

    def _bar(self, node: bytes) -> None:
        """Its mates form anew without it. One long outage costs nothing more; each further fault doubles the wait."""
        record, now, window = self._state.records[node], self._state.now.rounds, self._task.window
        faults = record.faults if now < record.barred_until + _PROBATION * window else 0
        wait = self._wait(node) and self._wait(node) + self._long_outage
        record.faults, record.barred_until = min(faults + 1, _MOST_FAULTS), now + wait + (2**faults - 1) * window

    def _lasts(self, cohort: Cohort, counted_elsewhere: set[bytes]) -> bool:
        task = self._task
        fits_terms = len(cohort.members) >= task.min_half and self._age(cohort.apart) >= task.window
        if not fits_terms or not counted_elsewhere.isdisjoint(cohort.members):
            return False
        if self._wait(cohort.members[0]) and cohort.missed.bit_count() <= task.window:
            return True
        reports = {node: (self._state.records[node].heard & cohort.missed).bit_count() for node in cohort.members}
        worst = min(reports, key=reports.__getitem__)
        if max(reports.values()) - reports[worst] > task.window / 2:
            self._bar(worst)
        return False

    def _common_channels(self, members: Sequence[bytes]) -> int:
        """None unless all have reported, in one group."""
        common, group = -1, self._groups.get(members[0])
        for node in members:
            entry = self._entries.get(node)
            if entry is None or self._groups[node] != group:
                return 0
            common &= entry.channels
        return common

    def _form(self, group: str, loose: list[bytes]) -> list[Cohort]:
        state, fewest = self._state, self._task.min_half
        free = [node for node in loose if not self._wait(node) and not self._is_barred(node)]
        ready = self._shuffled([node for node in free if node in self._entries])
        if len(ready) < fewest:
            return []
        waited = state.waited.pop(group, 0)
        if len(ready) < len(free) and waited < self._brief_wait:
            # Enough wait to make a cohort with or without the late ones, who would otherwise cost a window.
            held = len(ready) if len(ready) < 2 * fewest else fewest
            state.waited[group] = waited + 1
            state.standings |= dict.fromkeys(ready[:held], Standing(Excuse.GATHERING, self._brief_wait - waited))
            ready = ready[held:]
        dealt = [members for run in self._runs(ready) for members in _even_parts(run, fewest)]
        return [Cohort(members, self._last_count(members)) for members in dealt if self._common_channels(members)]

    def _runs(self, nodes: list[bytes]) -> list[list[bytes]]:
        """Nodes with the same channels stay among themselves, where they are enough."""

        def channels(node: bytes) -> int:
            return self._entries[node].channels

        runs: list[list[bytes]] = [[]]
        for _, alike in itertools.groupby(sorted(nodes, key=channels), channels):
            if len(runs[-1]) >= self._task.min_half:
                runs.append([])
            runs[-1] += alike
        if len(runs) > 1 and len(runs[-1]) < self._task.min_half:
            too_few = runs.pop()
            runs[-1] += too_few
        return runs

    def _last_count(self, nodes: Iterable[bytes]) -> Moment | None:
        moments = filter(None, (self._state.records[node].counted for node in nodes))
        return max(moments, key=lambda moment: moment.rounds, default=None)

    def _is_steady(self, node: bytes) -> bool:
        recent = self._state.records[node].heard & (1 << self._long_outage) - 1
        return 2 * recent.bit_count() >= self._long_outage

    def _is_stranded(self, node: bytes, cohort: Cohort | None) -> bool:
        """Whether it reports, and will need new mates."""
        if cohort:
            long_outage = (1 << self._long_outage) - 1
            is_broken = cohort.missed & long_outage == long_outage and not self._common_channels(cohort.members)
            if cohort.rests_for or not is_broken:
                return False
        return self._is_steady(node) and not self._is_barred(node) and node not in self._state.standings

    def _rest(self, cohorts: list[Cohort], stranded: list[bytes]) -> None:
        """Too few to form a cohort of their own are given one that rests until all are free."""
        needed = 0 < len(stranded) < self._task.min_half
        resting = [cohort for cohort in cohorts if cohort.rests_for]
        for cohort in resting:
            if not stranded:
                for node in itertools.filterfalse(self._is_steady, cohort.rests_for):
                    self._bar(node)  # or one that comes and goes would keep a cohort resting for good
            cohort.rests_for = stranded if needed else []
        if needed and not resting:
            running = [each for each in cohorts if not each.missed & 1 and self._common_channels(each.members)]
            if running:
                min(running, key=lambda each: len(each.members)).rests_for = stranded

    def _count(self, round_number: int) -> dict[bytes, int]:
        state, kept, counted = self._state, (1 << 2 * self._task.window) - 1, {}
        for cohort in state.cohorts:
            channels = self._common_channels(cohort.members)
            cohort.missed = cohort.missed << 1 & kept | (not channels and not cohort.rests_for)
            for node in cohort.members if channels and not cohort.rests_for else ():
                counted[node], record = channels, state.records[node]
                record.round, record.counted = round_number, state.now
        return counted

    def _standing(self, node: bytes, cohort: Cohort | None) -> Standing:
        if node not in self._entries:
            return Standing(Excuse.SILENT)
        if cohort:
            return Standing(Excuse.RESTING if cohort.rests_for else Excuse.MATE_MISSING, self._wait(node))
        if self._is_barred(node):
            return Standing(Excuse.BARRED, self._state.records[node].barred_until - self._state.now.rounds)
        return Standing(Excuse.NOT_FREE, self._wait(node)) if self._wait(node) else Standing(Excuse.TOO_FEW)


def _even_parts(nodes: list[bytes], fewest: int) -> list[list[bytes]]:
    """As many as possible, each of `fewest` to `2 * fewest - 1`."""
    count = len(nodes) // fewest
    return [nodes[start::count] for start in range(count)]
