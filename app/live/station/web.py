"""The station's page, and its metrics for Prometheus, on one port."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from wsgiref.types import StartResponse, WSGIEnvironment

from prometheus_client import CollectorRegistry, make_wsgi_app, start_wsgi_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from cora.aggregation.protocol import Status
from cora.basestation.results import Row
from cora.common.errors import CoraError
from cora.live.station.page import Page

_COLUMNS = {
    "estimate": "The last round's answer.",
    "mean": "The last round's plain mean.",
    "total": "The sum of the last round's readings.",
    "uncertainty": "The standard deviation of the noise in the last round's mean.",
    "alarm": "1 if the last round raised an alarm.",
    "count": "Readings in the last round.",
    "round": "The last round's number.",
}
_RENAMED = {"total": "aggregate", "count": "readings"}  # Prometheus reserves these endings for other kinds of metric
_PERCENTILES = {"minimum": 0, "q10": 10, "q25": 25, "median": 50, "q75": 75, "q90": 90, "maximum": 100}


class Metrics(Collector):
    """`released` has the time of the last row that was not withheld, by label and group."""

    def __init__(self, refused: Counter[str], released: dict[tuple[str, str], float]) -> None:
        self._refused, self._released = refused, released
        self._latest: Sequence[Row] = ()

    def show(self, latest: Sequence[Row]) -> None:
        self._released |= {(row.label, row.group): row.time for row in latest if row.status != Status.WITHHELD}
        self._latest = latest

    def collect(self) -> Iterator[Metric]:
        columns = {name: GaugeMetricFamily(f"cora_{_RENAMED.get(name, name)}", text) for name, text in _COLUMNS.items()}
        status = GaugeMetricFamily("cora_status", "1 for the last round's status.")
        percentile = GaugeMetricFamily("cora_percentile", "Of the last round's readings.")
        extra = GaugeMetricFamily("cora_extra", "The protocol's other columns in the last round.")
        last = GaugeMetricFamily("cora_last_result_timestamp_seconds", "The time of the last round not withheld.")
        for row in self._latest:
            for name, gauge in columns.items():
                _add(gauge, row, getattr(row, name))
            for each in Status:
                _add(status, row, row.status == each, status=each)
            for name, value in (row.extras or {}).items():
                if name in _PERCENTILES:
                    _add(percentile, row, value, percentile=str(_PERCENTILES[name]))
                elif isinstance(value, int | float):
                    _add(extra, row, value, name=name)
            _add(last, row, self._released.get((row.label, row.group)))
        refused = CounterMetricFamily("cora_refused", "Messages refused since the start.", labels=["reason"])
        for reason, count in dict(self._refused).items():
            refused.add_metric([reason], count)
        yield from (*columns.values(), status, percentile, extra, last, refused)


def _add(gauge: GaugeMetricFamily, row: Row, value: float | None, **labels: str) -> None:
    if value is not None:
        group = {"group": row.group} if row.group else {}
        gauge.add_sample(gauge.name, {"channel": row.label, **group, **labels}, value)


class Site:
    """The page and its files, and the metrics at any other path."""

    def __init__(self, page: Page, metrics: Metrics) -> None:
        self._page = page
        registry = CollectorRegistry()
        registry.register(metrics)
        self._metrics_app = make_wsgi_app(registry)

    def serve(self, host: str, port: int, stack: ExitStack) -> None:
        try:
            server, _ = start_wsgi_server(port, host, CollectorRegistry())
        except OSError as error:
            raise CoraError(f"cannot serve the page and the metrics on {host}, port {port}: {error}") from None
        server.set_app(self)
        stack.callback(server.server_close)
        stack.callback(server.shutdown)

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        if environ["PATH_INFO"] not in Page.PATHS:
            return list(self._metrics_app(environ, start_response))
        answer = self._page.answer(environ["PATH_INFO"], environ.get("QUERY_STRING", ""))
        start_response(answer.status, list(answer.headers.items()))
        return [answer.body]
