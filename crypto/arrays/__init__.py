"""numpy arrays under Paillier, with many values in each ciphertext. Only encrypting and decrypting load numpy."""

from cora.crypto.arrays.array import EncryptedArray
from cora.crypto.arrays.scale import Scale

__all__ = ["EncryptedArray", "Scale"]
