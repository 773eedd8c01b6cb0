"""A node's devices: which of their messages count, and what is wrong with them. It does no I/O."""

import hashlib
from collections.abc import Callable
from datetime import timedelta
from decimal import Decimal

import msgspec

from cora.live.files.health import Health
from cora.live.node.measurements import Lookup, Measurement, Reader, Value
from cora.live.node.payloads import Stamp, Unreadable
from cora.live.node.readings import Level, Meter, Tally, Timing

_BURST_SECONDS = 2.0  # radios and bridges repeat a message within this time
_CLOCK_TOLERANCE = 60.0
_CLOCK_SET_FROM = 946_684_800 + 366 * 86_400  # 2001; a clock that was never set counts from 1970 or 2000
_WIDEST_ZONE = 15 * 3600
_DIGESTS_KEPT = 256
_MAX_TOPICS = 1000
_MAX_JITTER = 5.0  # seconds by which two delays may differ, and still be one clock's error
_MAX_SHOWN = 1e12  # a timedelta has its limits, and a device's time has none


class Clock:
    """Another party's clock. It is wrong if it is ahead, or if it keeps running and stays equally far behind."""

    def __init__(self, tolerance: float = _CLOCK_TOLERANCE) -> None:
        self._tolerance = tolerance
        self.behind = 0.0  # seconds, once that is known; negative if it is ahead
        self._stamp, self._heard = 0.0, 0.0

    def age(self, stamp: float, now: float) -> float:
        """How long ago a message was made that is stamped thus, and has just come."""
        lag = now - stamp
        if stamp != self._stamp:
            change = abs(lag - (self._heard - self._stamp))
            is_steady = change <= min((now - self._heard) / 4, _MAX_JITTER)
            if abs(lag) <= self._tolerance:
                self.behind = 0.0
            elif is_steady or lag < self.behind:
                self.behind = lag
            self._stamp, self._heard = stamp, now
        return lag - self.behind

    @property
    def error(self) -> str:
        """In words, and rounded so that they stay the same."""
        seconds = min(abs(self.behind), _MAX_SHOWN)
        amount = timedelta(seconds=max(1, round(seconds) if seconds < 60 else 60 * round(seconds / 60)))
        return f"{amount} {'behind' if self.behind > 0 else 'ahead of'}"


class DeviceState(msgspec.Struct):
    """Store this with each report, and whenever `Devices.unsaved` says so."""

    tallies: dict[str, Tally] = {}  # by channel
    digests: list[bytes] = []  # of the latest amounts that had a time, since a broker may deliver them again


class _Topic:
    def __init__(self) -> None:
        self.clock = Clock()
        self.last: Measurement | None = None
        self.last_at = 0.0


