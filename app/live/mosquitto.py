"""A Mosquitto configuration in which each party can write only as itself."""

import base64
import getpass
import hashlib
import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from cora.common.errors import CoraError
from cora.common.files import write_file
from cora.live.folder import STATION, Folder

CONFIG = "mosquitto.conf"
INSTALL = "install it with `apt install mosquitto` or `brew install mosquitto`"

_HASH_ROUNDS = 101  # Mosquitto's own number; the passwords are random, so none is needed


def program() -> str:
    found = shutil.which("mosquitto", path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin", "/usr/local/sbin"]))
    if found is None:
        raise CoraError(f"this needs Mosquitto; {INSTALL}")
    return found


def password_hash(password: str) -> str:
    salt = os.urandom(12)
    digest = hashlib.pbkdf2_hmac("sha512", password.encode(), salt, _HASH_ROUNDS)
    return f"$7${_HASH_ROUNDS}${base64.b64encode(salt).decode()}${base64.b64encode(digest).decode()}"


def configure(folder: Folder, port: int) -> None:
    path, topic = folder.path.resolve(), folder.topic
    config = f"""\
# For other machines, add a listener with a certfile and a keyfile.
listener {port} 127.0.0.1
user {getpass.getuser()}
allow_anonymous false
use_username_as_clientid true
password_file {path / "passwords"}
acl_file {path / "acl"}
persistence true
persistence_location {path}/
autosave_interval 5
# The default of 1,000 would drop reports while an aggregator is down.
max_queued_messages {max(10_000, 10 * folder.terms.task.max_nodes)}
set_tcp_nodelay true
"""
    rules = f"""\
pattern write {topic}/to/+/%u
pattern read {topic}/to/%u/+
pattern write {topic}/from/%u
pattern read {topic}/from/+
pattern read {topic}/results

user {STATION}
topic write {topic}/results
"""
    for name, text in ((CONFIG, config), ("acl", rules), ("passwords", "")):
        write_file(path / name, text.encode(), mode=0o600)


def logins(folder: Folder) -> dict[str, str]:
    lines = (folder.path / "passwords").read_text().splitlines()
    return dict(line.split(":", 1) for line in lines if ":" in line)


def set_logins(folder: Folder, hashes: Mapping[str, str]) -> None:
    text = "".join(f"{name}:{each}\n" for name, each in hashes.items())
    write_file(Path(folder.path, "passwords"), text.encode(), mode=0o600, replace=True)
