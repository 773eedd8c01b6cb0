"""Work without proofs, where one large table serves many encryptions: integers, replayed rounds and arrays."""

import functools
import math
import subprocess
import sys
from collections.abc import Iterator

from cora.benchmarks.peer_worker import ARRAY_RESOLUTION, ARRAY_TERMS, Arrays, Integers
from cora.benchmarks.peers import Library, Peers, encryptions, local, random_values, turns
from cora.benchmarks.rounds import PUBLISHED, Rig, TimedRound, simulated
from cora.benchmarks.timing import Effort, Figure, Race, race
from cora.crypto import PrivateKey, PublicKey
from cora.crypto.randomisers.shape import BATCH

_CHANNELS = 8
_SLOW_SHARE = 100  # sf-heu would take minutes over an array, so it gets one value in this many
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
        "load": "from cora.crypto.phe_interop import PaillierPublicKey",
        "key": "PaillierPublicKey(n)",
        "export": "ciphertext",
    },
}


def integers(key: PrivateKey, others: dict[str, Library], effort: Effort) -> Iterator[Race]:
    ours = Integers(key.public.encrypt_many, key.public.sum, key.decrypt)
    libraries = {"cora": local(ours), **others}
    yield from _fresh_process(key, effort.repeats)
    table = race({"cora": lambda: key.public.noise.expect(effort.work_ahead)}, 1)
    yield Race("large table of randomisers", table, bytes={"cora": key.public.noise.table_bytes})
    yield from _encryption(key.public, libraries, effort, table["cora"].median)

    values, copies = random_values(_DISTINCT_TERMS), effort.terms // _DISTINCT_TERMS
    for library in libraries.values():
        library("encrypt_values", values)
        library("repeat_terms", copies)
    yield Race(f"sum of {effort.terms:,}", race(turns(libraries, "add_terms"), effort.repeats))
    for name, library in libraries.items():
        if round(library("decrypt_total").result) != sum(values) * copies:  # pypaillier gives floats
            raise RuntimeError(f"{name} gave a wrong sum")
    decryptions = turns(libraries, "decrypt_total")
    yield Race("decryption", race(decryptions, effort.short_turns), "constant time in Cora")
    ours.decrypt = functools.partial(key.decrypt, threaded=True)
    yield Race("decryption on two threads", race(decryptions, effort.short_turns, wall=True), "wall time")


def _fresh_process(key: PrivateKey, repeats: int) -> Iterator[Race]:
    first: dict[str, list[float]] = {name: [] for name in _FRESH}
    ten: dict[str, list[float]] = {name: [] for name in _FRESH}
    for _ in range(repeats):
        for name, code in _FRESH.items():
            command = [sys.executable, "-c", _FRESH_PROCESS.format(**code), f"{key.public.n:x}", f"{key.public.hs:x}"]
            after_one, after_ten = map(float, subprocess.check_output(command).split())
            first[name].append(after_one)
            ten[name].append(after_ten / 10)
    for work, samples in ("first encryption in a fresh process", first), ("each of the first ten", ten):
        yield Race(work, {name: Figure.of(own) for name, own in samples.items()})


def _encryption(
    public: PublicKey, libraries: dict[str, Library], effort: Effort, table_seconds: float
) -> Iterator[Race]:
    values = random_values(BATCH)  # so that each turn makes just the randomisers that it uses
    work, counts = encryptions(libraries, BATCH)
    seconds = race(work, effort.batch_turns, counts)
    rival = min((name for name in seconds if name != "cora"), key=lambda name: seconds[name].median)
    gain = seconds[rival].median - seconds["cora"].median
    note = f"the table breaks even with {rival} after {math.ceil(table_seconds / gain):,}" if gain > 0 else ""
    yield Race("bulk encryption", seconds, note)
    public.precompute(len(values) * effort.batch_turns)
    online = race({"cora": lambda: [public.encrypt(value) for value in values]}, effort.batch_turns, len(values))
    yield Race("encryption with precomputed randomisers", online)


def replayed_rounds(key: PrivateKey, effort: Effort) -> Iterator[Race]:
    chosen = f"{effort.protocol} round"
    rigs = {
        chosen: Rig(key, simulated(effort.nodes), effort.protocol),
        f"{PUBLISHED} round": Rig(key, simulated(effort.nodes), PUBLISHED),
        f"{_CHANNELS}-channel {PUBLISHED} round": Rig(key, simulated(effort.nodes, _CHANNELS), PUBLISHED),
    }
    rounds: dict[str, list[TimedRound]] = {work: [] for work in rigs}
    for _ in range(effort.repeats):
        for work, rig in rigs.items():
            rounds[work].append(rig.time_round())
    for work, own in rounds.items():
        seconds = {"cora": Figure.of(each.seconds for each in own)}
        yield Race(f"replayed {work} of {effort.nodes:,} nodes", seconds, "no proofs; all share the large table")
    ours = Figure.of(each.aggregator / effort.nodes for each in rounds[chosen])
    yield Race("aggregator without proofs, per report", {"cora": ours})


def arrays(key: PrivateKey, peers: Peers, effort: Effort) -> Iterator[Race]:
    """Floats, as in a model update."""
    key = PrivateKey(PublicKey.from_bytes(bytes(key.public)), key.p, key.q)  # builds only the table that this earns
    encrypt = functools.partial(key.public.encrypt_array, low=-1, high=1, resolution=ARRAY_RESOLUTION)
    ours = Arrays(
        functools.partial(encrypt, max_terms=ARRAY_TERMS, threads=1),
        functools.partial(key.decrypt_array, threads=1),
        lambda encrypted: len(bytes(encrypted)),
    )
    libraries = {"cora": local(ours), **peers.set_up(Arrays, key.public.bits)}
    counts = {name: effort.floats // _SLOW_SHARE if name == "sf-heu" else effort.floats for name in libraries}
    for name, library in libraries.items():
        library("draw_values", counts[name])
    first = race({"cora": ours.encrypt_values}, 1, counts)
    encryption = race(turns(libraries, "encrypt_values"), effort.repeats, counts)
    decryption = race(turns(libraries, "decrypt_values"), 1, counts)
    for name, library in libraries.items():
        if library("largest_error").result > 2 * ARRAY_RESOLUTION:
            raise RuntimeError(f"{name} gave a wrong array")
    sizes = {name: library("bytes_per_value").result for name, library in libraries.items()}
    note = f"sf-heu with its batch encoder, on 1 value in {_SLOW_SHARE}; tenseal's CKKS is approximate"
    yield Race(f"encrypting {effort.floats:,} floats, per value", encryption, note, sizes)
    yield Race("the first such array, with its table", first)
    yield Race("decrypting them, per value", decryption)
