"""A program that follows the released docs keeps working. The examples come from the repository's history."""

import re
import runpy
import subprocess

import pytest

from support import ROOT, lacking

RELEASE = "10e17cc"
WIRED_BY_HAND = "cora.Station("  # format 2 changed that; the changelog has the step


def released(path):
    shown = subprocess.run(["git", "-C", ROOT, "show", f"{RELEASE}:{path}"], capture_output=True, encoding="utf-8")
    if shown.returncode:
        lacking(f"needs commit {RELEASE} in the repository's history")
    return shown.stdout


@pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md", "docs/library.md"])
def test_the_released_python_examples_run_unchanged(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"^```python\n(.*?)^```", released(page), re.MULTILINE | re.DOTALL)
    kept, names = [code for code in blocks if WIRED_BY_HAND not in code], {}
    assert len(kept) >= max(len(blocks) - 1, 1)
    for code in kept:
        exec(code, names)


def test_the_released_example_runs_unchanged(tmp_path, capsys):
    (script := tmp_path / "example.py").write_text(released("examples/weighted_mean.py"))
    runpy.run_path(script, run_name="__main__")
    assert "variance" in capsys.readouterr().out
