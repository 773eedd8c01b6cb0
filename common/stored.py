from typing import Any, Self

import msgspec

from cora.common.errors import CoraError


class Stored(msgspec.Struct, frozen=True):
    """A value that turns into bytes and back, as JSON."""

    def __bytes__(self) -> bytes:
        return msgspec.json.encode(self)

    @classmethod
    def migrated(cls, fields: dict[str, Any]) -> dict[str, Any]:
        """Today's fields, from those of any released format."""
        return fields

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        try:
            return msgspec.convert(cls.migrated(msgspec.json.decode(data, type=dict)), cls, str_keys=True)
        except (msgspec.DecodeError, ValueError, RecursionError, TypeError, KeyError, AttributeError) as error:
            raise CoraError(f"these bytes are no {cls.__name__}: {error}") from None
