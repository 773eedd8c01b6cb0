import json

import pytest

from cora.benchmarks import peers
from support import cora


def test_the_benchmark_runs_and_names_missing_peers(monkeypatch):
    present = {name: setup for name, setup in peers.installed().items() if name in ("cora", "phe")}
    monkeypatch.setattr(peers, "installed", lambda: present)
    result = cora("bench", "crypto", "--quick", "--key-bits", 2048, "--json")
    assert "Missing: sf-heu, pypaillier" in result.stderr
    measured = {row["work"]: row for row in json.loads(result.stdout)["key_bits"]["2048"]}
    assert measured["bulk encryption"]["speedups"]["phe"] > 1
    assert {"key generation", "decryption", "sum of 100", "verifying a proof, in a batch of 20"} < set(measured)
    assert next(iter(measured)) == "live guarded round of 20 nodes"
    assert measured["live node's encryption"]["bytes"]["cora"] <= 5e6
    assert measured["encrypting 2,000 floats, per value"]["bytes"]["cora"] < 9


def test_the_scale_benchmark_checks_its_sum_and_times_both_ways():
    found = json.loads(cora("bench", "scale", "--nodes", 300, "--workers", 2, "--json").stdout)
    assert [(each["nodes"], each["workers"]) for each in found["rounds"]] == [(300, 2), (300, 1)]
    two, one = (each["seconds"]["median"] for each in found["rounds"])
    assert found["speedup"] == pytest.approx(one / two)


def test_the_tradeoff_labels_what_it_projects(tmp_path):
    cora("bench", "tradeoff", "--quick", "--output", tmp_path)
    found = json.loads((tmp_path / "tradeoff.json").read_text())
    costs = {(row["method"], row["nodes"]): row for row in found["costs"]}
    assert (costs["guarded", 10]["projected"], costs["guarded", 1000]["projected"]) == ([], ["aggregator", "latency"])
    assert costs["guarded", 1000]["report_bytes"] == 58 + 28 + 1 + 512
    assert found["quality"]["guarded"]["error"] < found["quality"]["no encryption"]["error"]
    assert found["quality"]["CORA on phe"]["borrowed_from"] == "cora"
    assert "Projected" in (tmp_path / "tradeoff.html").read_text()
