"""Step 3: which columns name the sensor and the quantity, and which hold readings.

Options come first, then the columns' names, then their cells.
"""

from collections import Counter
from collections.abc import Callable

import numpy as np
import pandas as pd

from cora.logs import words
from cora.logs.hints import FLEET, LogError, Wishes
from cora.logs.table import Column, Table, combine, mostly
from cora.logs.times import DAY, MINUTE, SECOND, Stamps, periods_per_day

_PROBE = 2000  # rows from each end of the time axis, on which guesses are checked
_CROWDED = 1.5  # rows for each time, from which some column must tell them apart
_SUMMED_ROWS, _MOST_PARTS = 500, 10  # that are tried for a sum


def _find_sums(values: np.ndarray) -> dict[int, range]:
    """Of these columns by rows, each that is the sum of those right after or before it, with these."""
    values, sums = np.nan_to_num(values, posinf=0, neginf=0), dict[int, range]()
    running, least = np.pad(values.cumsum(axis=0), [(1, 0), (0, 0)]), np.maximum(0.9 * (values != 0).sum(axis=1), 3)
    for width in sorted({*range(2, min(len(values), _MOST_PARTS)), len(values) - 1}):
        windows, columns = running[width:] - running[:-width], np.arange(len(values))
        for own, parts, shift in (columns[:-width], windows[1:], 1), (columns[width:], windows[:-1], -width):
            hits = (np.abs(values[own] - parts) < np.abs(parts) / 1000).sum(axis=1)
            sums = {at: range(at + shift, at + shift + width) for at in own[hits > least[own]]} | sums
    return sums