class Devices:
    def __init__(
        self, reader: Reader, timing: Timing, state: DeviceState, health: Health, refuse: Callable[[str, str], object]
    ) -> None:
        """`refuse` is told the reason and the detail of each message that is skipped."""
        self._reader, self._timing, self.state, self._health, self._refuse = reader, timing, state, health, refuse
        self._topics: dict[str, _Topic] = {}
        self.factors: dict[str, Decimal] = {}  # by which a new unit or scale has converted each meter's tally
        self.channels = {lookup.channel.name: self._channel(lookup) for lookup in reader.lookups}
        self.meters = [each for each in self.channels.values() if isinstance(each, Meter)]
        for name in state.tallies.keys() - {meter.channel.name for meter in self.meters}:
            state.tallies[name].registers = {}  # should the channel come back, it goes on from its count then

    def _channel(self, lookup: Lookup) -> Level | Meter:
        channel = lookup.channel
        if channel.kind == "level":
            return Level(channel, self._timing)
        tally = self.state.tallies.setdefault(channel.name, Tally(lookup.unit, lookup.scale))
        self.factors[channel.name] = tally.read_as(lookup.unit, lookup.scale)
        # A register that is no longer read must begin afresh, should it ever be read again.
        paths = {"", *(path.text for path in lookup.paths)}
        tally.registers = {path: each for path, each in tally.registers.items() if path in paths}
        return Meter(lookup, self._timing, tally)

    @property
    def unsaved(self) -> bool:
        return any(meter.unsaved for meter in self.meters)

    def saved(self) -> None:
        for meter in self.meters:
            meter.unsaved = False

    def take(self, payload: bytes, now: float, topic: str = "") -> None:
        """A message from a device's topic or, without one, from standard input or a command."""
        self._health.hear("device")
        try:
            for measurement in self._reader(payload, topic):
                for value in self._admitted(measurement, now, topic):
                    self._take_value(value, now)
            is_useless = False
        except Unreadable as error:
            self._refuse("no_reading", str(error))
            is_useless = True
        for lookup in self._reader.lookups:
            # Channels may come in separate messages, so one that gave some reading proves no mistake.
            if is_useless or not lookup.unfound:
                self._check_paths(lookup)

    def _take_value(self, value: Value, now: float) -> None:
        name, channel = value.channel, self.channels[value.channel]
        try:
            channel.take(value, now)
            self._health.solved(f"device {name}")
        except Unreadable as error:
            self._refuse("no_reading", str(error))
            if channel.series.is_silent(now):
                self._health.problem(f"device {name}", str(error), "check the sensor, --unit and --scale")

    def _admitted(self, measurement: Measurement, now: float, topic: str) -> list[Value]:
        if topic not in self._topics and len(self._topics) >= _MAX_TOPICS:
            del self._topics[next(iter(self._topics))]
        source, stamp = self._topics.setdefault(topic, _Topic()), measurement.stamp
        is_dated = stamp is not None and stamp.kind != "relative"
        in_burst = now - source.last_at < min(_BURST_SECONDS, self._timing.interval / 2)
        is_repeat = bool(topic) and measurement == source.last and (is_dated or in_burst)
        source.last, source.last_at = measurement, now
        age = self._age(stamp, source.clock, now) if stamp else 0.0
        admitted = []
        for value in measurement.values:
            channel = self.channels[value.channel]
            is_stale = age > max(channel.series.max_age, _CLOCK_TOLERANCE)
            if isinstance(channel, Meter) and channel.channel.kind == "amount":
                # Equal amounts are common, and late ones still count: only their times tell them from old ones.
                skipped = self._judge_amount(value, stamp, channel.tally, now, is_stale=is_stale) if stamp else None
            else:
                skipped = "stale_measurement" if is_stale else "repeated_measurement" if is_repeat else None
            if skipped:
                self._refuse(skipped, f"by the device's own time, it is {age:,.0f} s old" if is_stale else "")
            else:
                admitted.append(value)
        return admitted

    def _judge_amount(self, value: Value, stamp: Stamp, tally: Tally, now: float, *, is_stale: bool) -> str | None:
        """Why it is skipped, if it is."""
        seconds = stamp.seconds + now if stamp.kind == "relative" else stamp.seconds
        digest = hashlib.sha256(repr((value, seconds, stamp.text)).encode()).digest()[:8]
        if stamp.kind != "relative" and digest in self.state.digests:
            return "repeated_measurement"
        if is_stale and (tally.stamp is None or seconds < tally.stamp):
            return "stale_measurement"
        tally.stamp = seconds
        self.state.digests = [*self.state.digests, digest][-_DIGESTS_KEPT:]
        return None

    def _age(self, stamp: Stamp, clock: Clock, now: float) -> float:
        """0 where the device's time says nothing about it."""
        if stamp.kind in ("relative", "unreadable"):
            return -stamp.seconds
        fix = "give the device a time server; until then its readings count from when they arrive"
        if stamp.seconds < _CLOCK_SET_FROM:
            self._health.problem("device clock", "the device's clock has not been set", fix)
            return 0.0
        in_some_zone = stamp.kind == "local" and abs(now - stamp.seconds) <= _WIDEST_ZONE
        age = clock.age(now if in_some_zone else stamp.seconds, now)
        if clock.behind:
            self._health.problem("device clock", f"the device's clock is {clock.error} this machine's", fix)
        else:
            self._health.solved("device clock")
        return age

    def _check_paths(self, lookup: Lookup) -> None:
        name = lookup.channel.name
        if not lookup.unfound:
            self._health.solved(f"path {name}")
            return
        cause = f"no message has had a number for {name} at {', '.join(sorted(lookup.unfound))}"
        fix = f"choose one with --path {name}=KEY"
        if lookup.units_sent and not lookup.found:
            cause += f" in its unit; it came in {', '.join(sorted(lookup.units_sent))}"
            fix = f"give the channel's own unit with --unit {name}=UNIT, or another key with --path"
        self._health.problem(f"path {name}", f"{cause}. The device sends: {', '.join(self._reader.keys)}", fix)

    def check(self, now: float, listening_since: float) -> None:
        """Note which channels lack readings, and why."""
        for lookup in self._reader.lookups:
            name = lookup.channel.name
            series = self.channels[name].series
            self._check_paths(lookup)
            is_explained = lookup.unfound or f"device {name}" in self._health.problems
            if series.is_silent(now) and now - listening_since > series.max_age and not is_explained:
                topics = ", ".join(lookup.topics or self._reader.topics)
                fix = f"check that the device is on and publishes on {topics}" if topics else "check its source"
                self._health.problem(f"device {name}", f"no recent reading of {name} has come", fix)
