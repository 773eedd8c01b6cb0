"""An array of floats, as in a model update. Each library uses its own packing."""

import functools
from collections.abc import Iterator

import numpy as np

from cora.benchmarks.peers import ARRAY_RESOLUTION, array_libraries
from cora.benchmarks.speed.rows import Effort, Row
from cora.benchmarks.timing import race
from cora.crypto import PrivateKey, PublicKey

_SLOW_SHARE = 100  # sf-heu would take minutes, so it gets one value in this many


def measure(key: PrivateKey, effort: Effort) -> Iterator[Row]:
    # A key of its own builds only the table that this work earns.
    libraries = array_libraries(PrivateKey(PublicKey.from_bytes(bytes(key.public)), key.p, key.q))
    floats = np.random.default_rng().uniform(-1, 1, effort.floats)
    values = {name: floats[: len(floats) // _SLOW_SHARE] if name == "sf-heu" else floats for name in libraries}
    counts = {name: len(own) for name, own in values.items()}
    encrypted, decrypted = {}, {}

    def encrypt(name: str) -> None:
        encrypted[name] = libraries[name].encrypt(values[name])

    def decrypt(name: str) -> None:
        decrypted[name] = libraries[name].decrypt(encrypted[name])

    encryptions = {name: functools.partial(encrypt, name) for name in libraries}
    first = race({"cora": encryptions["cora"]}, 1, counts)
    encryption = race(encryptions, effort.repeats, counts)
    decryption = race({name: functools.partial(decrypt, name) for name in libraries}, 1, counts)
    for name, own in values.items():
        if np.abs(decrypted[name] - own).max() > 2 * ARRAY_RESOLUTION:
            raise RuntimeError(f"{name} gave a wrong array")
    sizes = {name: each.size(encrypted[name]) / counts[name] for name, each in libraries.items()}
    note = f"sf-heu with its batch encoder, on 1 value in {_SLOW_SHARE}; tenseal's CKKS is approximate"
    yield Row(f"encrypting {len(floats):,} floats, per value", encryption, note, sizes)
    yield Row("the first such array, with its table", first)
    yield Row("decrypting them, per value", decryption)
