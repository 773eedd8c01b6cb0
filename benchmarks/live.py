"""`cora bench scale --live`: one round of a large fleet, a node's memory, and rounds under random kills."""

import random
import re
import shutil
import signal
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from cora import protocols
from cora.aggregation.protocol import Status
from cora.aggregation.settings import Settings
from cora.aggregation.task import Channel
from cora.aggregation.wire import CONTEXT_BYTES, VERSION
from cora.basestation.results import Row
from cora.benchmarks.crowd import Crowd
from cora.live.files.folder import Folder
from cora.live.setup.enrolment import revoke
from cora.live.setup.parties import BROKER
from cora.live.station.feeds import Wanted
from cora.live.station.results import stored_rows
from cora.live.station.service import Intervals, StationService
from cora.live.trial import Trial, trial
from cora.parties.cards import STATION

ROUND_SECONDS = 60
SOAK_SECONDS = 0.4  # the interval under kills

_INTAKE_INTERVAL = 3600  # so that the round's time is still recent once all its reports are proven
_ONE_FORGER_IN = 100
_MODULUS, _ABSENT_BELOW = 1009, 101  # a tenth of the readings are missing


class LiveRound(NamedTuple):
    seconds: float  # from the station's call to its stored, audited result
    forgers: int
    named: int  # of them, in the aggregator's log
    lost: int  # honest reports; with forgers, one cohort's worth waits for them
    sum_is_right: bool | None  # None for a protocol whose total may mean something else


class Intake(NamedTuple):
    nodes: int
    honest: LiveRound
    with_forgers: LiveRound
    node_megabytes: float | None


class Soak(NamedTuple):
    rounds: int
    kills: dict[str, int]
    released: int
    wrong_sums: int
    failed_audits: int
    missing_rounds: int  # intervals without exactly one row for each channel
    second_answers: int  # different reports or half-sums from one party for one round, as seen on the broker
    share_summed: float  # of the readings that were taken in the released rounds
    node_megabytes: float | None


class _TimedStation(StationService):
    """The service itself, for one round. Its clock stands at that round's time until it is running."""

    def start(self, stack: ExitStack) -> None:
        assert self.party.open_round
        self._round_time, self._began = self.party.open_round.time, time.monotonic()

    def now(self) -> float:
        return self._round_time + time.monotonic() - self._began

    def show(self, rows: Sequence[Row]) -> None:
        self.row, self.seconds = rows[0], self.now() - self._round_time
        self.stop()


def intake(nodes: int, key_bits: int = 3072, protocol: str = protocols.DEFAULT) -> Intake:
    """The same round twice, under a live task's defaults. One node is a process of its own, and reads 0."""
    size = nodes - 1
    terms = {"channels": (Channel("value", 0, nodes, 1),), "max_nodes": nodes, "key_bits": key_bits}
    own = protocol if ":" in protocol else None
    with trial(6, 1, _INTAKE_INTERVAL, own, protocol=protocols.find(protocol).name, **terms) as live:
        folders = [live.folder(STATION), live.folder("root")]
        for folder in folders:
            revoke(folder, [f"node-{number}" for number in range(2, 7)])
        crowd = Crowd(live, size, time.time())
        reports, forged = crowd.reports(), crowd.forged(range(1, size, _ONE_FORGER_IN))
        for folder in folders:
            shutil.copy(folder.state_file, _copy_of_state(folder))
        live.start("node-1", "--command", "echo 0")
        live.wait_for(lambda: "connected" in live.log("node-1"), "the node")
        rounds = []
        for replaced in ({}, forged):
            for folder in folders:
                shutil.copy(_copy_of_state(folder), folder.state_file)
            rounds.append(_round(live, crowd, reports, replaced))
        return Intake(nodes, rounds[0], rounds[1], _peak_megabytes(live.processes["node-1"].pid))


def _copy_of_state(folder: Folder) -> Path:
    return folder.path / "before.db"


def _round(live: Trial, crowd: Crowd, reports: list[bytes], forged: dict[int, bytes]) -> LiveRound:
    connections, calls = live.log("root").count("connected") if forged else 0, crowd.calls()
    live.start("root", "--deadline", ROUND_SECONDS)
    live.wait_for(lambda: live.log("root").count("connected") > connections, "the aggregator")

    def answer() -> None:
        live.wait_for(lambda: crowd.calls() > calls, "the aggregator's call")
        crowd.send([forged.get(number, report) for number, report in enumerate(reports)])

    station = _TimedStation(live.folder(STATION), str, Settings(), Wanted())
    sender = threading.Thread(target=answer, daemon=True)
    sender.start()
    station.run()
    sender.join()
    live.stop("root")
    honest = [0, *(number for number in range(len(reports)) if number not in forged)]
    named = {int(number) for number in re.findall(r"refused the report of n(\d+)", live.log("root"))}
    row = station.row
    counted = [int(name[1:]) for name in station.party.counted() if name != "node-1"]
    sum_is_right = row.total is not None and round(row.total) == sum(counted) and forged.keys().isdisjoint(counted)
    checked = sum_is_right if station.plan.protocol.plain_mean else None
    return LiveRound(station.seconds, len(forged), len(named & forged.keys()), len(honest) - row.count, checked)


