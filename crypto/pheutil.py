"""Keys and numbers in the JSON of python-paillier's `pheutil`. It does not import phe."""

import base64
import contextlib
import json
from dataclasses import dataclass
from fractions import Fraction
from typing import SupportsIndex

from gmpy2 import mpz

from cora.common.errors import CoraError
from cora.crypto.errors import InvalidCiphertext, InvalidKey, OutOfRange
from cora.crypto.paillier import Ciphertext, PrivateKey, PublicKey
from cora.crypto.raw import MAX_KEY_BITS

_BASE = 16
_EXPONENT = -32  # the one that pheutil writes
_WIDEST_EXPONENT_GAP = 64  # bridging it lengthens a plaintext by 256 bits, which leaves room for any float


@dataclass(frozen=True)
class Scaled:
    """Stands for the plaintext times 16 to the power of `exponent`. Supports `+`, `-`, `sum`, and `*` by integers."""

    ciphertext: Ciphertext
    exponent: int = 0

    def __add__(self, other: Scaled | float | Fraction) -> Scaled:
        if not isinstance(other, Scaled):
            other = encrypt(self.ciphertext.key, other)
        finer, coarser = sorted([self, other], key=lambda number: number.exponent)
        gap = coarser.exponent - finer.exponent
        if gap > _WIDEST_EXPONENT_GAP:
            raise OutOfRange(f"numbers scaled by 16^{self.exponent} and 16^{other.exponent} could overflow if added")
        aligned = coarser.ciphertext * _BASE**gap if gap else coarser.ciphertext
        return Scaled(finer.ciphertext + aligned, finer.exponent)

    __radd__ = __add__

    def __neg__(self) -> Scaled:
        return Scaled(-self.ciphertext, self.exponent)

    def __sub__(self, other: Scaled | float | Fraction) -> Scaled:
        return self + -other

    def __mul__(self, factor: SupportsIndex) -> Scaled:
        return Scaled(self.ciphertext * factor, self.exponent)

    __rmul__ = __mul__


def encrypt(key: PublicKey, value: int | float | Fraction) -> Scaled:
    """With pheutil's own scale, so that the result adds to its ciphertexts."""
    try:
        return Scaled(key.encrypt(round(Fraction(value) * _BASE**-_EXPONENT)), _EXPONENT)
    except OverflowError, ValueError:
        raise OutOfRange(f"{value} is beyond the range of this key") from None


def decrypt(key: PrivateKey, number: Scaled) -> Fraction:
    return key.decrypt(number.ciphertext) * Fraction(_BASE) ** number.exponent


def dumps(item: PublicKey | PrivateKey | Ciphertext | Scaled) -> str:
    if isinstance(item, PublicKey):
        return json.dumps(_public_fields(item))
    if isinstance(item, PrivateKey):
        primes = {"p": _encoded(item.p), "q": _encoded(item.q)}
        named = {"pub": _public_fields(item.public), "kid": item.public.fingerprint.hex()}
        return json.dumps({"kty": "DAJ", "key_ops": ["decrypt"], **primes, **named})
    number = item if isinstance(item, Scaled) else Scaled(item)
    return json.dumps({"v": mpz(int(number.ciphertext)).digits(), "e": number.exponent})


def load_public_key(text: str | bytes) -> PublicKey:
    """From a public key's JSON, or a private key's."""
    fields = _fields(text, InvalidKey)
    return _public_key(fields.get("pub", fields))


def load_private_key(text: str | bytes) -> PrivateKey:
    fields = _fields(text, InvalidKey)
    return PrivateKey(_public_key(fields.get("pub", fields)), _decoded(fields, "p"), _decoded(fields, "q"))


def load_number(text: str | bytes, key: PublicKey) -> Scaled:
    """The format does not name its key, so nothing can tell if `key` is the wrong one."""
    fields = _fields(text, InvalidCiphertext)
    value, exponent = str(fields.get("v")), fields.get("e")
    if not (value.isascii() and value.isdigit() and type(exponent) is int and abs(exponent) <= MAX_KEY_BITS):
        raise InvalidCiphertext('an encrypted number is {"v": "<digits>", "e": <exponent>}')
    return Scaled(key.ciphertext(mpz(value)), exponent)


def _fields(text: str | bytes, error: type[CoraError]) -> dict[str, object]:
    try:
        fields = json.loads(text)
    except (ValueError, RecursionError) as cause:
        raise error(f"not JSON: {cause}") from None
    if not isinstance(fields, dict):
        raise error("not a JSON object")
    return fields


def _public_fields(key: PublicKey) -> dict[str, object]:
    """pheutil ignores `hs`, which keeps our own keys fast after the trip."""
    fields: dict[str, object] = {
        "kty": "DAJ",
        "alg": "PAI-GN1",
        "key_ops": ["encrypt"],
        "n": _encoded(key.n),
        "kid": key.fingerprint.hex(),
    }
    return fields | ({"hs": _encoded(key.hs)} if key.hs else {})


def _public_key(fields: object) -> PublicKey:
    if not isinstance(fields, dict) or (fields.get("kty"), fields.get("alg")) != ("DAJ", "PAI-GN1"):
        raise InvalidKey('a Paillier key has "kty": "DAJ" and "alg": "PAI-GN1"')
    return PublicKey(_decoded(fields, "n"), _decoded(fields, "hs") if "hs" in fields else None)


def _encoded(number: int) -> str:
    return base64.urlsafe_b64encode(number.to_bytes((number.bit_length() + 7) // 8)).decode().rstrip("=")


def _decoded(fields: dict[str, object], name: str) -> int:
    if isinstance(text := fields.get(name), str):
        with contextlib.suppress(ValueError):
            return int.from_bytes(base64.urlsafe_b64decode(text + "=="))
    raise InvalidKey(f"the key has no {name!r} in base64url")
