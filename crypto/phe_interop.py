"""The one module that imports python-paillier, which is GPLv3. It is loaded only when asked for."""

from typing import Any

import phe


def generate(bits: int) -> Any:
    return phe.generate_paillier_keypair(n_length=bits)[1]


def public_key(n: int) -> Any:
    return phe.PaillierPublicKey(n)


def private_key(p: int, q: int) -> Any:
    return phe.PaillierPrivateKey(public_key(p * q), p, q)


def encrypted_number(key: Any, value: int) -> Any:
    return phe.EncryptedNumber(key, value)
