"""Finds a protocol or an attacker by name: built in, installed as an entry point, or named as MODULE:OBJECT."""

import os
import pkgutil
import sys
from collections.abc import Mapping
from typing import NamedTuple
lazy from importlib.metadata import entry_points

from cora.common.errors import CoraError


class Registry(NamedTuple):
    kind: str  # its entry points are in the group `cora.<kind>s`
    built_in: Mapping[str, str]  # each name's MODULE:OBJECT, so that nothing is imported until it is used

    def installed(self, name: str) -> object:
        """Safe for a name that came from someone else: it reaches only what this machine's owner has installed."""
        if name in self.built_in:
            return pkgutil.resolve_name(self.built_in[name])

        offered = entry_points(group=f"cora.{self.kind}s")
        if name not in offered.names:
            names = ", ".join([*self.built_in, *sorted(offered.names)])
            raise CoraError(f"unknown {self.kind} {name!r}; choose from {names}, or give your own as MODULE:OBJECT")
        return offered[name].load()

    def find(self, name: str) -> object:
        """For a name that the user gave. A module may also be in the current folder."""
        if ":" not in name:
            return self.installed(name)
        if os.getcwd() not in sys.path:
            sys.path.append(os.getcwd())
        try:
            return pkgutil.resolve_name(name)
        except (ImportError, AttributeError, ValueError) as error:
            raise CoraError(f"cannot load the {self.kind} {name!r}: {error}") from None
