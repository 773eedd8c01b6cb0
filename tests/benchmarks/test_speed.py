import json

from cora.benchmarks import peers
from support import cora


def test_the_benchmark_runs_and_names_missing_peers(monkeypatch):
    present = {name: setup for name, setup in peers.installed().items() if name in ("cora", "phe")}
    monkeypatch.setattr(peers, "installed", lambda: present)
    result = cora("bench", "crypto", "--quick", "--key-bits", 2048, "--json")
    assert "Missing: sf-heu, pypaillier" in result.stderr
    measured = {row["work"]: row for row in json.loads(result.stdout)["key_bits"]["2048"]}
    assert measured["bulk encryption"]["speedups"]["phe"] > 1
    assert {"key generation", "decryption", "sum of 100"} < set(measured)
