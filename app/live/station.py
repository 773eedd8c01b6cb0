"""`cora station`."""

import functools
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from typing import Any

import msgspec
import pandas as pd
from paho.mqtt.subscribeoptions import SubscribeOptions
from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from cora.aggregation.protocol import Status
from cora.aggregation.settings import Settings
from cora.aggregation.wire import Refused
from cora.basestation.station import Result, Station, StationState
from cora.common.errors import CoraError
from cora.crypto import pheutil
from cora.crypto.engines import Decryptor
from cora.crypto.links import Signer
from cora.live.connection import Message
from cora.live.folder import STATION, Folder
from cora.live.keyfiles import Passphrase
from cora.live.service import Service, log
from cora.live.store import Store
from cora.output.tables import to_csv, to_frame, to_json

_PATIENCE_INTERVALS, _MIN_PATIENCE = 10, 60.0


class _Stored(msgspec.Struct, frozen=True):
    station: StationState
    announced_at: float


def _table(times: Sequence[float], results: Sequence[Result]) -> pd.DataFrame:
    return to_frame(pd.to_datetime([round(1000 * each) for each in times], unit="ms", utc=True), results)


def stored_results(folder: Folder) -> pd.DataFrame:
    """In the columns of `cora run`. It needs no key, and the station may be running."""
    card = folder.card()
    if card.role != STATION:
        raise CoraError(f"{folder.path} is not the station's folder, and only the station has results")
    with closing(Store(folder.state_file, f"{card.task}/{STATION}")) as store:
        rows = store.results()
    results = [
        Result(number, channel, estimate, mean, Status(status), alarm, count, extras and msgspec.json.decode(extras))
        for number, _, channel, estimate, mean, status, alarm, count, extras in rows
    ]
    if not results:
        raise CoraError(f"{folder.path} has no results yet")
    return _table([row[1] for row in rows], results)


@functools.lru_cache(4)
def _decryptor(paillier: str) -> Decryptor:
    return Decryptor.of(pheutil.load_private_key(paillier))


class _Metrics(Collector):
    def __init__(self, service: "StationService") -> None:
        self._service = service

    def collect(self) -> Iterator[Metric]:
        results = self._service.latest
        for name in ("estimate", "mean", "alarm", "count", "round"):
            gauge = GaugeMetricFamily(f"cora_{name}", f"The last round's {name}.", labels=["channel"])
            for result in results:
                if (value := getattr(result, name)) is not None:
                    gauge.add_metric([result.channel], value)
            yield gauge
        status = GaugeMetricFamily("cora_status", "1 for the last round's status.", labels=["channel", "status"])
        for result in results:
            for each in Status:
                status.add_metric([result.channel, each], result.status == each)
        refused = CounterMetricFamily("cora_refused", "Messages refused since the start.", labels=["reason"])
        for reason, count in dict(self._service.refused).items():
            refused.add_metric([reason], count)
        yield from (status, refused)


class StationService(Service):
    role = "station"

    def __init__(
        self,
        folder: Folder,
        passphrase: Passphrase,
        settings: Settings,
        *,
        publish: bool = False,
        metrics: tuple[str, int] | None = None,
    ) -> None:
        super().__init__(folder, passphrase)
        self._settings, self._publish, self._metrics = settings, publish, metrics
        self.latest: list[Result] = []
        stored = self.store.load(_Stored)
        self._announced_at = stored.announced_at if stored else 0.0
        self._began = self._posted = time.monotonic()
        self._next = self._began + min(self.interval, self._announced_at + self.interval - time.time())

    def configure(self) -> None:
        roots, stored, own = list(self.folder.members().values()), self.store.load(_Stored), self.keyring.secrets
        if len(roots) != 1:
            raise CoraError(f"{self.folder.path} needs one root aggregator; `cora enroll` its card")
        self._keys = [_decryptor(each.paillier or "") for each in own]
        link, state = self.keyring.link_from(roots[0]), stored.station if stored else None
        self.station = Station(self.plan, Signer(own[-1].signing), self._keys[-1], link, self._settings, state=state)
        self._open = state.announcement if state and not state.concluded else None

    def start(self, stack: ExitStack) -> None:
        if self._metrics:
            (registry := CollectorRegistry()).register(_Metrics(self))
            server, _ = start_http_server(self._metrics[1], self._metrics[0], registry)
            stack.callback(server.shutdown)

    def topics(self) -> list[tuple[str, SubscribeOptions]]:
        return [self.inbox_topic()]

    def connected(self) -> None:
        self._began = time.monotonic()
        self._post()

    def _post(self) -> None:
        self._posted = time.monotonic()
        self.post(self._open or b"")

    def receive(self, messages: list[Message]) -> None:
        for message in messages:
            # A rotation leaves the open round under the key before.
            keys = [key for key in self._keys if self._open and key.public in self._open]
            if self._open and not keys:
                log.warning("the key of round %d has been deleted", self.station.round)
                self._finish(self.station.give_up())
            self.station.key = keys[0] if keys else self._keys[-1]
            try:
                self._finish(self.station.conclude(message.payload))
            except Refused as refused:
                self.refused[refused.reason] += 1
                if self.station.catch_up(message.payload):
                    log.warning("the root is ahead of this state; going on after its round")
                    self._open = None

    def tick(self) -> float:
        now = time.monotonic()
        # Waiting loses nothing that the root has stored, but a round's time label must stay near the truth.
        if self._open and now > self._began + max(_MIN_PATIENCE, _PATIENCE_INTERVALS * self.interval):
            log.warning("no half-sums came for round %d", self.station.round)
            self._finish(self.station.give_up())
        if self._open and now >= self._posted + self.interval:
            self._post()
        if not self._open and now >= self._next:
            self.station.key = self._keys[-1]
            self._open, self._announced_at, self._began = self.station.announce(), time.time(), now
            self.store.save(_Stored(self.station.state, self._announced_at))
            self._next = max(self._next + self.interval, now + (self.interval + self.plan.task.min_interval) / 2)
            self._post()
        return (self._posted + self.interval if self._open else self._next) - now

    def _finish(self, results: list[Result]) -> None:
        def row(result: Result) -> tuple[Any, ...]:
            number, *columns, extras = msgspec.structs.astuple(result)
            return number, self._announced_at, *columns, msgspec.json.encode(extras).decode() if extras else None

        self.store.save(_Stored(self.station.state, self._announced_at), [row(result) for result in results])
        table, first = _table([self._announced_at] * len(results), results), not self.latest
        self._open, self.latest = None, results
        sys.stdout.write(to_csv(table.iloc[:, :7], header=first))
        sys.stdout.flush()
        for line in to_json(table) if self._publish else ():
            self.connection.publish(f"{self.folder.topic}/results", line, retain=True)
