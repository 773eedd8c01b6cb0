"""The small install, and the services under their systemd units."""

import os
import re
import shlex
import subprocess
import sys
import sysconfig
import tarfile
import urllib.request
import venv
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import cora as library
from cora.aggregation.task import Channel
from cora.live.files.folder import write_secrets
from cora.live.station.results import stored_rows
from cora.live.trial import BROKER, free_port, trial
from cora.parties.cards import STATION
from support import ROOT, cora

SMALL = re.findall(r"^(\S+)==(\S+)$", (ROOT / "requirements-node.txt").read_text(), re.MULTILINE)
NODES = "node-1", "node-2", "node-3"
ENERGY = Channel("energy", 0, 10, 0.001, kind="amount", unit="kWh")
# ProtectSystem=strict and ProtectHome=read-only, with ReadWritePaths in $0.
READ_ONLY = """
findmnt -rno TARGET | grep -vE '^/(dev|proc|sys)(/|$)' | while read -r each; do mount -o remount,bind,ro "$each"; done
mount --bind "$0" "$0" && mount -o remount,bind,rw "$0" && ! test -w "$0/.." && exec "$@"
"""


def total_of(live, expected):
    return any(row.total == expected for row in stored_rows(live.folder(STATION)))


def test_the_small_install_is_whole_locked_and_small():
    names, lock = {name for name, _ in SMALL}, (ROOT / "requirements.lock").read_text()
    for name, version in SMALL:
        assert f"\n{name}=={version} " in f"\n{lock}"
        needs = [Requirement(each) for each in metadata.requires(name) or ()]
        assert {canonicalize_name(each.name) for each in needs if not each.marker or each.marker.evaluate()} <= names
    files = [file.locate() for name in names for file in metadata.files(name)]
    files += Path(library.__file__).parent.rglob("*")
    assert sum(file.stat().st_size for file in files if file.exists()) < 60e6  # which leaves 20 MB for pip


@pytest.fixture
def small_python(tmp_path):
    """One that has only Cora and the packages of the small install."""
    venv.create(tmp_path / "small", symlinks=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": tmp_path / "small"}))
    for top in {file.parts[0] for name, _ in SMALL for file in metadata.files(name)} - {"..", "__pycache__"}:
        (packages / top).symlink_to(Path(sysconfig.get_path("purelib"), top))
    (packages / "cora").symlink_to(Path(library.__file__).parent)
    return str(tmp_path / "small/bin/python")


def test_nodes_and_aggregators_need_only_the_small_install(mosquitto, small_python, tmp_path, monkeypatch):
    def small(*arguments, ok=True):
        done = subprocess.run([small_python, "-m", "cora", *arguments], capture_output=True, text=True, cwd=tmp_path)
        assert (done.returncode == 0) == ok, done.stderr
        return done.stdout + done.stderr

    with trial(3, 1, 1, channels=(ENERGY, Channel("warmth", 0, 40, 0.1)), protocol="guarded", max_nodes=9) as live:
        live.start(STATION)
        monkeypatch.setattr(sys, "executable", small_python)
        live.start("root")
        for name in NODES:
            live.start(name, "--command", """echo '{"energy": "500 Wh", "warmth": 20}'""")
        small("invite", live.path / "root")
        small("join", live.path / "root/invitation.toml", "flat", "--yes")
        small("enroll", live.path / "root", "flat.card.toml")
        small("rotate", "flat")
        small("systemd", "flat", "--topic", "meter", "--into", ".")
        cora("offer", live.path / STATION, "--max-nodes", "10")
        small("accept", "flat", live.folder(STATION).offer_file, "--yes")
        with tarfile.open(Path(__file__).with_name("format-2-meters.tar.gz")) as stored:
            stored.extractall(tmp_path / "old", filter="data")
        small("upgrade", *(each.parent for name in ("root", "node-1") for each in tmp_path.glob(f"old/**/{name}/keys")))
        assert "needs the package" in small("station", live.path / STATION, ok=False)
        assert "`pip install .`" in small("simulate", ok=False)
        live.wait_for(lambda: total_of(live, 1.5), "a total")
        assert "It is running" in small("status", live.path / "node-1")


def start_unit(path, log):
    """As systemd would, as far as mounts, the user, privileges, the directory and the environment go."""
    lines = [line.split("=", 1) for line in path.read_text().splitlines() if "=" in line]
    unit, environment = {key: value.replace("%%", "%") for key, value in lines}, {"PATH": os.defpath}
    for each in (shlex.split(value)[0] for key, value in lines if key == "Environment"):
        environment.update([each.replace("%%", "%").split("=", 1)])
    if "LoadCredential" in unit:
        source = unit["LoadCredential"].removeprefix("passphrase:")
        environment = {name: value.replace("%d/passphrase", source) for name, value in environment.items()}
    assert (unit["ProtectSystem"], unit["NoNewPrivileges"], unit["CapabilityBoundingSet"]) == ("strict", "yes", "")
    command = ["unshare", "--mount", "sh", "-c", READ_ONLY, *shlex.split(unit["ReadWritePaths"])]
    command += ["setpriv", "--no-new-privs", "--bounding-set=-all", f"--reuid={unit['User']}"]
    command += shlex.split(unit["ExecStart"].replace("$$", "$"))
    with log.open("ab") as stream:
        directory = unit["WorkingDirectory"].removeprefix("-")
        return subprocess.Popen(command, 0, None, subprocess.DEVNULL, stream, stream, cwd=directory, env=environment)


def test_each_units_command_works_under_its_restrictions(mosquitto, tmp_path, monkeypatch):
    if os.geteuid() != 0 or subprocess.run(["unshare", "--mount", "true"]).returncode:
        pytest.skip("needs root, and mounts of its own")
    monkeypatch.chdir(tmp_path)
    Path("use").write_text("0.5")
    Path("passphrase").write_text("secret")
    port, read_use = free_port(), """printf '%s\\n' "$(cat use)" """
    with trial(3, 1, 1, channels=(ENERGY,), protocol="sum") as live:
        assert subprocess.getoutput(f"ps -o uid= -p {live.processes[BROKER].pid}").strip() != "0"
        live.stop(BROKER)
        write_secrets(
            live.path / "root/keys/1.key", live.folder("root").keyring(str).secrets[0], "secret", replace=True
        )
        assert "--passphrase-file" in cora("systemd", live.path / "root", "--into", ".", ok=False).stderr
        options = {BROKER: [], STATION: ["--publish", "--metrics", port], "root": ["--passphrase-file", "passphrase"]}
        for name, own in (options | dict.fromkeys(NODES, ("--command", read_use))).items():
            unit = Path(cora("systemd", live.path / name, *own, "--into", tmp_path).stdout.split()[-1])
            live.processes[name] = start_unit(unit, live.path / f"{name}.log")
        checked = subprocess.run(["systemd-analyze", "verify", *tmp_path.glob("*.service")], capture_output=True)
        assert (checked.returncode, checked.stderr) == (0, b"")
        live.wait_for(lambda: total_of(live, 1.5), "a total")
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/") as page:
            assert b"energy" in page.read()


def test_no_unit_is_written_that_could_not_start(make_world, tmp_path):
    node = make_world(started=False, nodes=3).path / "node-1"
    for options, cause in ((["--topc", "a"], "--topic"), ([], "no standard input")):
        assert cause in cora("systemd", node, *options, "--into", tmp_path, ok=False).stderr
    assert not list(tmp_path.glob("*.service"))
