"""Protocol `guarded`: the exact sum, and a vote that checks it. docs/protocols.md explains the method.

Beside its reading, a node reports the bin in which it finds the field, judging by how its own reading has changed.
A node that keeps disagreeing with the others abstains. check.py compares the mean with the votes.
"""

import bisect
import math
from collections.abc import Sequence
from typing import Any

import msgspec

from cora.aggregation.protocol import Estimator, Flags, Half, Protocol, Slot, Statistic, Status, Values, Verdict
from cora.aggregation.settings import FULL_CALIBRATION
from cora.aggregation.task import Channel
from cora.basestation.det import Split
from cora.common.errors import CoraError
from cora.protocols.bins import Bin, Bins
from cora.protocols.check import SETTLING_ROUNDS, SMOOTHING, Check, Round
from cora.protocols.published import Calibration

BINS = 31  # even near the centre, and further out each √2 times as wide as the last
BIN_WIDTH = 2 / 3  # of the middle bin, in scatters

# In the announced unit, which is about a scatter.
JUMP = 16.0  # when the whole field moves this far, no node is to blame
FAULT_DEPARTURE = 48.0  # a node learns nothing from such a reading
LEAST_USUAL = 0.5  # no node counts on a smaller usual departure

# In a node's own usual departure. Its drift is a two-sided CUSUM (Crosier's) of its departures.
FREE_DEPARTURE = 1.8  # what lies beyond this adds up to the node's drift, and what lies within takes it down
DRIFT_LIMIT = 28.0  # beyond it, the node abstains
MAX_DRIFT = 200.0  # so a node that is sound again votes after about 100 rounds

ABSTAIN_BELOW, ABSTAIN_ABOVE = BINS, BINS + 1  # the flags after the bins
_GROWTH = math.log(2) / 2
# In widths from the centre. The outermost bins also hold everything beyond them.
EDGES = [math.sinh((edge - BINS / 2) * _GROWTH) / (2 * math.sinh(_GROWTH / 2)) for edge in range(BINS + 1)]
_INNER_EDGES = EDGES[1:-1]


class Ballot(msgspec.Struct, frozen=True):
    """What the station announces. It follows from the votes, so it holds no reading's level and no mean."""

    centre: float  # how far the field has moved since calibration began
    width: float  # of the middle bin
    unit: float  # of departures
    calibration: int  # counts up with each recalibration
    learning: bool
    forgive: bool  # nodes forget their drift


class Memory(msgspec.Struct, frozen=True, gc=False):
    origin: int  # the node's first reading, in steps
    calibration: int
    offset: float  # its usual distance from the centre
    lessons: int  # rounds in which it still learns, even if the station no longer does
    usual: float = 1.0  # its mean absolute departure, in units
    weight: int = 1  # the rounds behind the offset and the usual departure
    drift: float = 0.0
    filtered: bool = False


class GuardedStatistic(Statistic):
    """The vote depends on the reading only through its change since the first, in whole multiples of `finest`.

    So no announcement, however sly, draws out a node's level, or a change more finely than that.
    """

    parameters_type = Ballot
    memory_type = Memory

    def __init__(self, channel: Channel) -> None:
        super().__init__(channel)
        self.finest = channel.narrowest_bin
        self.widest = 4 * max(channel.high - channel.low, self.finest)
        self._finest_steps = self.finest * self.scale.steps_per_unit

    def slots(self) -> Sequence[Slot | Flags]:
        return [Slot(self.scale.lowest, self.scale.highest), Flags(BINS + 2)]

    def check(self, parameters: Ballot) -> Ballot:
        if not self.finest <= parameters.width <= self.widest:
            raise CoraError(f"a bin width of {parameters.width:g} is outside {self.finest:g} to {self.widest:g}")
        if not (self.finest / 4 <= parameters.unit <= self.widest and abs(parameters.centre) <= self.widest):
            raise CoraError("the centre or the unit is out of range")
        return parameters

    def filtered(self, memory: Memory) -> bool:
        return memory.filtered

    def encode(self, reading: int, parameters: Ballot, memory: Memory | None) -> tuple[Values, Memory]:
        origin = memory.origin if memory else reading
        position = round((reading - origin) / self._finest_steps) * self.finest - parameters.centre
        if memory is None or memory.calibration != parameters.calibration:
            lessons = SETTLING_ROUNDS if parameters.learning else FULL_CALIBRATION
            return (reading, None), Memory(origin, parameters.calibration, position, lessons)

        offset, lessons, usual, weight = memory.offset, memory.lessons, memory.usual, memory.weight
        departure = position - offset
        drift = 0.0 if parameters.forgive else memory.drift
        abstains = abs(drift) > DRIFT_LIMIT
        if abstains:
            vote = ABSTAIN_ABOVE if drift > 0 else ABSTAIN_BELOW
        else:
            vote = bisect.bisect(_INNER_EDGES, departure / parameters.width)

        units = departure / parameters.unit
        surprise = units / max(usual, LEAST_USUAL)
        drift += surprise
        excess = abs(drift) - FREE_DEPARTURE
        drift = math.copysign(min(excess, MAX_DRIFT), drift) if excess > 0 else 0.0
        if parameters.learning or lessons:
            lessons = max(lessons - 1, 0)
            if abs(units) < FAULT_DEPARTURE:
                weight += 1
                offset += departure / weight
                usual += (abs(units) - usual) / weight
            elif (weight := weight - 3) <= 0:  # it has lasted, so it was the earlier readings that were faulty
                offset, usual, weight, drift = position, 1.0, 1, 0.0
        filtered = abstains and abs(surprise) > FREE_DEPARTURE
        return (reading, vote), Memory(origin, memory.calibration, offset, lessons, usual, weight, drift, filtered)


