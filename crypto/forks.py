"""A forked child must not use the random values that its parent has in stock."""

import os
import weakref
from typing import Protocol


class Forgetful(Protocol):
    def forget(self) -> None: ...


_HOLDERS: weakref.WeakSet[Forgetful] = weakref.WeakSet()


def forget_on_fork(holder: Forgetful) -> None:
    _HOLDERS.add(holder)


def _forget_all() -> None:
    for holder in _HOLDERS:
        holder.forget()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_all)
