"""The base station: announces rounds, decrypts two half-sums for each, and answers."""

from typing import Any, cast

import msgspec

from cora.aggregation.halves import open_halves, short_channels
from cora.aggregation.plan import Plan, Question
from cora.aggregation.protocol import Half, Status, Verdict
from cora.aggregation.settings import Settings
from cora.aggregation.wire import CONTEXT_BYTES, Kind, Reason, Refused, read_round
from cora.basestation.extrapolation import HISTORY, Accepted, extrapolate
from cora.common.errors import CoraError
from cora.crypto.engines import Decryptor
from cora.crypto.errors import OutOfRange
from cora.crypto.links import Link, Signer

_WITHHELD = Verdict(None, None, Status.WITHHELD)
_IMPOSSIBLE = Verdict(None, None, Status.EXTRAPOLATED, alarm=True)


class Result(msgspec.Struct, frozen=True):
    round: int
    channel: str
    estimate: float | None  # None only until some round has been accepted
    mean: float | None
    status: Status
    alarm: bool
    count: int
    extras: dict[str, float] | None = None


class StationState(msgspec.Struct, frozen=True):
    """Store this before sending an announcement, and together with each round's results."""

    announcement: bytes | None
    concluded: bool
    accepted: list[Accepted]
    estimators: list[Any]


class Station:
    """`root` is the link from the root aggregator. Assign to `key` between rounds to rotate it."""

    def __init__(
        self,
        plan: Plan,
        signer: Signer,
        key: Decryptor,
        root: Link,
        settings: Settings | None = None,
        state: StationState | None = None,
    ) -> None:
        self.plan, self.signer, self.key, self.root = plan, signer, key, root
        self.settings = settings or Settings()
        self.estimators = [plan.protocol.estimator(statistic, self.settings) for statistic in plan.statistics]
        self.seen: list[tuple[Half, Half] | None] = []  # all that the last round disclosed, per channel
        self._question: Question | None = None
        self._concluded, self._skipped = True, 0
        self._accepted: list[Accepted] = [[] for _ in self.estimators]
        if state:
            self._question = plan.read(state.announcement) if state.announcement else None
            self._concluded, self._accepted = state.concluded, [list(each) for each in state.accepted]
            for each, stored in zip(self.estimators, state.estimators, strict=True):
                each.state = msgspec.convert(stored, Any if each.state is None else type(each.state))

    @property
    def state(self) -> StationState:
        return StationState(
            self._question.announcement if self._question else None,
            self._concluded,
            [list(each) for each in self._accepted],
            [msgspec.to_builtins(each.state) for each in self.estimators],
        )

    @property
    def round(self) -> int:
        return self._question.round if self._question else 0

    def announce(self) -> bytes:
        """Open the next round. While one is open, this gives its announcement again."""
        if self._question is None or self._concluded:
            number, parameters = max(self.round, self._skipped) + 1, [each.announce() for each in self.estimators]
            self._question = self.plan.announce(self.signer, number, self.key.public, parameters)
            self._concluded = False
        return self._question.announcement

    def conclude(self, release: bytes) -> list[Result]:
        """One result per channel from the root's half-sums. Anything else raises Refused and leaves the round open."""
        plan, question = self.plan, self._question
        if question is None or not release.startswith(question.sums_prefix):
            raise plan.mismatch(release, question, (Kind.SUMS,))
        halves = open_halves(release, plan, question, self.root, plan.task.max_nodes)
        if self._concluded:
            raise Refused(Reason.LATE)
        short = short_channels(halves, plan.task.min_half)
        counts = [first + second for first, second in zip(halves[0].counts, halves[1].counts, strict=True)]
        self.seen = [None] * len(counts)
        if len(short) == len(counts):
            return self._finish([_WITHHELD] * len(counts), counts)
        if not halves[0].ciphertexts:
            raise Refused(Reason.MALFORMED, "no sums")
        columns = zip(halves[0].ciphertexts, halves[1].ciphertexts, strict=True)
        decrypted = [self.key.decrypt(first, second, plan.layout.used_bits) for first, second in columns]
        try:
            sums = [
                plan.layout.unpack(plaintexts, [None if c in short else count for c, count in enumerate(half.counts)])
                for half, plaintexts in zip(halves, zip(*decrypted, strict=True), strict=True)
            ]
        except OutOfRange:
            return self._finish([_WITHHELD if c in short else _IMPOSSIBLE for c in range(len(counts))], counts)
        verdicts = [_WITHHELD] * len(counts)
        for channel, (first, second) in enumerate(zip(*sums, strict=True)):
            if first is not None and second is not None:
                pair = Half(halves[0].counts[channel], first), Half(halves[1].counts[channel], second)
                self.seen[channel] = pair
                estimator = self.estimators[channel]
                estimator.announced = question.channels[channel][2]
                verdicts[channel] = estimator.conclude(*pair)
                if not isinstance(verdicts[channel], Verdict):
                    raise CoraError(f"{type(estimator).__name__}.conclude must return a Verdict")
        return self._finish(verdicts, counts)

    def catch_up(self, release: bytes) -> bool:
        """For a station restored from a backup: if the root has released a round unknown here, go on after it."""
        try:
            number = read_round(release, self.plan.id, (Kind.SUMS,))
            self.root.open(release[CONTEXT_BYTES:], release[:CONTEXT_BYTES])
        except CoraError:
            return False
        if number < self.round or (self._question and release.startswith(self._question.sums_prefix)):
            return False
        self._concluded, self._skipped = True, max(self._skipped, number)
        return True

    def give_up(self) -> list[Result]:
        """Close the open round as withheld, when no half-sums came."""
        if self._concluded:
            raise CoraError("no round is open")
        return self._finish([_WITHHELD] * len(self.estimators), [0] * len(self.estimators))

    def _finish(self, verdicts: list[Verdict], counts: list[int]) -> list[Result]:
        self._concluded = True
        results, number = [], self.round
        for channel, accepted, verdict, count in zip(
            self.plan.task.channels, self._accepted, verdicts, counts, strict=True
        ):
            estimate, mean, status, alarm, extras, _ = cast(Any, verdict)
            if estimate is None:
                estimate = extrapolate(accepted, number, self.settings.extrapolation)
                if estimate is not None:
                    estimate = min(max(estimate, channel.low), channel.high)
            else:
                accepted.append((number, estimate))
                del accepted[:-HISTORY]
            results.append(Result(number, channel.name, estimate, mean, status, bool(alarm), count, extras))
        return results
