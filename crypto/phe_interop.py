"""The one module that imports python-paillier, which is GPLv3. It is loaded only when asked for."""

from phe import EncryptedNumber, PaillierPrivateKey, PaillierPublicKey, generate_paillier_keypair

__all__ = ["EncryptedNumber", "PaillierPrivateKey", "PaillierPublicKey", "generate"]


def generate(bits: int) -> PaillierPrivateKey:
    return generate_paillier_keypair(n_length=bits)[1]
