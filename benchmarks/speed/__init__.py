"""`cora bench crypto`: Cora beside other libraries, on one core, in one run."""

from collections.abc import Iterator

from cora.benchmarks.peer_worker import Integers
from cora.benchmarks.peers import Peers, local, phe_integers
from cora.benchmarks.speed import bulk, live
from cora.benchmarks.timing import Effort, Figure, Race, race
from cora.crypto import generate_keypair


def measure(bits: int, effort: Effort, peers: Peers) -> Iterator[Race]:
    """What a live deployment pays comes first, and then what bulk work gains from a large table."""
    generation = race({"cora": lambda: generate_keypair(bits), "phe": lambda: phe_integers(bits)}, effort.repeats)
    others = peers.set_up(Integers, bits)
    generation |= {name: Figure.of([peers.setup_seconds[name]]) for name in others}
    others = {"phe": local(phe_integers(bits)), **others}
    _, key = generate_keypair(bits)
    yield from live.measure(key, others, effort)
    yield Race("key generation", generation, "one sample for sf-heu and pypaillier, with their tables")
    yield from bulk.integers(key, others, effort)
    yield from bulk.replayed_rounds(key, effort)
    yield from bulk.arrays(key, peers, effort)
