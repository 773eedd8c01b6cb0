"""Keys and numbers in the JSON of python-paillier's `pheutil`. It does not import phe."""

import base64
import json
from fractions import Fraction
from typing import Any, NamedTuple

from gmpy2 import mpz

from cora.common.errors import CoraError
from cora.crypto.errors import InvalidCiphertext, InvalidKey, OutOfRange
from cora.crypto.paillier import MAX_KEY_BITS, Ciphertext, PrivateKey, PublicKey

_BASE = 16
_EXPONENT = -32  # the one that pheutil writes


class Scaled(NamedTuple):
    """Stands for the plaintext times 16 to the power of `exponent`. Ciphertexts with equal exponents add."""

    ciphertext: Ciphertext
    exponent: int = 0


def encrypt(key: PublicKey, value: int | float | Fraction) -> Scaled:
    """With pheutil's own scale, so that the result adds to its ciphertexts."""
    try:
        return Scaled(key.encrypt(round(Fraction(value) * _BASE**-_EXPONENT)), _EXPONENT)
    except (OverflowError, ValueError):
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
    ciphertext, exponent = item if isinstance(item, Scaled) else Scaled(item)
    return json.dumps({"v": mpz(int(ciphertext)).digits(), "e": exponent})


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


def _fields(text: str | bytes, error: type[CoraError]) -> dict[str, Any]:
    try:
        fields = json.loads(text)
    except (ValueError, RecursionError) as cause:
        raise error(f"not JSON: {cause}") from None
    if not isinstance(fields, dict):
        raise error("not a JSON object")
    return fields


def _public_fields(key: PublicKey) -> dict[str, Any]:
    """pheutil ignores `hs`, which keeps our own keys fast after the trip."""
    fields = {
        "kty": "DAJ",
        "alg": "PAI-GN1",
        "key_ops": ["encrypt"],
        "n": _encoded(key.n),
        "kid": key.fingerprint.hex(),
    }
    return fields | ({"hs": _encoded(key.hs)} if key.hs else {})


def _public_key(fields: Any) -> PublicKey:
    if not isinstance(fields, dict) or (fields.get("kty"), fields.get("alg")) != ("DAJ", "PAI-GN1"):
        raise InvalidKey('a Paillier key has "kty": "DAJ" and "alg": "PAI-GN1"')
    return PublicKey(_decoded(fields, "n"), _decoded(fields, "hs") if "hs" in fields else None)


def _encoded(number: int) -> str:
    return base64.urlsafe_b64encode(number.to_bytes((number.bit_length() + 7) // 8)).decode().rstrip("=")


def _decoded(fields: dict[str, Any], name: str) -> int:
    try:
        return int.from_bytes(base64.urlsafe_b64decode(fields[name] + "=="))
    except (KeyError, TypeError, ValueError):
        raise InvalidKey(f"the key has no {name!r} in base64url") from None
