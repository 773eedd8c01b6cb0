"""Keys, and single integers: encrypting, adding and decrypting."""

import functools
import math
import subprocess
import sys
import time
from collections.abc import Callable, Iterator

from cora.benchmarks import peers
from cora.benchmarks.peers import Library, random_values
from cora.benchmarks.speed.rows import Effort, Row
from cora.benchmarks.timing import Figure, race
from cora.crypto import PrivateKey
from cora.crypto.randomisers.shape import BATCH

_DISTINCT_TERMS = 100
_FRESH_PROCESS = """
import sys, time
n, hs = (int(argument, 16) for argument in sys.argv[1:])
{load}
started = time.process_time()
key = {key}
for count in 1, 9:
    for _ in range(count):
        key.encrypt(1234).{export}()
    print(time.process_time() - started)
"""
_FRESH = {
    "cora": {"load": "from cora.crypto import PublicKey", "key": "PublicKey(n, hs)", "export": "__int__"},
    "phe": {
        "load": "from cora.crypto.phe_interop import PaillierPublicKey as Key",
        "key": "Key(n)",
        "export": "ciphertext",
    },
}


def generate_keys(bits: int, effort: Effort) -> tuple[dict[str, Library], Row]:
    setups = peers.installed()
    libraries: dict[str, Library] = {}

    def generate(name: str) -> None:
        libraries[name] = setups[name](bits)

    generators: dict[str, Callable[[], object]] = {name: functools.partial(generate, name) for name in setups}
    seconds = race({name: generators.pop(name) for name in ("cora", "phe")}, effort.repeats) | race(generators, 1)
    return libraries, Row("key generation", seconds, "one sample for sf-heu and pypaillier, with their tables")


def measure(libraries: dict[str, Library], effort: Effort) -> Iterator[Row]:
    key: PrivateKey = libraries["cora"].key
    yield from _fresh_process(key, effort.repeats)
    table = race({"cora": lambda: key.public.noise.expect(effort.work_ahead)}, 1)
    yield Row("large noise table", table, bytes={"cora": key.public.noise.table_bytes})
    yield from _encryption(libraries, effort, table["cora"].median)
    yield from _addition_and_decryption(libraries, effort)


def _fresh_process(key: PrivateKey, repeats: int) -> Iterator[Row]:
    first: dict[str, list[float]] = {name: [] for name in _FRESH}
    ten: dict[str, list[float]] = {name: [] for name in _FRESH}
    for _ in range(repeats):
        for name, code in _FRESH.items():
            command = [sys.executable, "-c", _FRESH_PROCESS.format(**code), f"{key.public.n:x}", f"{key.public.hs:x}"]
            after_one, after_ten = map(float, subprocess.check_output(command).split())
            first[name].append(after_one)
            ten[name].append(after_ten / 10)
    for work, samples in ("first encryption in a fresh process", first), ("each of the first ten", ten):
        yield Row(work, {name: Figure.of(own) for name, own in samples.items()})


def _encryption(libraries: dict[str, Library], effort: Effort, table_seconds: float) -> Iterator[Row]:
    values = random_values(BATCH)  # so that each turn makes just the noise that it uses
    work, counts = peers.encryptions(libraries, BATCH)
    seconds = race(work, effort.batch_turns, counts)
    rival = min((name for name in seconds if name != "cora"), key=lambda name: seconds[name].median)
    gain = seconds[rival].median - seconds["cora"].median
    note = f"the table breaks even with {rival} after {math.ceil(table_seconds / gain):,}" if gain > 0 else ""
    yield Row("bulk encryption", seconds, note)
    public = libraries["cora"].key.public
    public.precompute(len(values) * effort.batch_turns)
    online = race({"cora": lambda: [public.encrypt(value) for value in values]}, effort.batch_turns, len(values))
    yield Row("encryption with precomputed noise", online)


def _addition_and_decryption(libraries: dict[str, Library], effort: Effort) -> Iterator[Row]:
    values, copies = random_values(_DISTINCT_TERMS), effort.terms // _DISTINCT_TERMS
    terms = {name: list(each.encrypt(values)) * copies for name, each in libraries.items()}
    sums = {name: functools.partial(each.add, terms[name]) for name, each in libraries.items()}
    yield Row(f"sum of {effort.terms:,}", race(sums, effort.repeats))
    decrypt: dict[str, Callable[[], float]] = {}
    for name, each in libraries.items():
        decrypt[name] = functools.partial(each.decrypt, sums[name]())
        if round(decrypt[name]()) != sum(values) * copies:  # pypaillier gives floats
            raise RuntimeError(f"{name} gave a wrong sum")
    yield Row("decryption", race(decrypt, effort.short_turns), "constant time in Cora")
    decrypt["cora"] = functools.partial(libraries["cora"].key.decrypt, sums["cora"](), threaded=True)
    yield Row("decryption on two threads", race(decrypt, effort.short_turns, clock=time.perf_counter), "wall time")
