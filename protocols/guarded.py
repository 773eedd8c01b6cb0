"""Protocol `guarded`: the exact sum, and a vote that checks it. docs/protocols.md explains the method.

A node reports its reading, its base, and a vote for the bin that holds the reading less the base. It abstains while it
keeps disagreeing with the others. Nothing depends on the halves, since a root can shift those by a stored report.
"""

import bisect
import math
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from cora.aggregation.protocol import Estimator, Flags, Half, Protocol, Slot, Statistic, Status, Values, Verdict
from cora.aggregation.settings import FULL_CALIBRATION
from cora.aggregation.task import Channel
from cora.common.errors import CoraError
from cora.protocols.bins import Bin, Bins
from cora.protocols.check import FAULT, FEW_ROUNDS, GROSS, LIMIT, Check, Round, clip

BINS = 31  # even near the centre, and further out each √2 times as wide as the last
BIN_WIDTH = 2 / 3  # of the middle bin, in units
DRIFT_LIMIT = 3.7  # a node abstains beyond this many times LIMIT plus its usual drift
LEVEL_STEPS = 3.0  # times the usual size, a step of the bases is more than nodes that came or went explain
LEVEL_SHARE = 1 / 8  # of the range: the most that a level is taken to differ, if calibration saw too few steps

ABSTAIN = BINS  # the flag after the bins
# In widths from the centre. The outermost bins also hold everything beyond them.
EDGES = [math.sinh((edge - BINS / 2) * math.log(2) / 2) / (2**0.25 - 2**-0.25) for edge in range(BINS + 1)]


class Ballot(msgspec.Struct, frozen=True):
    """What the station announces. It holds no reading's level and no mean."""

    centre: float  # how far the field has moved since calibration began
    unit: float
    round: int  # counts those that had an answer
    calibration: int  # counts up with each recalibration
    lessons: int  # rounds in which a new node learns
    learning: bool
    forgive: bool  # the last centre was no good, so nodes forget their drift


class Memory(msgspec.Struct, frozen=True, gc=False):
    origin: int  # the node's first reading, in steps
    calibration: int
    first_round: int
    offset: float  # the base less the origin
    change: float  # of the last reading since the origin
    centre: float  # as announced for that reading
    round: int
    drift: float = 0.0  # the running mean of its departures, in units
    usual: float = 0.0  # the mean size of that, while it learned
    weight: int = 0  # the rounds behind the offset and the usual drift
    abstains: bool = False

    def after(self, ballot: Ballot) -> Memory:
        """With the lesson of its last reading, now that the station has found where the field was."""
        if ballot.forgive:
            return replace(self, drift=0.0, abstains=False)
        departure = self.change - self.offset - (ballot.centre if ballot.round == self.round + 1 else self.centre)
        drift = self.drift + (clip(departure / ballot.unit, FAULT) - self.drift) / FEW_ROUNDS
        offset, usual, weight = self.offset, self.usual, self.weight
        if ballot.learning or ballot.round - self.first_round < ballot.lessons:
            is_fault = abs(departure) > GROSS * FAULT * ballot.unit
            weight += -3 if is_fault else 1
            if weight <= 1:  # it is new, or the fault has lasted so long that the earlier readings were the faulty ones
                offset, drift, usual, weight = offset + departure, 0.0, 0.0, 1
            elif not (is_fault or self.abstains):
                offset += departure / weight
                usual += (abs(drift) - usual) / weight
        abstains = not ballot.learning and abs(drift) > DRIFT_LIMIT * (LIMIT + usual)
        return replace(self, offset=offset, drift=drift, usual=usual, weight=weight, abstains=abstains)


class GuardedStatistic(Statistic):
    """The vote and the offset depend on readings only through their changes, in whole multiples of `finest`.

    So no announcement, however sly, draws out a node's level, or a change more finely than that.
    """

    parameters_type = Ballot
    memory_type = Memory

    def __init__(self, channel: Channel) -> None:
        super().__init__(channel)
        self.finest = channel.narrowest_bin
        self.widest = 2 * max(channel.high - channel.low, self.finest)

    def slots(self) -> Sequence[Slot | Flags]:
        lowest, highest, room = self.scale.lowest, self.scale.highest, self._steps(self.widest)
        return [Slot(lowest, highest), Flags(BINS + 1), Slot(lowest - room, highest + room)]

    def check(self, parameters: Ballot) -> Ballot:
        if not (self.finest / 2 <= parameters.unit <= self.widest and abs(parameters.centre) <= self.widest):
            raise CoraError("the centre or the unit is out of range")
        return parameters

    def filtered(self, memory: Memory) -> bool:
        return memory.abstains

    def width(self, ballot: Ballot) -> float:
        return max(BIN_WIDTH * ballot.unit, self.finest)

    def encode(self, reading: int, parameters: Ballot, memory: Memory | None) -> tuple[Values, Memory]:
        centre, number = parameters.centre, parameters.round
        if memory is None or memory.calibration != parameters.calibration:
            memory = Memory(reading, parameters.calibration, number, -centre, 0.0, centre, number)
            return (reading, None, reading - self._steps(centre)), memory
        change = round(self.scale.value(reading - memory.origin) / self.finest) * self.finest
        memory = replace(memory.after(parameters), change=change, centre=centre, round=number)
        offset = clip(memory.offset, self.widest)  # clipping the base instead would show the origin
        vote = bisect.bisect(EDGES, (change - offset - centre) / self.width(parameters), 1, BINS) - 1
        return (reading, ABSTAIN if memory.abstains else vote, memory.origin + self._steps(offset)), memory

    def _steps(self, amount: float) -> int:
        return round(amount * self.scale.steps_per_unit)


