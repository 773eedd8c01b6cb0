import contextlib
import os
import shutil
import sqlite3
from pathlib import Path

import pytest
from msgspec.structs import replace

from cora.crypto import pheutil
from cora.live.files.documents import read_toml, write_toml
from cora.live.files.folder import Folder
from cora.live.files.store import Store
from cora.parties.cards import Card
from support import cora


@pytest.fixture
def parties(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cora("init", "station", "--role", "station", "--key-bits", 2048, "--max-nodes", 6)
    for name, role in {"root": "aggregator", "east": "aggregator", "west": "aggregator", "a": "node"}.items():
        cora("init", name, "--role", role, "--task", "station/task.toml")
    return tmp_path


def refusal(*arguments):
    return cora(*arguments, ok=False).stderr


def test_a_trial_keeps_each_secret_in_one_folder(tmp_path):
    cora("init", tmp_path / "t", "--nodes", 6, "--key-bits", 2048)
    files = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    for card in tmp_path.glob("t/*/card.toml"):
        (secrets,) = Folder(card.parent).keyring(str).secrets
        assert [path for path, data in files.items() if secrets.password.encode() in data] == [
            card.parent / "keys/1.key"
        ]
        assert (secrets.paillier is None) == (card.parent.name != "station")
        assert {(card.parent / name).stat().st_mode & 0o777 for name in ("keys/1.key", "state.db")} == {0o600}
    assert "never overwritten" in refusal("init", tmp_path / "t")
    assert files == {path: path.read_bytes() for path in files}


def test_a_pinned_key_is_not_swapped(parties):
    cora("enroll", "a", "east/card.toml")
    cora("init", "fake", "--role", "aggregator", "--name", "east", "--task", "station/task.toml")
    for card in ("fake/card.toml", "west/card.toml"):
        assert "--replace" in refusal("enroll", "a", card)
    assert "no use" in refusal("enroll", "a", "station/card.toml")
    assert Folder(parties / "a").upstream() == Folder(parties / "east").card()


def test_rosters_stay_disjoint_and_a_revocation_frees_the_node(parties):
    for name in ("east", "west"):
        cora("enroll", name, "a/card.toml")
    assert "two rosters" in refusal("enroll", "root", "east/card.toml", "west/card.toml")
    assert not Folder(parties / "root").members()
    cora("revoke", "west", "a")
    cora("enroll", "root", "east/card.toml", "west/card.toml", "station/card.toml")
    assert "not enrolled" in refusal("revoke", "west", "../card")


def forged(card_file, **changes):
    write_toml(Path("forged.toml"), replace(read_toml(Path(card_file), Card), **changes))
    return "forged.toml"


def test_the_station_keeps_its_own_roster(parties):
    cora("enroll", "root", "a/card.toml")
    assert "enroll their cards here too" in cora("enroll", "station", "root/card.toml").stdout
    assert not Folder(parties / "station").node_cards()
    cora("enroll", "station", "a")
    assert list(Folder(parties / "station").node_cards()) == ["a"]
    assert "--replace" in refusal("enroll", "station", forged("a/card.toml", signing=bytes(32)))
    assert "is a copy" in refusal("enroll", "station", forged("a/card.toml", name="b"))
    assert "no signing key" in refusal("enroll", "station", forged("a/card.toml", name="b", signing=None))
    assert "another task" in refusal("enroll", "station", forged("a/card.toml", task="0" * 16))
    assert "two different cards" in refusal(
        "enroll", "root", "a", forged("a/card.toml", keys=(bytes(32),)), "--replace"
    )
    slow = Path("a/card.toml").read_text().replace("$7$101$", "$7$2000000000$")
    Path("slow.toml").write_text(slow)
    assert "login is malformed" in refusal("enroll", "station", "slow.toml")
    assert "one aggregator" in refusal("enroll", "station", "east", "west", "--replace")
    cora("revoke", "station", "a")
    assert not Folder(parties / "station").node_cards()


def test_a_nodes_signing_key_outlasts_a_rotation(parties):
    node = Folder(parties / "a")
    signing = node.card().signing
    for step in ((), ("--finish",)):
        cora("rotate", "a", *step)
        assert node.card().signing == node.keyring(str).signer.public == signing


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can write as another user")
def test_files_keep_their_owner_under_sudo(parties):
    cora("init", "broker", "--role", "broker", "--task", "station/task.toml")
    for path in parties.rglob("*"):
        os.chown(path, 1234, 4321)
    cora("enroll", "station", "root", "a")
    cora("enroll", "broker", "root", "a", "--reader", "dashboard")
    cora("enroll", "root", "a", "station")
    cora("revoke", "broker", "a")
    cora("rotate", "a")
    cora("offer", "station", "--interval", 20)
    cora("accept", "a", "station/offer.toml", "--yes")
    cora("status", "a")
    assert {(path.stat().st_uid, path.stat().st_gid) for path in parties.rglob("*")} == {(1234, 4321)}


def test_a_changed_task_is_noticed(parties):
    task = parties / "a" / "task.toml"
    task.write_text(task.read_text().replace("min_half = 3", "min_half = 1"))
    assert "was changed by hand" in refusal("node", "a")


def test_a_passphrase_locks_the_keys_also_after_a_rotation(parties):
    (parties / "right").write_text("correct horse\n")
    (parties / "wrong").write_text("battery staple\n")
    cora("init", "b", "--role", "node", "--task", "station/task.toml", "--passphrase-file", "right")
    assert "need a passphrase" in refusal("node", "b")
    assert "does not open" in refusal("rotate", "b", "--passphrase-file", "wrong")
    cora("rotate", "b", "--passphrase-file", "right")
    assert not any(b"password" in path.read_bytes() for path in (parties / "b" / "keys").iterdir())
    assert len(Folder(parties / "b").keyring(lambda: "correct horse").secrets) == 2
    (parties / "a" / "keys" / "1.key").chmod(0o644)
    assert "chmod 600" in refusal("node", "a")


def test_a_far_broker_needs_tls(parties):
    assert "needs TLS" in refusal(
        "init", "b", "--role", "node", "--task", "a/task.toml", "--broker", "mqtt://broker.test"
    )
    assert not (parties / "b").exists()


def execute(sql):
    def damage(path):
        with contextlib.closing(sqlite3.connect(path)) as database, database:
            database.execute(sql)

    return damage


DAMAGE = {
    "missing": lambda path: path.unlink(),
    "empty": lambda path: path.write_bytes(b""),
    "cut": lambda path: path.write_bytes(path.read_bytes()[:5000]),
    "overwritten": lambda path: path.write_bytes(b"x" * 9000),
    "one changed byte": lambda path: path.write_bytes(path.read_bytes().replace(b'"round":7', b'"round":1')),
    "another's": lambda path: shutil.copy(path.parents[1] / "east" / "state.db", path),
    "emptied": execute("DELETE FROM state"),
    "newer": execute("PRAGMA user_version = 4"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_state_is_an_error_and_never_a_fresh_start(parties, damage):
    folder = Folder(parties / "a")
    with contextlib.closing(Store(folder.state_file, f"{folder.card().task}/a")) as store:
        store.save({"node": {"round": 7}})
    DAMAGE[damage](folder.state_file)
    assert ("has format 4" if damage == "newer" else "never starts afresh") in refusal("node", "a")


def test_stored_keys_have_3072_bits_by_default(tmp_path):
    cora("init", tmp_path / "station", "--role", "station")
    (secrets,) = Folder(tmp_path / "station").keyring(str).secrets
    assert pheutil.load_private_key(secrets.paillier).public.bits == 3072
