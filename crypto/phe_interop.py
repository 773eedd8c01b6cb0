"""The one module that imports python-paillier, which is GPLv3. It is loaded only when asked for."""

from phe import EncryptedNumber, PaillierPrivateKey, PaillierPublicKey, generate_paillier_keypair

__all__ = [
    "EncryptedNumber",
    "PaillierPrivateKey",
    "PaillierPublicKey",
    "encrypted_number",
    "generate",
    "private_key",
    "public_key",
]


def generate(bits: int) -> PaillierPrivateKey:
    return generate_paillier_keypair(n_length=bits)[1]


def public_key(n: int) -> PaillierPublicKey:
    return PaillierPublicKey(n)


def private_key(p: int, q: int) -> PaillierPrivateKey:
    return PaillierPrivateKey(public_key(p * q), p, q)


def encrypted_number(key: PaillierPublicKey, value: int) -> EncryptedNumber:
    return EncryptedNumber(key, value)