class GuardedState(msgspec.Struct):
    check: Check
    calibration: int = 0
    movement: float = 0.0  # of the centre, in the last few rounds
    forgive: bool = False
    det: Calibration = msgspec.field(default_factory=Calibration)


class GuardedEstimator(Estimator):
    state: GuardedState
    statistic: GuardedStatistic

    def start(self) -> GuardedState:
        channel = self.statistic.channel
        return GuardedState(Check(self.statistic.finest, channel.high - channel.low))

    def recalibrate(self) -> None:
        self.state = GuardedState(self.start().check, self.state.calibration + 1)

    def announce(self) -> Ballot:
        state, check, widest = self.state, self.state.check, self.statistic.widest
        width = BIN_WIDTH * max(check.scatter, check.usual_scatter, state.movement / 2)
        unit = max(check.scatter, check.usual_scatter / 2, check.finest / 2) * check.novelty
        return Ballot(
            centre=min(max(check.centre, -widest), widest),
            width=min(max(width, check.finest), widest),
            unit=min(max(unit, state.movement), widest),
            calibration=state.calibration,
            learning=check.baseline is None,
            forgive=state.forgive,
        )

    def conclude(self, first: Half, second: Half) -> Verdict:
        whole, state, ballot = Half.both(first, second), self.state, self.announced
        steps, (*counts, below, above) = whole.sums
        mean, total = self.scale.value(steps, whole.size), self.scale.value(steps)
        # Liars could be most of the few who vote. So then the others count as votes for no change, and are forgiven.
        too_few = sum(counts) <= below + above
        if too_few:
            counts[BINS // 2] += whole.size - sum(counts)
        is_lost_group = too_few and ballot != self.announce()  # a group has no way to forgive
        votes = Bins(
            Bin(ballot.centre + EDGES[index] * ballot.width, ballot.centre + EDGES[index + 1] * ballot.width, count)
            for index, count in enumerate(counts)
            if count
        )
        movement = abs(votes.median - ballot.centre)
        # Rounding averages out, unless most nodes round alike.
        blur = (votes.median_width - ballot.width) / 2 + state.check.finest * votes.median_share
        if movement > EDGES[-2] * ballot.width:  # beyond the bins, only the mean can tell how far the field went
            blur, movement = self.statistic.widest, 4 * movement
        state.movement += SMOOTHING * (movement - state.movement)
        state.forgive = too_few or max(movement, votes.scatter()) > JUMP * ballot.unit

        seen = Round(mean, whole.size, whole.noise / whole.size, votes, above - below, blur)
        det_alarm = self._det_alarms(first, second)
        estimate, status, alarm = state.check.judge(seen, self.settings, typical=not state.forgive, det_alarm=det_alarm)
        if is_lost_group and status is Status.FILTERED:
            return Verdict(mean, mean, Status.OK, alarm, total=total)
        channel = self.statistic.channel
        return Verdict(min(max(estimate, channel.low), channel.high), mean, status, alarm, total=total)

    def _det_alarms(self, first: Half, second: Half) -> bool:
        """Only alarms depend on the halves, because an aggregator can shift them against each other."""
        if not first.known:
            return False
        means = self.scale.value(first.sums[0], first.size), self.scale.value(second.sums[0], second.size)
        if self.state.det.det is None:
            split = Split(*means, first.size, second.size).centred()
            self.state.det.learn(split, self.settings, self.statistic.channel.resolution)
            return False
        return bool(self.would_alarm(*means, first.size, second.size))

    def would_alarm(self, first: Any, second: Any, first_size: int, second_size: int) -> Any:
        det, slack = self.state.det.det, max(self.state.check.unrest, 1.0)
        return det is not None and det.alarms(Split(first / slack, second / slack, first_size, second_size).centred())


PROTOCOL = Protocol(
    "guarded",
    GuardedStatistic,
    GuardedEstimator,
    discloses=(
        "how many readings have changed by roughly how much, and how many nodes keep disagreeing with the rest, "
        "without names. The aggregators and the nodes learn roughly how far the mean has moved"
    ),
    plain_mean=True,
)
