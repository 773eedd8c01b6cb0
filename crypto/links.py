"""Sealed links (X25519, HKDF, AES-GCM) and signatures (Ed25519)."""

import os

from cryptography.exceptions import InvalidSignature, InvalidTag
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from cora.crypto.errors import BadSeal, InvalidKey

_NONCE_BYTES = 12
SEAL_OVERHEAD = _NONCE_BYTES + 16
SIGNATURE_BYTES = 64


class Link:
    """One direction of one hop. Both ends derive the same link from their `Identity`."""

    __slots__ = ("_cipher", "_key")

    def __init__(self, key: bytes) -> None:
        self._key = key
        self._cipher = AESGCM(key)

    def __reduce__(self) -> tuple[type[Link], tuple[bytes]]:
        return Link, (self._key,)

    def seal(self, body: bytes, context: bytes) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._cipher.encrypt(nonce, body, context)

    def open(self, sealed: bytes, context: bytes) -> bytes:
        try:
            return self._cipher.decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], context)
        except InvalidTag, ValueError:
            raise BadSeal("the seal does not open") from None


class Identity:
    """A party's key for links. Hand out `public`."""

    def __init__(self, secret: bytes | None = None) -> None:
        self._key = X25519PrivateKey.generate() if secret is None else X25519PrivateKey.from_private_bytes(secret)
        self.public = self._key.public_key().public_bytes_raw()

    @property
    def secret(self) -> bytes:
        return self._key.private_bytes_raw()

    def link_to(self, receiver: bytes) -> Link:
        return self._derive(receiver, self.public + receiver)

    def link_from(self, sender: bytes) -> Link:
        return self._derive(sender, sender + self.public)

    def _derive(self, peer: bytes, direction: bytes) -> Link:
        try:
            shared = self._key.exchange(X25519PublicKey.from_public_bytes(peer))
        except ValueError:
            raise InvalidKey("the peer's link key is no usable X25519 key") from None
        return Link(HKDF(SHA256(), 32, salt=None, info=b"cora link 1" + direction).derive(shared))


class Signer:
    """The station's key for announcements. `public` goes into the task."""

    def __init__(self, secret: bytes | None = None) -> None:
        self._key = Ed25519PrivateKey.generate() if secret is None else Ed25519PrivateKey.from_private_bytes(secret)
        self.public = self._key.public_key().public_bytes_raw()

    @property
    def secret(self) -> bytes:
        return self._key.private_bytes_raw()

    def sign(self, message: bytes) -> bytes:
        """The message followed by its signature."""
        return message + self._key.sign(message)


def verify(public: bytes, signed: bytes) -> bytes:
    """The message inside `signed`."""
    message = signed[:-SIGNATURE_BYTES]
    try:
        Ed25519PublicKey.from_public_bytes(public).verify(signed[-SIGNATURE_BYTES:], message)
    except InvalidSignature:
        raise BadSeal("the signature does not verify") from None
    return message
