"""Where the station's results go as they come. None of these can hold up a round."""

import sys
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from datetime import tzinfo

from cora.basestation.results import Row
from cora.common.errors import CoraError
from cora.live.connection import Connection, Events, OwnBroker, address, is_loopback
from cora.live.files.folder import Folder
from cora.live.files.health import Health
from cora.live.files.store import Store
from cora.live.service import Outlet
from cora.live.station.page import Page
from cora.live.station.publishing import Publisher
from cora.live.station.results import to_table
from cora.live.station.web import Metrics, Site
from cora.output.tables import to_csv


@dataclass(frozen=True)
class Wanted:
    """Besides standard output."""

    publish: bool = False
    own_broker: OwnBroker | None = None  # for publishing; otherwise the task's broker
    site: tuple[str, int] | None = None  # the host and port of the page and the metrics
    zone: tzinfo | None = None  # of the page's days

    def check(self, folder: Folder) -> None:
        broker = folder.broker()
        if self.publish and not self.own_broker and not (broker.folder or is_loopback(address(broker).host)):
            raise CoraError(
                f"whoever runs {broker.url} would read the results, and an aggregator's owner must not; "
                "name a broker of your own with --publish-to"
            )


class Feeds:
    def __init__(self, wanted: Wanted, folder: Folder, store: Store, health: Health, refused: Counter[str]) -> None:
        self._wanted, self._folder, self._health = wanted, folder, health
        self._latest: Sequence[Row] = list(store.last_results(1, folder.plan.task.channel_names))
        self._first = True
        self._page = Page(folder, health, wanted.zone)
        self._publisher = Publisher(folder, store)
        self._metrics = Metrics(refused, store.last_released() if wanted.site else {})
        self._metrics.show(self._latest)

    def start(self, stack: ExitStack, events: Events) -> None:
        self._output = stack.enter_context(closing(Outlet(sys.__stdout__)))
        if self._wanted.site:
            Site(self._page, self._metrics).serve(*self._wanted.site, stack)
        if own := self._wanted.own_broker:
            connection = Connection(
                own.broker,
                events,
                login=own.login,
                on_connect=lambda: self._publisher.connected(connection, self._latest),
                health=self._health,
                subject="results broker",
                options="--publish",
            )
            stack.enter_context(closing(connection))

    def connected(self, connection: Connection) -> None:
        """To the task's broker."""
        if self._wanted.publish and not self._wanted.own_broker:
            self._publisher.connected(connection, self._latest)

    def show(self, rows: Sequence[Row]) -> None:
        """Of one or more whole rounds, once they are stored."""
        if self._latest and rows[0].time <= self._latest[0].time:
            self.rewritten()
        if not self._latest or rows[-1].time >= self._latest[0].time:  # a late round is no news
            self._latest = [row for row in rows if row.time == rows[-1].time]
        self._metrics.show(self._latest)
        self._print(rows)
        self._publisher.publish(rows, self._latest)
        self._first = False

    def rewritten(self) -> None:
        """Earlier rows have changed."""
        self._page.forget()

    def _print(self, rows: Sequence[Row]) -> None:
        table = to_table([row._replace(extras=None) for row in rows])  # the columns must not change on the way
        if self._folder.plan.in_arrears and "arrears" not in table:
            table.insert(table.columns.get_loc("uncertainty") + 1, "arrears", None)
        self._output.write(to_csv(table, header=self._first, fractions=bool(self._folder.interval % 1)))
        if failure := self._output.failure:
            self._health.problem("output", f"cannot write to standard output: {failure}", "results are still stored")
        else:
            self._health.solved("output")
