"""Runs each page's code blocks in order, in an empty folder."""

import contextlib
import os
import re
import runpy
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from cora.live.setup.mosquitto import program
from cora.live.trial import free_port
from support import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def shell(script, request):
    folders = [Path(sys.executable).parent, *os.get_exec_path()]
    if "mosquitto" in script:
        request.getfixturevalue("mosquitto")
        folders.append(Path(program()).parent)
    command = ["bash", "-ec", script.replace("18830", str(free_port()))]
    process = subprocess.Popen(command, env=os.environ | {"PATH": os.pathsep.join(map(str, folders))}, process_group=0)
    try:
        assert process.wait(120) == 0, script
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_code_blocks_run_and_links_lead_somewhere(page, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    text, names = page.read_text("utf-8"), {}
    runners = {"python": lambda code: exec(code, names), "sh": lambda code: shell(code, request)}
    for language, code in re.findall(r"^```(\w*)\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        if page.name != "community.md":  # its commands are for several machines; test_community.py follows them
            runners[language](code)
    for target in re.findall(r"\]\((?!https:)([^)#]+)", text):
        assert (page.parent / target).exists(), target


def test_the_command_reference_is_current():
    assert runpy.run_path(ROOT / "docs" / "write_cli.py")["page"]() == (ROOT / "docs" / "cli.md").read_text("utf-8")


def test_the_example_runs(capsys):
    runpy.run_path(ROOT / "examples" / "weighted_mean.py", run_name="__main__")
    assert "variance" in capsys.readouterr().out
