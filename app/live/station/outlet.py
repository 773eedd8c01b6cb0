"""Standard output and error for a service, which must go on whatever their reader does."""

import os
import threading
from queue import SimpleQueue
from typing import TextIO

_MAX_WAITING = 4_000_000  # characters
_CLOSING_SECONDS = 2.0


class Outlet:
    """Writes from a thread of its own. What a stalled or closed stream does not take is dropped."""

    def __init__(self, stream: TextIO | None) -> None:
        self.failure = ""  # why text was last dropped, until some is written again
        self._stream = stream
        self._texts: SimpleQueue[str | None] = SimpleQueue()
        self._queued = self._done = 0
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def write(self, text: str) -> None:
        if self._queued - self._done > _MAX_WAITING:
            self.failure = "nobody reads it"
        else:
            self._queued += len(text)
            self._texts.put(text)

    def _run(self) -> None:
        for text in iter(self._texts.get, None):
            try:
                self._write_all(text.encode(errors="replace"))
                self.failure = ""
            except OSError as error:
                self.failure = error.strerror or str(error)
            self._done += len(text)

    def _write_all(self, data: bytes) -> None:
        if self._stream is None:
            raise OSError("it is closed")
        # Past the stream's buffer, whose lock would keep the interpreter from exiting while this is blocked.
        while data:
            data = data[os.write(self._stream.fileno(), data) :]

    def close(self) -> None:
        self._texts.put(None)
        self._thread.join(_CLOSING_SECONDS)
