"""`cora bench crypto`: Cora beside other Paillier libraries, on one core, in one run."""

import functools
import math
import random
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from gmpy2 import mpz

from cora.benchmarks import peers
from cora.benchmarks.peers import Library
from cora.benchmarks.rounds import Rig
from cora.benchmarks.timing import Figure, race
from cora.crypto import PrivateKey
from cora.crypto.noise.shape import BATCH
from cora.output.units import duration

_PROTOCOL, _CHANNELS = "guarded", 8
_BULK = 10_000_000  # work ahead that calls for the largest table
_FRESH_PROCESS = """
import sys, time
n, hs = (int(argument, 16) for argument in sys.argv[1:])
{load}
started = time.process_time()
{key}.encrypt(1234).{export}()
print(time.process_time() - started)
"""
_FRESH = {
    "cora": {"load": "from cora.crypto import PublicKey", "key": "PublicKey(n, hs)", "export": "__int__"},
    "phe": {"load": "from cora.crypto.phe_interop import public_key", "key": "public_key(n)", "export": "ciphertext"},
}


@dataclass
class Row:
    work: str
    seconds: dict[str, Figure]
    note: str = ""
    speedups: dict[str, float] = field(init=False)

    def __post_init__(self) -> None:
        ours = self.seconds["cora"].median
        self.speedups = {name: figure.median / ours for name, figure in self.seconds.items() if name != "cora"}


@dataclass(frozen=True)
class Effort:
    repeats: int = 9
    short_turns: int = 60  # many short turns share the machine's slow spells more evenly than a few long ones
    batch_turns: int = 25
    nodes: int = 1000
    terms: int = 10_000
    work_ahead: int = _BULK


QUICK = Effort(repeats=1, short_turns=2, batch_turns=1, nodes=20, terms=100, work_ahead=1000)


def _values(count: int) -> list[int]:
    return [random.randrange(1 << 32) for _ in range(count)]


def _scaled(figure: Figure, factor: float) -> Figure:
    return Figure(*(value * factor for value in figure))


def measure(bits: int, effort: Effort) -> Iterator[Row]:
    setups = peers.installed()
    libraries: dict[str, Library] = {}

    def generate(name: str) -> None:
        libraries[name] = setups[name](bits)

    generators: dict[str, Callable[[], object]] = {name: functools.partial(generate, name) for name in setups}
    generation = race({name: generators.pop(name) for name in ("cora", "phe")}, effort.repeats) | race(generators, 1)
    yield Row("key generation", generation, "one sample for sf-heu and pypaillier, with their tables")
    key: PrivateKey = libraries["cora"].key
    yield Row("first encryption in a fresh process", _fresh_process(key, effort.repeats))
    table = race({"cora": lambda: key.public.noise.expect(effort.work_ahead)}, 1)
    yield Row("noise table", table, f"{key.public.noise.table_bytes / 1e6:.0f} MB")
    yield from _encryption(libraries, effort, table["cora"].median)
    yield from _addition_and_decryption(libraries, effort)
    yield from _rounds(libraries, effort)


def _fresh_process(key: PrivateKey, repeats: int) -> dict[str, Figure]:
    def once(name: str) -> float:
        script = _FRESH_PROCESS.format(**_FRESH[name])
        return float(subprocess.check_output([sys.executable, "-c", script, f"{key.public.n:x}", f"{key.public.hs:x}"]))

    samples = [[once(name) for name in _FRESH] for _ in range(repeats)]
    return {name: Figure.of(column) for name, column in zip(_FRESH, zip(*samples, strict=True), strict=True)}


def _encryption(libraries: dict[str, Library], effort: Effort, table_seconds: float) -> Iterator[Row]:
    values = _values(BATCH)  # so that each turn makes just the noise that it uses
    work = {
        name: functools.partial(each.encrypt, values[:2] if name == "phe" else values)
        for name, each in libraries.items()
    }
    seconds = race(work, effort.batch_turns, len(values))
    seconds["phe"] = _scaled(seconds["phe"], len(values) / 2)
    rival = min((name for name in seconds if name != "cora"), key=lambda name: seconds[name].median)
    gain = seconds[rival].median - seconds["cora"].median
    note = f"the table breaks even with {rival} after {math.ceil(table_seconds / gain):,}" if gain > 0 else ""
    yield Row("bulk encryption", seconds, note)
    public = libraries["cora"].key.public
    public.precompute(len(values) * effort.batch_turns)
    online = race({"cora": lambda: [public.encrypt(value) for value in values]}, effort.batch_turns, len(values))
    yield Row("encryption with precomputed noise", seconds | online)


