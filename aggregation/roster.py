"""The station's own list of the nodes that may count. Its hash is in each signed announcement."""

import hashlib
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from cora.aggregation.task import Task
from cora.aggregation.wire import sender_id
from cora.common.errors import CoraError


class Member(NamedTuple):
    key: bytes  # verifies the node's signatures
    group: str = ""


class Roster:
    """Its bytes hold the nodes' ids, and not their names."""

    def __init__(self, members: Mapping[str, Member] | None = None) -> None:
        self._take({sender_id(name): member for name, member in (members or {}).items()})
        if len(self.members) < len(members or {}):
            raise CoraError("two nodes' names have the same hash; rename one")

    def _take(self, members: dict[bytes, Member]) -> None:
        self.members, self.sizes = members, Counter(member.group for member in members.values())
        self.groups = set(self.sizes)
        self._bytes = msgspec.msgpack.encode(dict(sorted(members.items()))) if members else b""
        self.digest = hashlib.sha256(self._bytes).digest()

    def __bytes__(self) -> bytes:
        return self._bytes

    @classmethod
    def from_bytes(cls, data: bytes) -> Roster:
        roster = cls()
        try:
            roster._take(msgspec.msgpack.decode(data, type=dict[bytes, Member]) if data else {})
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise CoraError(f"the roster is malformed: {error}") from None
        return roster

    def check(self, task: Task) -> None:
        if len(self.members) > task.max_nodes:
            raise CoraError(f"the roster has {len(self.members):,} nodes, and the task has room for {task.max_nodes:,}")
        if unknown := self.groups - {"", *task.groups}:
            raise CoraError(f"the roster has the group {min(unknown)!r}, and the task does not")
        if task.proofs and any(len(member.key) != 32 for member in self.members.values()):
            raise CoraError("a node's public signing key has 32 bytes")

    def group(self, node: bytes) -> str:
        member = self.members.get(node)
        return member.group if member else ""
