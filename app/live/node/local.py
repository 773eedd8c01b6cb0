"""Readings from the node's own machine: a command's output, or standard input."""

import os
import selectors
import signal
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from queue import Queue

from cora.common.errors import CoraError

_POLL_SECONDS = 0.02
_WAITING_LINES = 100  # more wait in the pipe


class Command:
    """One run. It ends when the shell does, and whatever that left running is ended with it."""

    def __init__(self, command: str, round_number: int) -> None:
        environment = {name: value for name, value in os.environ.items() if not name.startswith("CORA_")}
        environment["CORA_ROUND"] = str(round_number)
        # The watcher ends the group once its pipe closes, which also happens when the node is killed.
        self._watcher = subprocess.Popen(["/bin/sh", "-c", "read _; kill -9 0"], stdin=subprocess.PIPE, process_group=0)
        self._process = subprocess.Popen(
            command,
            shell=True,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            env=environment,
            process_group=self._watcher.pid,
        )

    def output(self, seconds: float, max_bytes: int) -> bytes:
        """Raises CoraError if the command fails, takes longer or prints more."""
        with self._watcher, self._process:
            try:
                output = self._read(seconds, max_bytes)
            finally:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(self._watcher.pid, signal.SIGKILL)
                self._process.kill()  # it may have left the group
        if self._process.returncode:
            raise CoraError(f"the command failed with status {self._process.returncode}")
        return output

    def _read(self, seconds: float, max_bytes: int) -> bytes:
        assert self._process.stdout
        output, pipe, deadline = b"", self._process.stdout.fileno(), time.monotonic() + seconds
        with selectors.DefaultSelector() as selector:
            selector.register(pipe, selectors.EVENT_READ)
            while (left := deadline - time.monotonic()) > 0:
                has_ended = self._process.poll() is not None
                if selector.select(0 if has_ended else min(left, _POLL_SECONDS)):
                    chunk = os.read(pipe, max_bytes)
                    output += chunk
                    if len(output) > max_bytes:
                        raise CoraError(f"the command printed more than {max_bytes:,} bytes, and was ended")
                    if not chunk:
                        with suppress(subprocess.TimeoutExpired):
                            self._process.wait(left)
                            return output
                elif has_ended:  # a child in the background holds the pipe open
                    return output
        raise CoraError("the command took longer than its round, and was ended")


class StandardInput:
    """Read on a thread, so that a service never waits for it."""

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
