"""Files that hold a party's secrets: private to their owner, and optionally under a passphrase."""

import os
from collections.abc import Callable
from pathlib import Path

import msgspec
from cryptography.hazmat.primitives.kdf.scrypt import Scrypt

from cora.common.files import write_file
from cora.crypto.errors import BadSeal, InvalidKey
from cora.crypto.links import Link
from cora.parties.cards import Secrets

FORMAT = 1

Passphrase = Callable[[], str]  # asked only if a file needs one


class _KeyFile(msgspec.Struct, omit_defaults=True):
    format: int
    secrets: Secrets | None = None
    salt: bytes = b""
    sealed: bytes = b""


def _lock(passphrase: str, salt: bytes) -> Link:
    # OWASP's setting for 16 MB, which a small device can spare.
    return Link(Scrypt(salt, 32, n=2**14, r=8, p=5).derive(passphrase.encode()))


def write_secrets(path: Path, secrets: Secrets, passphrase: str | None = None, *, replace: bool = False) -> None:
    stored = _KeyFile(FORMAT, secrets)
    if passphrase is not None:
        if not passphrase:
            raise InvalidKey("the passphrase is empty")
        salt = os.urandom(16)
        stored = _KeyFile(FORMAT, None, salt, _lock(passphrase, salt).seal(msgspec.json.encode(secrets), b""))
    write_file(path, msgspec.json.encode(stored), mode=0o600, replace=replace)


def read_secrets(path: Path, passphrase: Passphrase) -> tuple[Secrets, bool]:
    """The secrets, and whether they were under a passphrase."""
    if path.stat().st_mode & 0o077:
        raise InvalidKey(f"other users can read {path}; run chmod 600 on it")
    try:
        stored = msgspec.json.decode(path.read_bytes(), type=_KeyFile)
        if stored.format != FORMAT:
            raise InvalidKey(f"{path} has format {stored.format}, and this release reads format {FORMAT}")
        if stored.secrets:
            return stored.secrets, False
        return msgspec.json.decode(_lock(passphrase(), stored.salt).open(stored.sealed, b""), type=Secrets), True
    except msgspec.DecodeError, UnicodeDecodeError:
        raise InvalidKey(f"{path} is damaged, or no key file") from None
    except BadSeal:
        raise InvalidKey(f"the passphrase does not open {path}") from None
