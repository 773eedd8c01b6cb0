"""The station's page: how things stand, the periods that its reader has chosen, and the last rounds."""

import math
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta, tzinfo
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

import pandas as pd

from cora.basestation.results import Row
from cora.common.errors import CoraError
from cora.common.options import names, refuse_unknown
from cora.live.files.folder import Folder
from cora.live.files.health import Finding, Health
from cora.live.files.store import Store
from cora.live.station.results import findings, new_periods, open_results, own_zone
from cora.output.periods import UNFINISHED, Calendar, Periods
from cora.output.tables import to_csv
lazy from cora.live import status
lazy from cora.output.charts import library
lazy from cora.output.report import to_page

_ROUNDS = 300
_ROWS = 30_000  # a task with many rows in a round gets fewer rounds
_REFRESH_SECONDS = 1.0, 15.0  # at least, at most
_PATIENT_INTERVALS, _PATIENT_SECONDS = 2, 30  # after both, the last round is old
_RESTING = 4  # times as long as an answer took to make, so that no reader can take the station's time
_KEPT = 8  # answers, and choices of period


class Answer(NamedTuple):
    body: bytes
    headers: dict[str, str]
    status: str = "200 OK"


@dataclass
class _Followed:
    """Periods that are kept up, so that each stored row is read only once."""

    periods: Periods
    next_time: float


def _usual_start(per: str | None, today: date) -> date:
    if per == "month":
        return date(today.year - 1, today.month, 1)
    return today - timedelta(1 if per == "hour" else 31)


class Page:
    PATHS = ("/", "/periods.csv", "/plotly.js.gz")

    def __init__(self, folder: Folder, health: Health, zone: tzinfo | None) -> None:
        self._folder, self._health, self._zone = folder, health, zone or own_zone()
        self._making = threading.Lock()
        self._answers: dict[tuple[str, str], tuple[float, Answer]] = {}  # each is fresh until that time
        self._followed: dict[tuple[Calendar, date], _Followed] = {}

    def forget(self) -> None:
        self._followed = {}

    def answer(self, path: str, query: str) -> Answer:
        if path == "/plotly.js.gz":
            return Answer(library(), {"Content-Type": "application/gzip", "Cache-Control": "max-age=3600"})
        with self._making:
            fresh_until, answer = self._answers.pop((path, query), (0.0, None))
            if answer is None or time.monotonic() >= fresh_until:
                began = time.thread_time()
                answer = self._make(path, dict(parse_qsl(query)))
                fresh_until = time.monotonic() + _RESTING * (time.thread_time() - began)
            self._answers = dict([*self._answers.items(), ((path, query), (fresh_until, answer))][-_KEPT:])
            return answer

    def _make(self, path: str, asked: dict[str, Any]) -> Answer:
        today = datetime.fromtimestamp(time.time(), self._zone).date()
        try:
            refuse_unknown(asked, names(Calendar))
            asked.setdefault("per", "day")
            calendar = Calendar(**asked)
        except CoraError as error:
            return Answer(f"{error}\n".encode(), {"Content-Type": "text/plain; charset=utf-8"}, "400 Bad Request")
        with open_results(self._folder, thorough=False) as store:
            if path == "/":
                page = self._page(store, calendar, today)
                return Answer(page, {"Content-Type": "text/html; charset=utf-8", "Cache-Control": "no-store"})
            table = self._periods(store, calendar, today)
        saved_as = f'attachment; filename="cora-per-{calendar.per}.csv"'
        return Answer(to_csv(table).encode(), {"Content-Type": "text/csv", "Content-Disposition": saved_as})

    def _periods(self, store: Store, calendar: Calendar, today: date) -> pd.DataFrame:
        kept, key = self._followed, (calendar, today)
        if (followed := kept.pop(key, None)) is None:
            first, last = store.span() or (time.time(), 0.0)
            periods = new_periods(self._folder, (first, max(last, time.time())), calendar, self._zone)
            followed = _Followed(periods, calendar.bounds(self._zone)[0])
        for row in store.results(followed.next_time, self._folder.plan.task.channel_names):
            followed.periods.add(row)
            followed.next_time = math.nextafter(row.time, math.inf)
        kept[key] = followed
        if len(kept) > _KEPT:
            del kept[next(iter(kept))]
        return followed.periods.table()

    def _overview(self, store: Store, today: date) -> dict[str, dict[str, dict[str, Any]]]:
        """By channel, by label and by group."""
        yesterday = today - timedelta(1)
        chosen = {
            "today": Calendar(per="day", since=today),
            "yesterday": Calendar(per="day", since=yesterday, until=yesterday),
            "this month": Calendar(per="month", since=today.replace(day=1)),
        }
        task = self._folder.plan.task
        numbers = [each.name for each in task.channels if not each.length and not each.categories]
        overview: dict[str, dict[str, dict[str, Any]]] = {name: {label: {} for label in chosen} for name in numbers}
        if not overview:
            return overview
        for label, calendar in chosen.items():
            for period in self._periods(store, calendar, today).to_dict("records"):
                if not calendar.until:  # it is plain that today is not over
                    period["cause"] = period["cause"].removesuffix(UNFINISHED).removesuffix("; ")
                if period["channel"] in overview:
                    overview[period["channel"]][label].setdefault(period.get("group", ""), period)
        return overview

    def _problems(self, latest: Sequence[Row]) -> list[Finding]:
        """The station's own notes come first, since a full disk would keep them from `cora status`."""
        found = [Finding(each.cause, each.fix) for each in list(self._health.problems.values())]
        found += status.report(self._folder).findings
        for row in (each for each in latest if each.alarm and not each.group):
            fix = "have the nodes' owners run `cora status`"
            fix += "" if row.debts else "; if the change is real and lasting, run `cora recalibrate`"
            found.append(Finding(f"the last round of {row.channel} has an alarm", fix))
        return list(dict.fromkeys(found))

    def _page(self, store: Store, calendar: Calendar, today: date) -> bytes:
        folder, channels = self._folder, self._folder.plan.task.channel_names
        latest = list(store.last_results(1, channels))
        last = latest[0].time if latest else self._health.started
        news = f"The last round was at {datetime.fromtimestamp(last, self._zone):%Y-%m-%d %H:%M:%S %Z}."
        rows = store.last_results(max(1, min(_ROUNDS, _ROWS // max(1, len(latest)))), channels)
        found = findings(folder, rows, self._zone, [news if latest else "There are no results yet."])
        is_open = not calendar.since and not calendar.until
        shown = replace(calendar, since=_usual_start(calendar.per, today)) if is_open else calendar
        overview, (least, most) = self._overview(store, today), _REFRESH_SECONDS
        return to_page(
            replace(found, per=calendar.per, periods=self._periods(store, shown, today) if overview else None),
            "station.html",
            "plotly.js.gz",
            overview=overview,
            problems=self._problems(latest),
            calendar=calendar,
            refresh=min(max(folder.interval, least), most),
            age=max(0.0, time.time() - last),
            patience=_PATIENT_INTERVALS * folder.interval + _PATIENT_SECONDS,
        )
