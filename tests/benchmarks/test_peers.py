"""The worker runs here under this Python, on a stand-in for pypaillier that does not encrypt."""

import ast
import shlex
import sys
from pathlib import Path

import pytest

from cora.benchmarks import peer_worker
from cora.benchmarks.peer_worker import Integers
from cora.benchmarks.peers import open_peers, turns
from cora.benchmarks.timing import race
from cora.common.errors import CoraError
from support import cora

STAND_IN = """
import time

def generate_keypair(bits):
    print("a library's log must not pass for a reply", flush=True)
    return None, None

def encrypt_many(public, values):
    return [value.to_bytes(8) for value in values]

def add_many(public, ciphertexts):
    began = time.process_time()
    while time.process_time() < began + 0.05:
        pass
    return sum(map(int.from_bytes, ciphertexts))

def decrypt(private, total):
    return total
"""


@pytest.fixture
def peers(tmp_path, monkeypatch):
    (tmp_path / "paillier.py").write_text(STAND_IN)
    (tmp_path / "pypaillier-0.8.dist-info").mkdir()
    (tmp_path / "pypaillier-0.8.dist-info" / "METADATA").write_text("Name: pypaillier\nVersion: 0.8\n")
    (tmp_path / "uv").write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} "$3"\n')
    (tmp_path / "uv").chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with open_peers(wanted=True) as opened:
        yield opened


def test_a_race_counts_the_workers_own_time(peers):
    assert (peers.versions["pypaillier"], peers.missing) == ("0.8", ["sf-heu", "tenseal"])
    libraries = peers.set_up(Integers, 2048)
    libraries["pypaillier"]("encrypt_values", [1, 2, 3])
    assert race(turns(libraries, "add_terms"), 1)["pypaillier"].median >= 0.05
    assert libraries["pypaillier"]("decrypt_total").result == 6


def test_a_worker_that_fails_is_named(peers):
    with pytest.raises(CoraError, match="other libraries ended"):
        peers.set_up(Integers, 2048)["pypaillier"]("encrypt_values", [-1])


def test_without_uv_the_option_says_what_it_needs(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "--peers needs uv" in cora("bench", "crypto", "--peers", ok=False).stderr


def test_the_worker_is_python_3_11_and_stands_alone():
    tree = ast.parse(Path(peer_worker.__file__).read_text("utf-8"), feature_version=(3, 11))
    assert not [node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom) and node.module.startswith("cora")]
