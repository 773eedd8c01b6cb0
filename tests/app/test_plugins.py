import importlib
import sys

import pytest

from cora import CoraError, Plan, Task
from support import TEMPERATURE, cora, rows

MODULE = """
import dataclasses

import cora
from cora.nodes.attacks import Attack
from cora.protocols.published import Sum


class Count(cora.Estimator):
    def conclude(self, first, second):
        return cora.Verdict(first.size + second.size, None)


count = cora.Protocol("count", Sum, Count)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Silence(Attack):
    def tamper(self, readings, scene):
        return readings * float("nan") if self.strength(scene.round, scene.rounds) else readings
"""
SIMULATE = "simulate", "--nodes", 10, "--rounds", 4, "--engine", "plain"


@pytest.fixture(autouse=True)
def own_module(tmp_path, monkeypatch):
    (tmp_path / "plugged.py").write_text(MODULE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    importlib.invalidate_caches()
    yield
    sys.modules.pop("plugged", None)


def task(protocol):
    return Task(channels=(TEMPERATURE,), station=bytes(32), max_nodes=6, protocol=protocol)


def test_a_module_in_the_current_folder_serves_as_protocol_and_attacker():
    table = rows(*SIMULATE, "--protocol", "plugged:count", "--attack", "plugged:Silence", "--attacked", 3)
    assert table["estimate"].tolist() == [10, 10, 7, 7]
    assert "no cora.Protocol" in cora(*SIMULATE, "--protocol", "plugged:Count", ok=False).stderr


def test_entry_points_go_by_their_names(tmp_path, monkeypatch):
    (installed := tmp_path / "plugged-1.dist-info").mkdir()
    (installed / "METADATA").write_text("Name: plugged\nVersion: 1\n")
    (installed / "entry_points.txt").write_text(
        "[cora.protocols]\nheads = plugged:count\n[cora.attacks]\nmute = plugged:Silence"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert rows(*SIMULATE, "--protocol", "heads", "--attack", "mute")["estimate"].tolist() == [10, 10, 8, 8]
    assert Plan(task("heads")).protocol.name == "heads"


def test_a_task_never_imports_what_it_names(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(CoraError, match="unknown protocol"):
        Plan(task("plugged:count"))
    assert "plugged" not in sys.modules
    assert Plan(task("count"), "plugged:count").protocol.name == "count"
    with pytest.raises(CoraError, match="is 'cora', not 'count'"):
        Plan(task("cora"), "plugged:count")
