"""Paillier encryption of signed integers. Start with `generate_keypair`.

Sealed links and signatures are in `cora.crypto.links`, slot packing in `cora.crypto.packing`.
"""

from cora.common.errors import CoraError
from cora.crypto.errors import InvalidCiphertext, InvalidKey, KeyMismatch, OutOfRange
from cora.crypto.keygen import generate_keypair
from cora.crypto.paillier import Ciphertext, PrivateKey, PublicKey

__all__ = [
    "Ciphertext",
    "CoraError",
    "InvalidCiphertext",
    "InvalidKey",
    "KeyMismatch",
    "OutOfRange",
    "PrivateKey",
    "PublicKey",
    "generate_keypair",
]
