"""Reads the logs that people have. `log.py` lists the steps, and docs/files.md states the rules."""

from cora.logs.hints import Hints, LogError, Wishes
lazy from cora.logs.log import Input, Log, load  # so that the command line starts without pandas

__all__ = ["Hints", "Input", "Log", "LogError", "Wishes", "load"]
