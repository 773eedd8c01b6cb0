from typing import Self

import msgspec

from cora.common.errors import CoraError


class Stored(msgspec.Struct, frozen=True):
    """A value that turns into bytes and back, as JSON."""

    def __bytes__(self) -> bytes:
        return msgspec.json.encode(self)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        try:
            return msgspec.json.decode(data, type=cls)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise CoraError(f"these bytes are no {cls.__name__}: {error}") from None
