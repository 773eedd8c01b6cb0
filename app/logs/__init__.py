"""Reads the logs that people have. `log.py` lists the steps, and docs/files.md states the rules.

All but the options load on first use, so that the command line starts without pandas.
"""

import importlib
from typing import TYPE_CHECKING

from cora.logs.hints import Hints, LogError

__all__ = ["Hints", "Input", "Log", "LogError", "load"]

if TYPE_CHECKING:
    from cora.logs.log import Input, Log, load
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'cora.logs' has no attribute {name!r}")
        return getattr(importlib.import_module("cora.logs.log"), name)
