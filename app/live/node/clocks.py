"""Tells a message that is old from a sender whose clock is wrong."""

from datetime import timedelta

_MAX_JITTER = 5.0  # seconds by which two delays may differ, and still be one clock's error
_MAX_SHOWN = 1e12  # a timedelta has its limits, and a device's time has none


class Clock:
    """Another party's clock. It is wrong if it is ahead, or if it keeps running and stays equally far behind."""

    def __init__(self, tolerance: float) -> None:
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