class Schema:
    """Gives each column its role. `file` has the name of each row's file, which may be a sensor's or a quantity's."""

    def __init__(self, table: Table, file: Column, stamps: Stamps, hints: Wishes) -> None:
        self.table, self.stamps, self._file, self._hints = table, stamps, file, hints
        self.time = [column for column in table.columns if column.part]
        self.sensor, self.quantity = table.find(hints.sensor, "sensor"), table.find(hints.quantity, "quantity")
        self.value = [column for column in table.find(hints.value, "value") if not column.part]
        self.left_out: dict[Column, str] = {}  # with the reason
        taken = {*table.find(hints.ignore), *self.time, *self.sensor, *self.quantity, *self.value}
        self._free = [column for column in table.columns if column not in taken]
        micros, share = stamps.micros, min(_PROBE / len(stamps.micros), 0.5)
        early, late = np.quantile(micros[:: len(micros) // _PROBE + 1], [share, 1 - share])
        rows = np.flatnonzero((micros <= early) | (micros >= late))
        self._rows = rows[np.argsort(micros[rows], kind="stable")]
        self._times = micros[self._rows]
        self._labels_by_name()
        self._labels_by_cells()
        self._readings()
        self._file_names()
        self._check_times()

    def _take(self, test: Callable[[Column], object]) -> list[Column]:
        taken = dict.fromkeys(filter(test, self._free))
        self._free = [column for column in self._free if column not in taken]
        return list(taken)

    def _leave_out(self, reason: str, test: Callable[[Column], object]) -> None:
        self.left_out |= dict.fromkeys(self._take(test), reason)

    def _probe(self, *more: Column) -> pd.DataFrame:
        """The earliest and latest rows in order, each with its time and a code for its file and labels."""
        labels = [self._file, *self.sensor, *self.quantity, *more]
        return pd.DataFrame({"group": combine(labels, self._rows), "time": self._times})

    def _crowded(self) -> np.ndarray:
        """The probe's rows whose group has many more rows than times."""
        probe = self._probe()
        return np.asarray((~probe.duplicated()).groupby(probe["group"]).transform("mean") <= 1 / _CROWDED)

    def _gain(self, column: Column) -> float:
        """How many times more of the crowded rows are told apart with this column."""
        rows = self._crowded()
        return len(self._probe(column)[rows].drop_duplicates()) / max(len(self._probe()[rows].drop_duplicates()), 1)

    def _is_fixed(self, numbers: np.ndarray) -> bool:
        """Whether each sensor has only one of them. The probe is enough to show that it has more."""
        for rows in self._rows, np.arange(len(numbers)):
            by_sensor = pd.Series(numbers[rows]).groupby(combine([self._file, *self.sensor], rows))
            if (by_sensor.min() < by_sensor.max()).any():
                return False
        return True

    def _has_fleet(self, columns: list[Column], labels: int) -> bool:
        """Whether there are enough sensors without a further label: in the rows, or else as these columns."""
        scalars = [each for each in columns if each.kind == "number" and not words.array_element(each.name)]
        in_columns = labels < FLEET and sum(not each.quantity for each in scalars) >= FLEET
        return in_columns or len(np.unique(combine(self.sensor, self._rows))) >= FLEET

    def _labels_by_name(self) -> None:
        self._leave_out("empty columns", lambda column: column.kind == "empty")
        self._leave_out("further times", lambda each: each.kind in ("date", "clock") and not each.sample[0].isdigit())
        self._leave_out("row numbers", self._numbers_rows)
        self.unit = self._take(lambda column: column.kind == "text" and column.means(words.UNIT))
        self.quantity = self.quantity or self._take(lambda each: each.kind == "text" and each.means(words.QUANTITY))
        self.sensor = self.sensor or self._take(self._names_sensors)
        self._leave_out("flags", lambda column: column.means(words.FLAG))

    def _numbers_rows(self, column: Column) -> bool:
        named_so = bool(column.whole) and (column.means(words.ROW_NUMBER) or column.name in ("", "#"))
        return named_so and (not column.means(words.SENSOR_ID) or FLEET < len(column.cells) == len(column.labels.names))

    def _names_sensors(self, column: Column) -> bool:
        named_so = column.means(words.SENSOR_ID, words.SENSOR)
        if not named_so or column.kind == "text":
            return named_so
        # In a wide table, a column of numbers named "room" is that room's readings.
        sure = column.means(words.SENSOR_ID) or len(self._free) < FLEET or bool(self._crowded().any())
        return mostly(str.isalnum, column.sample) and (sure or self._is_fixed(column.numbers))

    def _labels_by_cells(self) -> None:
        """Takes any further column that tells rows apart, whatever its name."""
        texts = [column for column in self._free if column.kind == "text" and not column.means(words.VALUE)]
        numeric = [column for column in self._free if column.kind != "text" or column.means(words.VALUE)]
        named = sorted(texts, key=lambda column: len(column.sample) < FLEET)  # sensors come before quantities
        named += [column for column in numeric if column.means(words.CODE, words.QUANTITY, words.COORDINATE)]
        named += self.unit
        early = numeric[: None if self.value else -1][:FLEET]  # an identifier stands before the readings
        whole = [column for column in early if column.whole or all(map(str.isalnum, column.sample))]
        for column in dict.fromkeys(named + whole):
            if self._crowded().any():
                fits = self._gain(column) >= _CROWDED and (column in named or self._is_id(column))
            else:
                fits = not self.sensor and len(numeric) <= FLEET and self._takes_turns(column)
            if fits:
                self._free = [each for each in self._free if each is not column]
                role = self.quantity if self._names_quantities(column) else self.sensor
                role.append(column)

    def _is_id(self, column: Column) -> bool:
        """Readings tell rows apart too, but an identifier has few values, each with as many rows at a time."""
        counts, values = self._probe(column).value_counts(), len(np.unique(column.labels.codes[self._rows]))
        fills_day = periods_per_day(values) and max(column.whole, default=0) <= values and not (self._times % DAY).any()
        if fills_day or column.means(words.WHEN):
            raise LogError(f"{column.name} may number sensors or times; name it with --sensor or --time")
        return bool(values <= 3 * self._gain(column) and (counts == counts.mode()[0]).mean() > 0.8)

    def _takes_turns(self, column: Column) -> bool:
        """Whether its labels come round in turn, as sensors do whose times do not line up."""
        codes, steps = pd.Series(column.labels.codes[self._rows]), np.diff(self._times)
        if not FLEET <= (count := codes.nunique()) <= len(codes) / 2:
            return False
        waits = pd.Series(codes.index).groupby(codes).diff().dropna()
        in_turn = waits.between(count / 2, count * 1.5).mean() > 0.7
        irregular = np.mean(np.abs(steps - np.median(steps)) > np.median(steps) / 10) > 0.5 / count
        if column.kind == "text":
            return bool(in_turn or (irregular and (waits > 1).mean() > 0.75))
        return bool(in_turn and irregular)

    def _names_quantities(self, column: Column) -> bool:
        """Beside a whole fleet, an unknown label is safer as a quantity: those are never averaged together."""
        names = column.labels.names
        known = column.means(words.QUANTITY, words.UNIT) or not any(words.take_apart(name).sensor for name in names)
        known = known or len({words.aspects(name) for name in names} - {frozenset()}) == len(names)
        beside_fleet = self._hints.sensor or self._has_fleet(self._free, len(names))
        return bool(known or (beside_fleet and not column.means(words.COORDINATE)))

    def _readings(self) -> None:
        """Of the remaining columns, those that can be nothing else."""
        stems = Counter(words.stem(column.name) for column in self._free)
        # Numbered columns, and those that name a quantity, are readings whatever they do.
        single = {each for each in self._free if stems[words.stem(each.name)] < 2 or each.means(words.NAMELESS)}
        doubtful = {each for each in single if not each.quantity and not each.means(words.VALUE)}
        self._leave_out("columns of text", lambda column: column.kind == "text" and not column.means(words.VALUE))
        self._leave_out("coordinates", lambda column: column.means(words.COORDINATE))
        self._leave_out("further times", lambda column: column.kind == "date" or column.means(words.TIME))
        self._leave_out("further times", lambda column: column.whole and column.means(words.WHEN))
        self._leave_out("codes", lambda column: column in doubtful and column.whole and column.means(words.CODE))
        sure = [each for each in self._free if each.means(words.VALUE) and (self.quantity or each.is_made)]
        if self.value or sure:
            self._leave_out("other columns", lambda column: self.value or column not in sure)
        elif len(self._free) > FLEET and not self.sensor:
            summaries = {each for each in single if words.means(words.take_apart(each.name).sensor, words.SUMMARY)}
            self._leave_out("summaries", summaries.__contains__)
            if single.intersection(self._free) and len(self._free) > 2:
                self._leave_out_sums(self._free)
        if len(self._free) > 1 and len(np.unique(self._times)) > 3:
            counters = {column for column in self._free if column in doubtful and column.whole and self._counts(column)}
            self._leave_out("row numbers", lambda column: column in counters and 2 * len(counters) <= len(self._free))
            self._leave_out_constants(doubtful)
        self.value += self._take(lambda column: True)
        if not self._hints.quantity and self.sensor and all(column.quantity for column in self.value):
            # The columns name their own quantities, so a "type" that never changes for a sensor is only its make.
            self._free = self.quantity
            self._leave_out("columns of text", lambda column: self._is_fixed(column.labels.codes))
            self.quantity = self._free

    def _leave_out_sums(self, columns: list[Column]) -> None:
        """Whatever their names: one total of all sensors, or the parts of sensors that each have a total."""
        sums = _find_sums(np.array([each.numbers[:: len(each.cells) // _SUMMED_ROWS + 1] for each in columns]))
        totals, parts = {columns[at] for at in sums}, {columns[at] for own in sums.values() for at in own}
        if len(totals) == 1 and len(parts) >= FLEET:
            self._leave_out("summaries", totals.__contains__)
        elif len(totals) > 1 and len(totals | parts) > 0.75 * len(columns):
            self._leave_out("parts of other columns", lambda each: each in parts and not self._hints.states(each.name))

    def _counts(self, column: Column) -> bool:
        """Whether it counts the table's rows, or each sensor's, in even steps."""
        steps = pd.Series(column.numbers[self._rows]).groupby(self._probe()["group"]).diff().dropna()
        return bool((np.diff(np.sort(column.numbers)) == 1).all() or (steps == (steps.median() or 1)).mean() > 0.95)

    def _leave_out_constants(self, doubtful: set[Column]) -> None:
        """Where each column is a sensor, one may be stuck or idle, so only a number far from theirs is a code."""
        fixed = {each for each in self._free if each in doubtful and self._is_fixed(each.numbers)}
        changing = [each.numbers for each in self._free if not self._is_fixed(each.numbers)] if fixed else []
        if changing:
            wide = not self.sensor and len(self._file.labels.names) == 1
            least = 10 * max(np.nanmax(np.abs(each)) for each in changing) if wide else 0
            self._leave_out("constants", lambda each: each in fixed and np.nanmax(np.abs(each.numbers)) > least)

    def _file_names(self) -> None:
        """Files with the same series for the same times differ in their sensor, or else in their quantity."""
        names = self._file.labels.names
        if len(names) < 2 or not self.value:
            return
        rows = self._probe().assign(series=combine(self.sensor + self.quantity, self._rows))
        fullest = min(self.value, key=lambda column: column.cells.null_count)
        rows = rows.assign(time=pd.factorize(self._times)[0], value=fullest.numbers[self._rows]).dropna()
        if len(names) < FLEET:  # two exports of one log agree where they overlap
            rows = rows.drop_duplicates(["series", "time", "value"])
        apart, together = (rows.groupby(key)["time"].agg(np.ptp).add(1).sum() for key in ("group", "series"))
        if apart >= 1.25 * together:
            known = 2 * len({words.take_apart(name).channel for name in names} - {""}) > len(names)
            few = len(names) < FLEET and self._has_fleet(self.value, len(names))
            role = self.quantity if known or few else self.sensor
            role.insert(0, self._file)

    def _check_times(self) -> None:
        """A time axis has one row for each sensor and time, apart from copies and a few strays."""
        steps = np.diff(np.unique(self._times))
        named = [column.name for column in self.sensor if column is not self._file and len(column.sample) > 1]
        if named and not self.time:
            raise LogError(f"{named[0]} names sensors, but no column holds times; --time names one")
        cut_short = self.stamps.dated and len(steps) and np.median(steps) in (SECOND, MINUTE)
        excused = cut_short or self._hints.every or self._hints.hold or self._crowded().mean() < 0.1
        if not excused and any(self._gain(column) > 1.25 for column in self.value[: 2 * FLEET]):
            raise LogError(
                "many rows share their time and sensor with rows of other readings; name what tells them apart with "
                "--sensor, --quantity or --time, or have them averaged with --every"
            )
