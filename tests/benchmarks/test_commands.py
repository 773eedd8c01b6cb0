import json

import numpy as np
import pytest

from cora.benchmarks import resilience
from support import cora


def test_the_benchmark_runs_and_names_missing_peers():
    result = cora("bench", "crypto", "--quick", "--key-bits", 2048, "--json")
    assert "Missing: sf-heu, pypaillier" in result.stderr
    measured = {row["work"]: row for row in json.loads(result.stdout)["key_bits"]["2048"]}
    assert measured["bulk encryption"]["speedups"]["phe"] > 1
    assert {"key generation", "decryption", "sum of 100", "verifying a proof, in a batch of 20"} < set(measured)
    assert next(iter(measured)) == "live guarded round of 20 nodes"
    assert measured["live node's encryption"]["bytes"]["cora"] <= 5e6
    assert measured["encrypting 2,000 floats, per value"]["bytes"]["cora"] < 9


def test_prio3_is_timed_by_a_program_that_the_user_names(tmp_path):
    (program := tmp_path / "peer").write_text(f'#!/bin/sh\necho "$@" >>"{tmp_path}/asked"\necho 2000 500 800 96\n')
    program.chmod(0o700)
    command = "bench", "prio3", "--program", program, "--entries", 200, "--repeats", 1
    rows = {row["work"]: row for row in json.loads(cora(*command, "--json").stdout)["rows"]}
    assert (tmp_path / "asked").read_text().splitlines()[-2:] == ["sum 2000", "vec 2 200 16 51"]
    assert rows["200 entries: node"]["bytes"]["Prio3"] == 800
    assert rows["one number: checking a report"]["seconds"]["Prio3"]["median"] == 0.5
    program.write_text("#!/bin/sh\necho no\n")
    assert "did not print four figures" in cora(*command, ok=False).stderr


def test_the_scale_benchmark_checks_its_sum_and_times_both_ways():
    found = json.loads(cora("bench", "scale", "--nodes", 300, "--workers", 2, "--json").stdout)
    assert [(each["nodes"], each["workers"]) for each in found["rounds"]] == [(300, 2), (300, 1)]
    two, one = (each["seconds"]["median"] for each in found["rounds"])
    assert found["speedup"] == pytest.approx(one / two)


def test_the_scale_benchmark_takes_any_protocol():
    said = cora("bench", "scale", "--nodes", 12, "--workers", 1, "--protocol", "weighted").stdout
    assert "One round of weighted" in said


def test_the_tradeoff_has_live_figures_first_and_labels_what_it_projects(tmp_path, monkeypatch):
    monkeypatch.setattr(
        resilience, "simulated_logs", lambda seed: {"": np.random.default_rng(0).normal(size=(340, 10))}
    )
    cora("bench", "tradeoff", "--quick", "--workers", 1, "--protocol", "guarded", "--output", tmp_path)
    found = json.loads((tmp_path / "tradeoff.json").read_text())
    costs = {
        (row["setup"]["proofs"], row["nodes"]): row for row in found["costs"] if row["setup"]["method"] == "guarded"
    }
    assert found["costs"][0] == costs[True, 6]
    assert [costs[True, nodes]["projected"] for nodes in (6, 12, 1000)] == [False, False, True]
    assert costs[False, 1000]["report_bytes"] == 58 + 28 + 9 + 512 < costs[True, 1000]["report_bytes"]
    assert costs[False, 1000]["round_bytes"] - costs[False, 12]["round_bytes"] == pytest.approx(988 * 599, rel=0.02)
    guarded, mean = (found["quality"][method]["errors"] for method in ("guarded", "plaintext mean"))
    assert guarded["average"] < mean["average"]
    assert 0 < guarded[resilience.LYING] < 5
    assert found["quality"]["sums on python-paillier"]["borrowed_from"] == "cora"
    assert "no limit" in (tmp_path / "tradeoff.html").read_text()
