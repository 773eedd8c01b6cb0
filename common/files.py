"""Files that are written whole or not at all, even if the power fails."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


def _keep_owner(made: Path | int, model: Path) -> None:
    """What root writes into a service's folder, as under sudo, must stay readable for that service."""
    if os.name == "posix" and os.geteuid() == 0:
        owner = model.stat()
        # Some file systems, and containers that lack the capability, allow no other owner.
        with suppress(PermissionError):
            os.chown(made, owner.st_uid, owner.st_gid)


@contextmanager
def writing(path: Path, *, mode: int = 0o666, replace: bool = True, durable: bool = True) -> Iterator[BinaryIO]:
    """A stream whose bytes appear at `path` once it is complete.

    A replaced file keeps its permissions and its owner, and a new one belongs to its folder's owner.
    One that is not `durable` is quicker to write, and may be lost or empty after a power cut.
    """
    path = path.resolve()
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".cora-") as folder:
        scratch = Path(folder, path.name)
        with open(scratch, "wb", opener=lambda name, flags: os.open(name, flags, mode)) as stream:
            _keep_owner(stream.fileno(), path if path.exists() else path.parent)
            yield stream
            stream.flush()
            if durable:
                os.fsync(stream.fileno())
        if path.exists():
            scratch.chmod(path.stat().st_mode)
        (os.replace if replace else os.link)(scratch, path)
    if durable and os.name == "posix":
        directory = os.open(path.parent, os.O_RDONLY)
        os.fsync(directory)
        os.close(directory)


def write_file(path: Path, data: bytes, *, mode: int = 0o644, replace: bool = False) -> None:
    with writing(path, mode=mode, replace=replace) as stream:
        stream.write(data)


def make_subfolder(path: Path, mode: int = 0o755) -> None:
    """Unless it exists. It belongs to the owner of the folder that it is in."""
    if not path.is_dir():
        path.mkdir(mode)
        _keep_owner(path, path.parent)