def _addition_and_decryption(libraries: dict[str, Library], effort: Effort) -> Iterator[Row]:
    values = _values(100)
    terms = {name: list(each.encrypt(values)) * (effort.terms // 100) for name, each in libraries.items()}
    sums = {name: functools.partial(each.add, terms[name]) for name, each in libraries.items()}
    yield Row(f"sum of {effort.terms:,}", race(sums, effort.repeats))
    decrypt: dict[str, Callable[[], float]] = {}
    for name, each in libraries.items():
        decrypt[name] = functools.partial(each.decrypt, sums[name]())
        if round(decrypt[name]()) != sum(values) * (effort.terms // 100):  # pypaillier gives floats
            raise RuntimeError(f"{name} gave a wrong sum")
    yield Row("decryption", race(decrypt, effort.short_turns), "constant time in Cora")
    decrypt["cora"] = functools.partial(libraries["cora"].key.decrypt, sums["cora"](), threaded=True)
    yield Row("decryption on two threads", race(decrypt, effort.short_turns, clock=time.perf_counter), "wall time")


def _bare_round(library: Library, values: list[int]) -> None:
    ciphertexts = library.encrypt(values)
    for half in (ciphertexts[::2], ciphertexts[1::2]):
        library.decrypt(library.add(half))


def _rounds(libraries: dict[str, Library], effort: Effort) -> Iterator[Row]:
    key, started, values = libraries["cora"].key, time.process_time(), _values(effort.nodes)
    rig = Rig(key, effort.nodes, _PROTOCOL)
    links = duration(time.process_time() - started)
    bare = {name: functools.partial(_bare_round, each, values) for name, each in libraries.items() if name != "cora"}
    slow = race({"phe": bare.pop("phe")}, 1)
    rigs = {
        "cora": rig,
        "published": Rig(key, effort.nodes, "cora"),
        "packed": Rig(key, effort.nodes, "cora", _CHANNELS),
    }
    seconds = race({name: each.round for name, each in rigs.items()} | bare, effort.repeats) | slow
    published, packed = seconds.pop("published"), seconds.pop("packed")
    ratio = seconds["cora"].median / published.median
    note = f"{ratio:.2f}x a round of protocol cora; peers only encrypt, add and decrypt; set-up took {links}"
    yield Row(f"{_PROTOCOL} round of {effort.nodes:,} nodes", seconds, note)
    unpacked = {name: _scaled(figure, _CHANNELS) for name, figure in seconds.items()}
    note = f"peers take one ciphertext per reading, so their round counts {_CHANNELS} times"
    yield Row(f"cora round with {_CHANNELS} channels", unpacked | {"cora": packed}, note)
    yield _aggregation(rig, key, effort)


def _aggregation(rig: Rig, key: PrivateKey, effort: Effort) -> Row:
    terms = [mpz(int(ciphertext)) for ciphertext in key.public.encrypt_many(range(effort.nodes))]
    ours, bare = [], []
    for _ in range(2 * effort.repeats):
        aggregate = functools.partial(rig.aggregate, rig.report())
        times = race({"cora": aggregate, "bare": functools.partial(key.public.raw_sum, terms)}, 1, len(terms))
        rig.station.conclude(rig.leaf.aggregator.release())
        ours.append(times["cora"].median + rig.blinding_seconds() / len(terms))
        bare.append(times["bare"].median)
    floor = Figure.of(bare).median
    note = f"{Figure.of(ours).median / floor:.2f}x a bare multiply-and-reduce ({duration(floor)})"
    return Row("aggregator, per report", {"cora": Figure.of(ours)}, note)
