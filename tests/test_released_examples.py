"""A program that follows the released docs keeps working. The examples come from the repository's history."""

import re
import subprocess
import sys

import pytest

from support import ROOT, lacking

PAGES = {
    "10e17cc": ["README.md", "docs/tutorial.md", "docs/library.md"],
    "fe42d21": [
        "README.md",
        *(f"docs/{name}.md" for name in ("crypto", "devices", "library", "protocols", "statistics", "tutorial")),
    ],
}
SCRIPTS = [
    ("10e17cc", "examples/weighted_mean.py", "variance"),
    ("fe42d21", "examples/weighted_mean.py", "variance"),
    ("fe42d21", "examples/federated_averaging.py", "slope 1.48, intercept -0.50"),
]
WIRED_BY_HAND = "cora.Station("  # format 2 changed that; the changelog has the step


def released(release, path):
    shown = subprocess.run(["git", "-C", ROOT, "show", f"{release}:{path}"], capture_output=True, encoding="utf-8")
    if shown.returncode:
        lacking(f"needs commit {release} in the repository's history")
    return shown.stdout


def today(path):
    return (ROOT / path).read_text("utf-8") if (ROOT / path).exists() else ""


def python_blocks(text):
    return re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(("release", "page"), [(release, page) for release in PAGES for page in PAGES[release]])
def test_the_released_python_examples_run_unchanged(release, page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks, names = python_blocks(released(release, page)), {}
    if release == "10e17cc":
        blocks = [code for code in blocks if WIRED_BY_HAND not in code]
    assert blocks
    # test_docs.py runs today's blocks. Those before a changed one run here too, since it may use their names.
    current = python_blocks(today(page))
    while blocks and blocks[-1] in current:
        blocks.pop()
    for code in blocks:
        exec(code, names)


@pytest.mark.parametrize(("release", "path", "said"), SCRIPTS)
def test_the_released_scripts_run_unchanged(release, path, said, tmp_path):
    code = released(release, path)
    if code != today(path):  # other tests run today's
        (script := tmp_path / "example.py").write_text(code)
        assert said in subprocess.check_output([sys.executable, script], text=True, timeout=100)
