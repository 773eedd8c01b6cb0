"""The broker's folder: a Mosquitto configuration in which each party writes only as itself, and reads only its own."""

import base64
import getpass
import hashlib
import os
import pwd
import shutil
import signal
import socket
import subprocess
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from cora.common.errors import CoraError
from cora.common.files import write_file
from cora.live.connection import DISCOVERY, Topics, address, is_loopback
from cora.live.files.documents import Broker
from cora.live.files.folder import Folder
from cora.live.files.health import Finding
from cora.live.setup import certificates
from cora.parties.cards import STATION

CONFIG, RULES, PASSWORDS, PID, AUTHORITY = "mosquitto.conf", "acl", "passwords", "mosquitto.pid", "ca.pem"
INSTALL = "install it with `apt install mosquitto` or `brew install mosquitto`"
# It holds for one listener only. Without it, any login could take over another party's session by its client id.
OWN_SESSIONS = "use_username_as_clientid true"

APPARMOR = Path("/etc/apparmor.d/mosquitto")
USUAL_PORT = 1883
_SPARE_PORTS = 10
_HASH_ROUNDS = 101  # Mosquitto's own number; the passwords are random, so none is needed


class Certificate(NamedTuple):
    """One that the broker's owner already has."""

    file: Path
    key_file: Path


