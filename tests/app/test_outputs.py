import json
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from support import cora, rows

NAMES = ["=1+1", "<script>alert(1)</script>"]


@pytest.fixture
def log(tmp_path):
    values = np.random.default_rng(0).normal(20, 1, (120, 8, 2))
    values[80:, 1] += 90
    sensors = [*NAMES, *"abcdef"]
    index = pd.MultiIndex.from_product(
        [pd.date_range("2024-01-01", periods=120, freq="h"), sensors, NAMES], names=["time", "sensor", "quantity"]
    )
    pd.Series(values.ravel(), index, name="value").to_csv(path := tmp_path / "log.csv")
    return path


def test_every_format_holds_the_same_rows(log, tmp_path):
    run = ("run", log, "--engine", "plain", "--seed", 1)
    table = rows(*run)
    assert set(table["channel"]) == {"'=1+1", NAMES[1]}
    for suffix in ("jsonl", "parquet"):
        assert cora(*run, "--output", tmp_path / f"out.{suffix}").stdout == ""
    lines = pd.DataFrame(map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines()))
    for other in (lines, pd.read_parquet(tmp_path / "out.parquet")):
        assert set(other["channel"]) == set(NAMES)
        assert other["estimate"].tolist() == pytest.approx(table["estimate"].tolist(), rel=1e-14)
        assert pd.to_datetime(other["time"]).tolist() == pd.to_datetime(table["time"]).tolist()


def test_a_log_is_replayed_under_attack(log):
    run = ("run", log, "--engine", "plain", "--protocol", "cora", "--channel", "=1+1")
    clean, attacked = rows(*run), rows(*run, "--attack", "offset", "--attacked", 2, "--offset", -8, "--attack-from", 50)
    assert (attacked["mean"] - clean["mean"]).tolist() == pytest.approx([0] * 50 + [-2] * 70)
    assert "RMS error" in cora(*run, "--attack", "stuck").stderr


def test_a_report_survives_rounds_without_answers(tmp_path):
    cora("simulate", "--nodes", 6, "--rounds", 1, "--attack", "knockout", "--report", tmp_path / "page.html")
    assert not re.search(r"\bnan\b", (tmp_path / "page.html").read_text().partition("<main>")[2], re.IGNORECASE)


def test_an_interrupted_write_leaves_the_old_file(log, tmp_path, monkeypatch):
    def interrupted(*_, **__):
        raise KeyboardInterrupt

    (output := tmp_path / "out.csv").write_text("old")
    monkeypatch.setattr(pd.DataFrame, "to_csv", interrupted)
    cora("run", log, "--engine", "plain", "--output", output, ok=False)
    assert output.read_text() == "old"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["log.csv", "out.csv"]


def test_the_log_is_never_overwritten(log):
    assert "also an input" in cora("run", log, "--output", log, ok=False).stderr


def shell(line, log):
    script = f'cora() {{ {sys.executable} -m cora "$@"; }}; {line}'
    return subprocess.run(["bash", "-c", script], cwd=log.parent, capture_output=True, text=True)


def test_nor_is_it_as_standard_input(log):
    before = log.read_bytes()
    assert "also an input" in shell("cora run - --output log.csv < log.csv", log).stderr
    assert log.read_bytes() == before


def test_an_open_stream_is_added_to(log):
    shell("echo before > app.log; cora run log.csv --engine plain --output /dev/stdout >> app.log", log)
    assert log.with_name("app.log").read_text().startswith("before\ntime,channel")


def test_a_job_too_large_for_the_machine_is_refused(monkeypatch):
    assert "at most 100,000,000" in cora("simulate", "--nodes", 10**9, ok=False).stderr
    monkeypatch.setattr("cora.api.replay", lambda *_: np.empty(2**59))
    assert "too little memory" in cora("simulate", ok=False).stderr


def test_groups_are_on_the_page_and_their_names_are_no_formulas(tmp_path):
    groups = "--group", "+north=[0-5]", "--group", "<i>south=[6-9]*", "--group", "<i>south=1?"
    options = "--nodes", 12, "--rounds", 5, "--engine", "plain", "--protocol", "cora"
    table = rows("simulate", *options, *groups, "--report", tmp_path / "page.html")
    assert set(table["group"].dropna()) == {"'+north", "<i>south"}
    assert '<td class="name">&lt;i&gt;south</td>' in (tmp_path / "page.html").read_text()