class Bases(msgspec.Struct):
    """Liars can send any base. But the mean of honest bases moves only as nodes come and go."""

    usual: float = 0.0  # that mean, in a recent round of calibration with a usual size
    size: int = 1  # of that round
    recent_size: float = 0.0
    last: tuple[float, int] | None = None  # the mean and the size
    trusted: int = 0  # rounds in which it still learns
    steps: int = 0  # rounds of calibration with a new size
    step: float = 0.0  # the mean size of their steps, as a difference in one node's level
    turnover: float = 0.0  # a slow running mean
    most_turnover: float = 0.0

    def learn(self, base: float, size: int) -> None:
        last_base, last_size = self.last or (base, size)
        if size != last_size:
            self.steps += 1
            step = abs(base - last_base) / math.sqrt(_turnover(size, last_size))
            self.step += (step - self.step) / self.steps
        self.last, self.trusted = (base, size), self.trusted - 1
        self.recent_size += (size - self.recent_size) / FEW_ROUNDS
        if size >= round(self.recent_size):
            self.usual, self.size = base, size

    def believed(self, base: float, size: int, unit: float, span: float) -> float:
        """Nodes that were away for long may have been replaced, so room for them remains."""
        turnover = _turnover(size, self.size)
        self.turnover += (turnover - self.turnover) / FULL_CALIBRATION
        self.most_turnover = max(self.most_turnover, self.turnover)
        level = LEVEL_STEPS * max(self.step, unit)
        if self.steps < FEW_ROUNDS:
            level = max(level, min(abs(self.usual), LEVEL_SHARE * span))
        return base if abs(base - self.usual) <= level * math.sqrt(turnover + self.most_turnover) else self.usual


def _turnover(size: int, other_size: int) -> float:
    """The variance of the step in a mean when a fleet grows or shrinks, for levels with a variance of 1."""
    return abs(1 / size - 1 / other_size)


class GuardedState(msgspec.Struct):
    check: Check
    bases: Bases
    calibration: int = 0
    forgive: bool = False


class GuardedEstimator(Estimator):
    state: GuardedState
    statistic: GuardedStatistic

    def start(self) -> GuardedState:
        return GuardedState(Check(self.statistic.finest, unit=self.statistic.finest), Bases())

    def recalibrate(self) -> None:
        self.state = replace(self.start(), calibration=self.state.calibration + 1)

    def announce(self) -> Ballot:
        state, check, widest = self.state, self.state.check, self.statistic.widest
        centre, unit, lessons = clip(check.centre, widest), min(check.unit, widest), self.settings.calibration_rounds
        return Ballot(centre, unit, check.rounds, state.calibration, lessons, check.learning, state.forgive)

    def conclude(self, first: Half, second: Half) -> Verdict:
        whole, state, ballot, channel = Half.both(first, second), self.state, self.announced, self.statistic.channel
        steps, (*counts, abstained), base_steps = whole.sums
        mean, total = self.scale.value(steps, whole.size), self.scale.value(steps)
        check, bases, is_group = state.check, state.bases, ballot != self.announce()
        new = whole.size - sum(counts) - abstained
        if new == whole.size:  # nobody knows where the field was, so its changes count from here
            check.centre, bases.trusted, bases.last, state.forgive = 0.0, FEW_ROUNDS, None, False
            check.count_round(self.settings)
            return Verdict(mean, mean, Status.CALIBRATING, total=total)

        too_few = sum(counts) <= abstained
        if too_few:  # liars could be most of those who vote, so the others count as votes for no change
            counts[BINS // 2] += whole.size - sum(counts)
        width = self.statistic.width(ballot)
        edges = [ballot.centre + edge * width for edge in EDGES]
        votes = Bins(Bin(edges[index], edges[index + 1], count) for index, count in enumerate(counts) if count)
        is_beyond = not edges[1] <= votes.median <= edges[-2]  # then only the mean can tell how far the field went
        state.forgive = too_few or is_beyond
        # Rounding averages out, unless most nodes round alike.
        rounding = (votes.median_width - width + (width + check.finest) * votes.median_share**2) / 2
        slack = math.inf if is_beyond else rounding

        # A new node's base still holds this round's movement.
        base = self.scale.value(base_steps, whole.size) - (votes.median - ballot.centre) * new / whole.size
        if check.learning or bases.trusted > 0:
            bases.learn(base, whole.size)
        else:
            base = bases.believed(base, whole.size, check.unit, channel.high - channel.low)
        typical = not state.forgive and votes.scatter() <= FAULT * ballot.unit
        seen = Round(mean, votes, slack, base, bases.usual, abstained > 0, typical)
        estimate, status, alarm = check.judge(seen, self.settings)
        if too_few and is_group:  # it has left the fleet's centre, and cannot have its nodes forgiven
            estimate, status = mean, Status.OK
        return Verdict(min(max(estimate, channel.low), channel.high), mean, status, alarm, total=total)


PROTOCOL = Protocol(
    "guarded",
    GuardedStatistic,
    GuardedEstimator,
    discloses=(
        "the sum of the nodes' usual levels, how many readings have changed by roughly how much, and how many nodes "
        "keep disagreeing with the rest, without names. The aggregators and the nodes learn roughly how far the mean "
        "has moved and how much the readings scatter"
    ),
    uses_halves=False,
    plain_mean=True,
)
