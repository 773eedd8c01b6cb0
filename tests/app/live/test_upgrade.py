"""Folders that release 0.1.0 made and ran.

format-1.tar.gz holds a station, a root and six nodes. format-1-tree.tar.gz holds a trial with two aggregators under the
root that was killed while it ran, and the results that it exported. In it, node-7 is revoked, cellar has a passphrase,
and cellar, node-2 and the station are in a rotation. Its broker has an added listener, rule and reader.
"""

import base64
import contextlib
import functools
import hashlib
import io
import itertools
import os
import re
import shutil
import sqlite3
import tarfile
from pathlib import Path

import pandas as pd
import pytest

from cora.crypto.links import Link
from cora.live.files import store
from cora.live.files.documents import Broker, write_toml
from cora.live.files.folder import Folder, _lock
from cora.live.setup import mosquitto as configuration
from cora.live.trial import BROKER, Tap, Trial, free_port
from cora.parties.cards import STATION
from support import cora

PASSPHRASE = "correct horse"
NODES = ["cellar", *(f"node-{number}" for number in range(1, 7))]
AGGREGATORS = ["root", "aggregator-1", "aggregator-2"]


def unpack(name, target="."):
    with tarfile.open(Path(__file__).with_name(name)) as stored:
        stored.extractall(target, filter="data")


