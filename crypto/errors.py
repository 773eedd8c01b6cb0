"""What can be wrong with a key, a ciphertext, a proof or a seal."""

from cora.common.errors import CoraError


class InvalidKey(CoraError):
    """A key is malformed, or its size is not allowed."""


class InvalidCiphertext(CoraError):
    """A value is no ciphertext under the key."""


class KeyMismatch(CoraError):
    """A ciphertext belongs to another key."""


class OutOfRange(CoraError):
    """An integer does not fit its key or slot."""


class BadSeal(CoraError):
    """A seal or signature does not verify."""


class InvalidProof(CoraError):
    """A proof is malformed, or does not hold."""


class ArrayMismatch(CoraError):
    """Two encrypted arrays differ in shape or scale."""
