"""Cover: noise that hides what a node added to a total, when it stops or starts reporting.

Each node has lasting secret pieces of noise, and a level that says how many of them are added. A change moves the
level by all the pieces, and then it fades by one in each released round. The root and the station each keep their own.
"""

import os
from collections.abc import Collection, Mapping

import msgspec
from msgspec.structs import replace

from cora.aggregation.noise import PIECES
from cora.aggregation.task import Task
from cora.aggregation.wire import Cell


class Levels(msgspec.Struct, frozen=True, omit_defaults=True):
    """For one channel and group. The last three fields are the station's bound on what it cannot know of the root's."""

    present: frozenset[bytes] | None = None  # the nodes of the last released round
    levels: dict[bytes, int] = {}  # without those at 0
    doubt: int = 0  # any of `doubted` nodes may have a level this large, from a round that only the root saw
    doubted: int = 0
    unsure: dict[bytes, int] = {}  # likewise for nodes that have changed since

    @property
    def pieces(self) -> int:
        return sum(map(abs, self.levels.values()))

    @property
    def most_pieces_at_root(self) -> int:
        return self.pieces + self.doubt * self.doubted + sum(self.unsure.values())

    def after(self, present: frozenset[bytes], before: frozenset[bytes]) -> Levels:
        changed = present ^ before
        levels = {node: level - 1 if level > 0 else level + 1 for node, level in self.levels.items()}
        for node in changed:
            levels[node] = self.levels.get(node, 0) + (-PIECES if node in present else PIECES)
        unsure = {node: most - 1 for node, most in self.unsure.items()}
        unsure |= {node: PIECES for node in changed if self.doubt or node in unsure}
        return Levels(present, _not_zero(levels), max(self.doubt - 1, 0), self.doubted, _not_zero(unsure))


def _not_zero(levels: dict[bytes, int]) -> dict[bytes, int]:
    return {node: level for node, level in levels.items() if level}


class Cover(msgspec.Struct, frozen=True):
    """Part of a party's stored state. It goes by names, so that it can be carried into changed terms."""

    key: bytes = msgspec.field(default_factory=lambda: os.urandom(32))
    channels: dict[str, dict[str, Levels]] = {}  # by the names of channel and group
    spent: float = 0.0  # epsilon, over all released rounds

    def __repr__(self) -> str:
        return "<Cover>"

    def levels(self, task: Task, cell: Cell) -> Levels:
        return self.channels.get(task.channels[cell.channel].name, {}).get(cell.group) or Levels()

    def after(self, task: Task, released: Mapping[Cell, Collection[bytes]]) -> Cover:
        """After a round that released these nodes' sums."""
        changes = {}
        for cell, nodes in released.items():
            if (channel := task.channels[cell.channel]).grain:
                levels, present = self.levels(task, cell), frozenset(nodes)
                # Only a channel's very first sums have nothing to be compared with; a new group's have.
                first = all(each.present is None for each in self.channels.get(channel.name, {}).values())
                changes[cell] = levels.after(present, present if first else levels.present or frozenset())
        spent = self.spent + task.epsilon if task.epsilon and released else self.spent
        return replace(self, channels=self._with(task, changes), spent=spent)

    def missed(self, task: Task, roster: Collection[bytes]) -> Cover:
        """For the station, after a round that the root may have released although no audited sums arrived."""
        changes = {}
        for number, channel in enumerate(task.channels):
            for group in ("", *task.groups) if channel.grain else ():
                levels = self.levels(task, cell := Cell(group, number))
                nodes = len({*roster, *(levels.present or ()), *levels.levels})
                changes[cell] = replace(levels, doubt=PIECES + 1, doubted=max(nodes, levels.doubt and levels.doubted))
        return replace(self, channels=self._with(task, changes))

    def _with(self, task: Task, changes: Mapping[Cell, Levels]) -> dict[str, dict[str, Levels]]:
        channels = dict(self.channels)
        for cell, levels in changes.items():
            name = task.channels[cell.channel].name
            channels[name] = channels.get(name, {}) | {cell.group: levels}
        return channels