@pytest.fixture(autouse=True)
def _with_the_trial(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    unpack("format-1-tree.tar.gz")
    Path("passphrase").write_text(PASSPHRASE)


def upgrade(*folders, **options):
    return cora("upgrade", *folders, "--passphrase-file", "passphrase", **options).output


def files(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def query(state_file, sql):
    with contextlib.closing(sqlite3.connect(state_file)) as database:
        return database.execute(sql).fetchall()


def exported(station):
    return pd.read_csv(io.StringIO(cora("station", station, "--export").stdout))


def kept_secrets(folder):
    keyring = Folder(folder).read_keys(lambda: PASSPHRASE)
    return keyring.locked, [(each.link, each.password, each.paillier) for each in keyring.secrets]


def test_a_whole_trial_needs_nothing_more(mosquitto):
    trial, old = Path("trial"), pd.read_csv("results.csv")
    for task in trial.rglob("task.toml"):  # a busy machine needs longer rounds
        task.write_text(task.read_text().replace("\ninterval = 0.4", "\ninterval = 1.5"))
    assert "cora upgrade" in cora("status", trial / "root", ok=False).stderr
    keys = {name: kept_secrets(trial / name) for name in (STATION, *AGGREGATORS, *NODES)}
    ((last_round,),) = query(trial / STATION / "state.db", "SELECT max(round) FROM results")
    assert "go on reading results: dashboard." in upgrade(trial)
    assert keys == {name: kept_secrets(trial / name) for name in keys}
    assert list(Folder(trial / STATION).node_cards()) == NODES
    assert Folder(trial / STATION).topics.prefix == "cora/dc3f77fd394748e8"
    pd.testing.assert_frame_equal(exported(trial / STATION)[old.columns], old)
    upgraded = files(trial)
    assert "Upgraded 0" in upgrade(trial)
    assert files(trial) == upgraded

    config = (trial / BROKER / configuration.CONFIG).read_text()
    assert f"listener 8883\n{configuration.OWN_SESSIONS}\ncertfile" in config
    assert "user monitor\ntopic read $SYS/#\n" in (trial / BROKER / configuration.RULES).read_text()

    # Only what ties the trial to the machine and the day that it ran on is changed.
    live = Trial(trial.resolve(), free_port())
    config = re.sub(r"listener 8883.*broker.key\n", "", config, flags=re.S).replace("1883", str(live.port))
    config = config.replace("/var/lib/cora/trial", str(live.path)).replace("user cora", "user root")
    (trial / BROKER / configuration.CONFIG).write_text(config)
    for name in keys:
        write_toml(live.folder(name).broker_file, Broker(url=live.broker.url))
    with contextlib.closing(sqlite3.connect(trial / STATION / "state.db")) as database, database:
        database.execute("UPDATE results SET time = time - 86400 * 3650")
    with contextlib.closing(live):
        live.start(BROKER)
        live.taps.append(reader := Tap(live.broker, ("dashboard", "battery staple"), ["cora/dc3f77fd394748e8/results"]))
        for name in NODES:
            live.start(name, "--command", "echo 21 400", "--passphrase-file", "passphrase")
        for name in AGGREGATORS:
            live.start(name)
        live.start(STATION, "--publish")
        live.wait_for(lambda: any(b'"count":7' in each for each in reader.heard()), "a round of all nodes")
    rounds = query(trial / STATION / "state.db", "SELECT round FROM results ORDER BY rowid")
    assert min(rounds[len(old) :]) > (last_round,)


def test_owners_who_upgrade_apart_are_told_what_to_exchange():
    unpack("format-1.tar.gz", "apart")
    os.chdir("apart")
    results = query("station/state.db", "SELECT round, time, estimate FROM results")
    assert "(node-1, node-2, node-3, node-4, node-5, node-6)" in cora("upgrade", "station").stdout
    assert query("station/state.db", "SELECT round, time, estimate FROM results") == results
    assert "must run `cora upgrade`" in cora("enroll", "station", "node-1/card.toml", ok=False).stderr
    cora("upgrade", "root")
    assert "Send node-1/card.toml to the station's owner" in cora("upgrade", "node-1").stdout
    assert "no signing key" in cora("enroll", "station", "root/roster/node-1.toml", ok=False).stderr
    for party in ("station", "root"):
        cora("enroll", party, "node-1/card.toml")
    assert len({Folder(Path(name)).terms.fingerprint for name in ("station", "root", "node-1")}) == 1


def test_a_brokers_logins_read_no_results_until_they_are_named():
    broker = Folder(Path("trial", BROKER))
    logins = configuration.logins(broker)
    assert "--reader NAME" in upgrade(broker.path)
    assert not re.search(r"pattern .*(results|from)", configuration.read_text(broker, configuration.RULES))
    assert configuration.readers(broker) == []
    cora("enroll", broker.path, "--reader", "dashboard")
    assert (configuration.readers(broker), configuration.logins(broker)) == (["dashboard"], logins)


def test_nothing_changes_unless_every_folder_can_be_upgraded():
    before = files("trial")
    assert "need a passphrase" in cora("upgrade", "trial", ok=False).stderr
    assert "not the folder of" in upgrade("trial", ".", ok=False)
    with contextlib.closing(store.Store(Path("trial/root/state.db"), "dc3f77fd394748e8/root", oldest=1)) as running:
        running.lock()
        assert "stop it first" in upgrade("trial", ok=False)
    assert files("trial") == before


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can write as another user")
def test_files_keep_their_owner_under_sudo():
    for path in Path("trial").rglob("*"):
        os.chown(path, 1234, 4321)
    upgrade("trial")
    assert {path.stat().st_uid for path in Path("trial").rglob("*")} == {1234}


class Crash(BaseException):
    pass


def test_a_crash_at_any_step_is_mended_by_running_it_again(monkeypatch):
    for name in ("node-1", "node-3", "node-4", "node-5", "node-6", "node-7", "aggregator-1"):
        shutil.rmtree(Path("trial", name))
    # Locking takes a third of a second, so only the stored salts get the real function.
    real_lock, stored = functools.cache(_lock), b"".join(files("trial/cellar/keys").values())
    salts = set(re.findall(rb'"salt":"(.*?)"', stored))

    def lock(passphrase, salt):
        is_stored = base64.b64encode(salt) in salts
        return real_lock(passphrase, salt) if is_stored else Link(hashlib.sha256(passphrase.encode() + salt).digest())

    def step(action):
        def act(*arguments):
            if next(steps) == fatal:
                raise Crash
            return action(*arguments)

        return act

    def outcome(path):
        station, cellar = Folder(path / STATION), Folder(path / "cellar")
        (signing,) = {each.signing for each in cellar.read_keys(lambda: PASSPHRASE).secrets}
        assert signing
        assert cellar.keyring(lambda: PASSPHRASE).signer.public == cellar.card().signing
        assert station.node_cards()["cellar"] == cellar.card()
        assert Folder(path / "aggregator-2").members()["cellar"].signing == cellar.card().signing
        texts = {
            file.relative_to(path): data for file, data in files(path).items() if file.suffix in (".toml", ".conf", "")
        }
        plain = {name: re.sub(rb"signing = .*|pid_file .*", b"", data) for name, data in texts.items()}
        return plain, kept_secrets(cellar.path), query(station.state_file, "SELECT * FROM results, state")

    monkeypatch.setattr("cora.live.files.folder._lock", lock)
    monkeypatch.setattr(os, "fsync", lambda _: None)
    monkeypatch.setattr(os, "replace", step(os.replace))
    monkeypatch.setattr(store.Store, "save", step(store.Store.save))  # within the store's transaction
    steps, fatal = itertools.count(), None
    upgrade(shutil.copytree("trial", "whole"))
    total, expected = next(steps), outcome(Path("whole"))
    assert total > 30
    for fatal in range(total):
        path, steps = shutil.copytree("trial", Path(f"crashed-{fatal}")), itertools.count()
        with pytest.raises(Crash):
            upgrade(path)
        upgrade(path)
        assert outcome(path) == expected
