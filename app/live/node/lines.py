"""Standard input, read on a thread so that a service never waits for it."""

import threading
from collections.abc import Callable
from queue import Queue

_WAITING_LINES = 100  # more wait in the pipe


class StandardInput:
    def __init__(self) -> None:
        self._lines: Queue[bytes] = Queue(_WAITING_LINES)
        self._thread: threading.Thread | None = None
        self._is_announced = self._is_closed = False

    def listen(self, max_bytes: int, on_lines: Callable[[], object]) -> None:
        """`on_lines` is called, on any thread, when there is something to `take`. It replaces the one before."""
        self._max_bytes, self._on_lines = max_bytes, on_lines
        on_lines()
        if self._thread is None:
            self._thread = threading.Thread(target=self._read, daemon=True)
            self._thread.start()

    def _read(self) -> None:
        # Not sys.stdin: the interpreter cannot exit while a thread is blocked on that one.
        with open(0, "rb", closefd=False) as stream:
            starts_a_line = True
            while line := stream.readline(self._max_bytes + 1):
                if starts_a_line and line.strip():
                    self._lines.put(line)
                    if not self._is_announced:
                        self._is_announced = True
                        self._on_lines()
                starts_a_line = line.endswith(b"\n")
        self._is_closed = True

    def take(self) -> list[bytes]:
        self._is_announced = False
        return [self._lines.get() for _ in range(self._lines.qsize())]

    @property
    def has_ended(self) -> bool:
        return self._is_closed and self._lines.empty()