def _reading(node: int, round_number: int) -> int:
    return (round_number * (7919 + round_number * node) + 104_729 * node) % _MODULUS


def _command(node: int) -> str:
    """Prints `_reading`, and a bit that shows in the sum which nodes were accepted."""
    reading = f"(CORA_ROUND * (7919 + CORA_ROUND * {node}) + 104729 * {node}) % {_MODULUS}"
    return f"x=$(({reading})); [ $x -ge {_ABSENT_BELOW} ] && echo {1 << node} $x"


def _peak_megabytes(process: int) -> float | None:
    status = Path(f"/proc/{process}/status")
    peak = re.search(r"VmHWM:\s*(\d+)", status.read_text()) if status.exists() else None
    return int(peak[1]) * 1024 / 1e6 if peak else None


def soak(rounds: int, kills: int, nodes: int = 12, on_round: Callable[[], object] = lambda: None) -> Soak:
    """Each sum is checked. Without cohorts, since a tenth of the readings are missing."""
    channels = Channel("who", 0, 1 << nodes, 1), Channel("value", 0, _MODULUS, 1)
    roles = {
        "broker": [BROKER],
        "station": [STATION],
        "root": ["root"],
        "aggregator": ["aggregator-1", "aggregator-2"],
        "node": [f"node-{number + 1}" for number in range(nodes)],
    }
    chance, killed = random.Random(0), Counter[str]()
    due = set(chance.sample(range(rounds), kills))
    with trial(nodes, 2, SOAK_SECONDS, channels=channels, protocol="sum", cohorts=False) as live:
        tap, station = live.tap(live.folder(STATION).topics.up("+", "+")), live.folder(STATION)

        def await_sums() -> None:
            since = time.time()
            live.wait_for(lambda: any(row.total is not None for row in stored_rows(station, since)), "sums", 120)

        for number, name in enumerate(roles["node"]):
            live.start(name, "--command", _command(number))
        for name in ("root", *roles["aggregator"], STATION):
            live.start(name)
        await_sums()
        began = time.monotonic()
        for number in range(rounds):
            time.sleep(max(0.0, began + (number + chance.random()) * SOAK_SECONDS - time.monotonic()))
            on_round()
            if number in due:
                role = list(roles)[killed.total() % len(roles)]
                live.stop(name := chance.choice(roles[role]), signal.SIGKILL)
                live.start(name)
                killed[role] += 1
        await_sums()
        peaks = [peak for name in roles["node"] if (peak := _peak_megabytes(live.processes[name].pid))]
        rows, heard = stored_rows(station), tap.heard()
    return _checked(rows, heard, nodes)._replace(kills=dict(killed), node_megabytes=max(peaks, default=None))


def _checked(rows: list[Row], heard: list[bytes], nodes: int) -> Soak:
    answers = defaultdict(set)
    for message in heard:
        if message[0] == VERSION and len(message) > CONTEXT_BYTES:
            answers[message[:CONTEXT_BYTES]].add(message)
    rows_in = Counter(Intervals(SOAK_SECONDS).at(row.time) for row in rows)
    intervals = range(min(rows_in), max(rows_in) + 1)
    wrong = released = summed = taken = 0
    for who, value in zip(rows[::2], rows[1::2], strict=True):
        if who.status == Status.WITHHELD:
            continue
        readings = {node: x for node in range(nodes) if (x := _reading(node, who.round)) >= _ABSENT_BELOW}
        accepted = {node for node in range(nodes) if round(who.total or 0) >> node & 1}
        right_nodes = len(accepted) == who.count and accepted <= readings.keys()
        wrong += not right_nodes or round(value.total or 0) != sum(readings[node] for node in accepted)
        released, summed, taken = released + 1, summed + who.count, taken + len(readings)
    return Soak(
        rounds=len(intervals),
        kills={},
        released=released,
        wrong_sums=wrong,
        failed_audits=sum(row.status == Status.WITHHELD and row.alarm for row in rows[::2]),
        missing_rounds=sum(rows_in[number] != 2 for number in intervals),
        second_answers=sum(len(each) - 1 for each in answers.values()),
        share_summed=summed / taken,
        node_megabytes=None,
    )