def program() -> str:
    found = shutil.which("mosquitto", path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin", "/usr/local/sbin"]))
    if found is None:
        raise CoraError(f"this needs Mosquitto; {INSTALL}")
    return found


def is_free(port: int) -> bool:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        return False
    return True


def local_url() -> str:
    """For a new broker on this machine, where Mosquitto's package may have started one on the usual port."""
    port = next(filter(is_free, range(USUAL_PORT, USUAL_PORT + _SPARE_PORTS)), USUAL_PORT)
    return f"mqtt://127.0.0.1:{port}"


def is_broker(folder: Folder) -> bool:
    return (folder.path / CONFIG).exists()


def password_hash(password: str) -> str:
    salt = os.urandom(12)
    digest = hashlib.pbkdf2_hmac("sha512", password.encode(), salt, _HASH_ROUNDS)
    return f"$7${_HASH_ROUNDS}${base64.b64encode(salt).decode()}${base64.b64encode(digest).decode()}"


def _listener(path: Path, broker: Broker, certificate: Certificate | None) -> str:
    host, port, tls = address(broker)
    lines = [f"listener {port} {host}" if is_loopback(host) else f"listener {port}", OWN_SESSIONS]
    if tls and certificate is None:
        certificate, issued = Certificate(path / "broker.pem", path / "broker.key"), certificates.issue(host)
        write_file(path / AUTHORITY, issued.authority)
        write_file(certificate.file, issued.certificate)
        write_file(certificate.key_file, issued.key, mode=0o600)
    if certificate:
        # Not resolved: a renewal points the same links at new files.
        lines += [f"certfile {certificate.file.absolute()}", f"keyfile {certificate.key_file.absolute()}"]
    return "\n".join(lines)


def party_rules(topics: Topics) -> str:
    """%u is the login's name."""
    return f"""\
pattern write {topics.up("+", "%u")}
pattern read {topics.up("%u", "+")}
pattern write {topics.down("+", "%u")}/#
pattern read {topics.down("%u", "+")}/#
pattern read {topics.offer}

user {STATION}
topic write {topics.offer}
topic write {topics.results}/#
topic write {DISCOVERY}/#
topic read {DISCOVERY}/status
"""


def reader_rules(topics: Topics, name: str) -> str:
    return f"""
user {name}
topic read {topics.results}/#
topic read {DISCOVERY}/#
topic write {DISCOVERY}/status
"""


def _user(path: Path, certificate: Certificate | None) -> str:
    """Whom the broker runs as. Root hands the folder to a lesser user, if that one can reach it and the certificate."""
    if os.geteuid() != 0:
        return getpass.getuser()
    try:
        user = pwd.getpwnam("mosquitto")
    except KeyError:
        user = pwd.getpwnam("nobody")
    checks = [("-x", path.parent), *(("-r", file) for file in certificate or ())]
    try:
        for check in checks:
            subprocess.run(["/bin/test", *check], user=user.pw_uid, group=user.pw_gid, extra_groups=[], check=True)
        for each in (path, *path.iterdir()):
            os.chown(each, user.pw_uid, user.pw_gid)
    except subprocess.CalledProcessError, OSError:
        return "root"
    return user.pw_name


def hindrances(folder: Folder) -> Iterator[Finding]:
    """What keeps the broker from starting, or from running safely."""
    path, config = folder.path.resolve(), read_text(folder, CONFIG)
    allowed = APPARMOR.parent / "local" / APPARMOR.name
    if (
        APPARMOR.exists()
        and running_process(folder) is None
        and not (allowed.exists() and str(path) in allowed.read_text())
    ):
        yield Finding(
            'AppArmor keeps Mosquitto to its own folders, so it says "Unable to open config file"',
            f'add the line `"{path}/**" rwk,` to {allowed}, and run `sudo apparmor_parser -r {APPARMOR}`',
        )
    if "user root" in config.splitlines():
        yield Finding(
            "the broker runs as root, since no lesser user could reach its folder or its certificate",
            f"let the user mosquitto reach them and own {path}, and put `user mosquitto` in {CONFIG}",
        )
    if with_own_sessions(config).splitlines() != config.splitlines():
        yield Finding(
            "on one of the listeners, any login can take over another party's session",
            f"put `{OWN_SESSIONS}` under each listener in {path / CONFIG}, and start Mosquitto anew",
        )


def configure(folder: Folder, broker: Broker, certificate: Certificate | None = None) -> None:
    """Under TLS, and without a `certificate`, this makes one; `AUTHORITY` then vouches for it."""
    path = folder.path.resolve()
    config = f"""\
# Every listener needs its own line `{OWN_SESSIONS}`.
{_listener(path, broker, certificate)}

user {_user(path, certificate)}
allow_anonymous false
password_file {path / PASSWORDS}
acl_file {path / RULES}
pid_file {path / PID}
persistence true
persistence_location {path}/
autosave_interval 5
# A long vector's report takes megabytes.
max_packet_size 268435455
# The default of 1,000 would drop reports while an aggregator is down.
max_queued_messages {max(10_000, 10 * folder.terms.task.max_nodes)}
set_tcp_nodelay true
"""
    for name, text in ((RULES, party_rules(folder.topics)), (PASSWORDS, ""), (CONFIG, config)):
        write_text(folder, name, text)


def read_text(folder: Folder, name: str) -> str:
    return (folder.path / name).read_text("utf-8", "surrogateescape")


def write_text(folder: Folder, name: str, text: str) -> None:
    write_file(folder.path / name, text.encode("utf-8", "surrogateescape"), mode=0o600, replace=True)


def with_own_sessions(config: str) -> str:
    """`config`, with `OWN_SESSIONS` under every listener that lacks it."""
    sections: list[list[str]] = [[]]
    for line in config.splitlines():
        if line.split()[:1] == ["listener"]:
            sections.append([])
        sections[-1].append(line)
    for section in sections[1:]:
        if not any(line.split() == OWN_SESSIONS.split() for line in section):
            section.insert(1, OWN_SESSIONS)
    return "".join(f"{line}\n" for section in sections for line in section)


def logins(folder: Folder) -> dict[str, str]:
    lines = read_text(folder, PASSWORDS).splitlines()
    return dict(line.split(":", 1) for line in lines if ":" in line and not line.startswith("#"))


def set_logins(folder: Folder, hashes: Mapping[str, str]) -> None:
    write_text(folder, PASSWORDS, "".join(f"{name}:{each}\n" for name, each in hashes.items()))


def readers(folder: Folder) -> list[str]:
    """The logins that may read results."""
    rules = read_text(folder, RULES)
    users = [line.removeprefix("user ") for line in rules.splitlines() if line.startswith("user ")]
    return [name for name in dict.fromkeys(users) if reader_rules(folder.topics, name) in rules]


def set_readers(folder: Folder, names: Collection[str]) -> None:
    """Rules that the owner has added stay as they are."""
    rules = read_text(folder, RULES)
    for name in readers(folder):
        rules = rules.replace(reader_rules(folder.topics, name), "")
    write_text(folder, RULES, rules + "".join(reader_rules(folder.topics, name) for name in sorted(names)))


def running_process(folder: Folder) -> int | None:
    """The id of the Mosquitto that runs on this folder. After a kill, its file may name some other process."""
    try:
        pid = int(read_text(folder, PID))
        command = subprocess.run(["ps", "-ww", "-p", str(pid), "-o", "args="], capture_output=True, check=False).stdout
    except OSError, ValueError:
        return None
    words = os.fsdecode(command).split()
    return pid if words and Path(words[0]).name == "mosquitto" and any(CONFIG in word for word in words) else None


def reload(folder: Folder) -> bool:
    """Have a running Mosquitto read its logins and rules again. False if none was reached."""
    pid = running_process(folder)
    if pid is None:
        return False
    try:
        os.kill(pid, signal.SIGHUP)
    except OSError:
        return False
    return True
