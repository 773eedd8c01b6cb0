"""Other libraries behind one interface, whether they run in this process or in `peer_worker.py`."""

import functools
import operator
import pickle
import random
import shutil
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from cora.benchmarks import peer_worker
from cora.benchmarks.peer_worker import MAKERS, MODULES, Integers, Reports, Timed, timed
from cora.common.errors import CoraError
from cora.crypto import phe_interop

_PHE_PER_TURN = 2  # it is too slow for more

type Library = Callable[..., Timed]  # takes the name of a method of Integers, Arrays or Reports, and its arguments


def local(work: object) -> Library:
    return lambda method, *arguments: timed(getattr(work, method), *arguments)


def turns(libraries: Mapping[str, Library], method: str, *arguments: object) -> dict[str, Callable[[], object]]:
    """The same work for each library, for a race."""
    return {name: functools.partial(library, method, *arguments) for name, library in libraries.items()}


class Peers:
    """The libraries in the worker. Without a worker there are none."""

    def __init__(self, worker: subprocess.Popen[bytes] | None = None) -> None:
        self._worker = worker
        self.versions: dict[str, str] = self._reply() if worker else {}
        self.missing = [package for package in MODULES if package not in self.versions]
        self.setup_seconds: dict[str, float] = {}  # of each library's latest key

    def set_up(self, kind: type, *arguments: object) -> dict[str, Library]:
        """Each library that does this `kind` of work, with a new key."""
        libraries: dict[str, Library] = {}
        for package in MAKERS[kind.__name__]:
            if package in self.versions:
                libraries[package] = functools.partial(self._ask, kind.__name__, package)
                self.setup_seconds[package] = libraries[package](None, *arguments).cpu
        return libraries

    def _ask(self, kind: str, package: str, method: str | None, *arguments: object) -> Timed:
        assert self._worker
        assert self._worker.stdin
        with suppress(BrokenPipeError):  # the missing reply tells
            self._worker.stdin.write(pickle.dumps((kind, package, method, arguments)))
            self._worker.stdin.flush()
        return Timed(*self._reply())

    def _reply(self) -> Any:
        assert self._worker
        assert self._worker.stdout
        try:
            return pickle.load(self._worker.stdout)
        except EOFError:
            raise CoraError("the process of the other libraries ended; its own message is above") from None


@contextmanager
def open_peers(wanted: bool) -> Iterator[Peers]:
    """uv fetches the worker's Python and libraries at the first use."""
    if not wanted:
        yield Peers()
        return
    if not (uv := shutil.which("uv")):
        raise CoraError("--peers needs uv, which runs those libraries under Python 3.11; `pip install uv` gets it")
    command = [uv, "run", "--script", peer_worker.__file__]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as worker:
        yield Peers(worker)


def phe_integers(bits: int) -> Integers:
    private = phe_interop.generate(bits)
    return Integers(
        lambda values: [private.public_key.encrypt(value) for value in values],
        lambda ciphertexts: functools.reduce(operator.add, ciphertexts),
        private.decrypt,
    )


def phe_reports(bits: int) -> Reports:
    private, width = phe_interop.generate(bits), bits // 4
    public = private.public_key

    def send(values: list[int]) -> bytes:
        return b"".join(public.encrypt(value).ciphertext().to_bytes(width) for value in values)

    def add(reports: Sequence[bytes]) -> list[Any]:
        sums = []
        for start in range(0, len(reports[0]), width):
            column = [int.from_bytes(report[start : start + width]) for report in reports]
            sums.append(functools.reduce(operator.add, (phe_interop.EncryptedNumber(public, each) for each in column)))
        return sums

    return Reports(send, add, lambda sums: list(map(private.decrypt, sums)))


def random_values(count: int) -> list[int]:
    return [random.randrange(1 << 32) for _ in range(count)]


def encryptions(libraries: dict[str, Library], count: int) -> tuple[dict[str, Callable[[], object]], dict[str, int]]:
    """For a race: each library's turn of bare encryptions, and how many that is."""
    counts = {name: _PHE_PER_TURN if name == "phe" else count for name in libraries}
    work: dict[str, Callable[[], object]] = {}
    for name, library in libraries.items():
        work[name] = functools.partial(library, "encrypt_values", random_values(counts[name]))
    return work, counts
