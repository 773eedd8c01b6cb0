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
from cora.aggregation.task import Channel
from cora.basestation.det import Split
from cora.common.errors import CoraError
from cora.protocols.bins import Bin, Bins, finest_width
from cora.protocols.check import SETTLING_ROUNDS, Check, Judgement, Round
from cora.protocols.published import Calibration

BINS = 31  # even near the centre, and further out each √2 times as wide as the last
BIN_WIDTH = 0.7  # of the middle bin, in scatters
JUMP = 8.0  # units; when the whole field moves this far, no node is to blame

# A node measures its departures in its own usual departure, scaled by the announced unit.
FREE_DEPARTURE = 1.5  # what lies beyond this adds up to the node's drift, and what lies within takes it down
DRIFT_LIMIT = 30.0  # beyond it, the node abstains
MAX_DRIFT = 200.0  # so a node that is sound again votes after about 100 rounds
FAULT_DEPARTURE = 24.0  # units; a node learns nothing from such a reading

ABSTAIN = BINS  # the flag after the bins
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
    usual: float = 1.0  # its mean absolute departure, in units
    weight: int = 1  # the rounds behind these two
    rounds: int = 1  # in which it has learned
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
        self.finest = finest_width(channel)
        self.widest = 4 * max(channel.high - channel.low, self.finest)
        self._finest_steps = self.finest * self.scale.steps_per_unit

    def slots(self) -> Sequence[Slot | Flags]:
        return [Slot(self.scale.lowest, self.scale.highest), Flags(BINS + 1)]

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
            return (reading, None), Memory(origin, parameters.calibration, offset=position)

        offset, usual, weight, rounds = memory.offset, memory.usual, memory.weight, memory.rounds
        departure = position - offset
        drift = 0.0 if parameters.forgive else memory.drift
        abstains = abs(drift) > DRIFT_LIMIT
        vote = ABSTAIN if abstains else bisect.bisect(_INNER_EDGES, departure / parameters.width)

        units = departure / parameters.unit
        surprise = units / max(usual, 0.5)
        drift += surprise
        drift = math.copysign(min(max(abs(drift) - FREE_DEPARTURE, 0.0), MAX_DRIFT), drift)
        if parameters.learning or rounds < SETTLING_ROUNDS:
            rounds += 1
            if abs(units) < FAULT_DEPARTURE:
                weight += 1
                offset += departure / weight
                usual += (abs(units) - usual) / weight
            elif (weight := weight - 3) <= 0:  # it has lasted, so it was the earlier readings that were faulty
                offset, usual, weight, drift = position, 1.0, 1, 0.0
        filtered = abstains and abs(surprise) > FREE_DEPARTURE
        return (reading, vote), Memory(origin, memory.calibration, offset, usual, weight, rounds, drift, filtered)


class GuardedState(msgspec.Struct):
    check: Check
    calibration: int = 0
    centre: float = 0.0
    movement: float = 0.0  # of the centre, in the last few rounds
    forgive: bool = False
    det: Calibration = msgspec.field(default_factory=Calibration)


class GuardedEstimator(Estimator):
    state: GuardedState
    statistic: GuardedStatistic

    def start(self) -> GuardedState:
        return GuardedState(Check(self.statistic.finest))

    def recalibrate(self) -> None:
        self.state = GuardedState(Check(self.statistic.finest), self.state.calibration + 1)

    def announce(self) -> Ballot:
        state, check, widest = self.state, self.state.check, self.statistic.widest
        width = BIN_WIDTH * max(check.scatter, check.usual_scatter, state.movement / 2)
        unit = max(check.usual_scatter * check.slack * 2, state.movement / 2)
        return Ballot(
            centre=min(max(state.centre, -widest), widest),
            width=min(max(width, check.finest), widest),
            unit=min(unit, widest),
            calibration=state.calibration,
            learning=check.baseline is None,
            forgive=state.forgive,
        )

    def conclude(self, first: Half, second: Half) -> Verdict:
        whole, channel = Half.both(first, second), self.statistic.channel
        steps, counts = whole.sums
        mean, total = self.scale.value(steps, whole.size), self.scale.value(steps)
        if sum(counts[:BINS]) > counts[ABSTAIN]:
            estimate, status, alarm = self._judge(mean, whole, self._det_alarms(first, second))
            return Verdict(min(max(estimate, channel.low), channel.high), mean, status, alarm, total=total)

        # Too few voted to outvote anyone. Forgiveness brings a fleet back; a group cannot ask for it.
        is_group = self.announced != self.announce()
        self.state.forgive = counts[ABSTAIN] > 0
        if self.state.check.baseline is None:
            self.state.check.rounds += 1
            return Verdict(mean, mean, Status.CALIBRATING, total=total)
        if is_group:
            return Verdict(mean, mean, Status.OK, alarm=True, total=total)
        return Verdict(None, mean, Status.EXTRAPOLATED, alarm=True, total=total)

    def _judge(self, mean: float, whole: Half, det_alarm: bool) -> Judgement:
        state, ballot = self.state, self.announced
        votes = Bins(
            Bin(ballot.centre + EDGES[index] * ballot.width, ballot.centre + EDGES[index + 1] * ballot.width, count)
            for index, count in enumerate(whole.sums[1][:BINS])
            if count
        )
        movement = abs(votes.median - ballot.centre)
        out_of_reach = movement > EDGES[-2] * ballot.width
        jumped = out_of_reach or max(movement, votes.scatter()) > JUMP * ballot.unit
        blur = math.hypot(votes.median_bin.high - votes.median_bin.low - ballot.width, 0.4 * state.check.finest)
        if out_of_reach:
            blur, movement = self.statistic.widest, 4 * movement
        seen = Round(mean, whole.size, whole.noise / whole.size, votes, blur)
        state.centre = votes.clipped_mean(1.5 * state.check.reach(votes))
        state.movement, state.forgive = (state.movement + movement) / 2, jumped
        return state.check.judge(seen, self.settings, typical=not jumped, det_alarm=det_alarm)

    def _det_alarms(self, first: Half, second: Half) -> bool:
        """Only alarms depend on the halves, because an aggregator can shift them against each other."""
        means = self.scale.value(first.sums[0], first.size), self.scale.value(second.sums[0], second.size)
        if self.state.det.det is None:
            split = Split(*means, first.size, second.size).centred()
            self.state.det.learn(split, self.settings, self.statistic.channel.resolution)
            return False
        return bool(self.would_alarm(*means, first.size, second.size))

    def would_alarm(self, first: Any, second: Any, first_size: int, second_size: int) -> Any:
        det, slack = self.state.det.det, max(self.state.check.slack, 1.0)
        return det is not None and det.alarms(Split(first / slack, second / slack, first_size, second_size).centred())


PROTOCOL = Protocol(
    "guarded",
    GuardedStatistic,
    GuardedEstimator,
    discloses="a count, a sum, and how many readings have changed by how much, without names",
)
