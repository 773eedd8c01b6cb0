"""Files that are written whole or not at all, even if the power fails."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def writing(path: Path, *, mode: int = 0o666, replace: bool = True) -> Iterator[BinaryIO]:
    """A stream whose bytes appear at `path` once it is complete. A replaced file keeps its permissions."""
    path = path.resolve()
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".cora-") as folder:
        scratch = Path(folder, path.name)
        with open(scratch, "wb", opener=lambda name, flags: os.open(name, flags, mode)) as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        if path.exists():
            scratch.chmod(path.stat().st_mode)
        (os.replace if replace else os.link)(scratch, path)
    if os.name == "posix":
        directory = os.open(path.parent, os.O_RDONLY)
        os.fsync(directory)
        os.close(directory)


def write_file(path: Path, data: bytes, *, mode: int = 0o644, replace: bool = False) -> None:
    with writing(path, mode=mode, replace=replace) as stream:
        stream.write(data)
