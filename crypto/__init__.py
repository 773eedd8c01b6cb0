"""Paillier encryption of signed integers and arrays, with range proofs. Start with `generate_keypair`.

Sealed links and signatures are in `cora.crypto.links`, slot packing in `cora.crypto.packing`.
"""

from cora.common.errors import CoraError
from cora.crypto.arrays import EncryptedArray
from cora.crypto.errors import ArrayMismatch, InvalidCiphertext, InvalidKey, InvalidProof, KeyMismatch, OutOfRange
from cora.crypto.paillier import Ciphertext, PrivateKey, PublicKey, generate_keypair
from cora.crypto.proofs.ranges import IntegerRange

__all__ = [
    "ArrayMismatch",
    "Ciphertext",
    "CoraError",
    "EncryptedArray",
    "IntegerRange",
    "InvalidCiphertext",
    "InvalidKey",
    "InvalidProof",
    "KeyMismatch",
    "OutOfRange",
    "PrivateKey",
    "PublicKey",
    "generate_keypair",
]
