"""A party's or a broker's systemd unit, which lets it write to its own folder only."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path

from cora.common.errors import CoraError
from cora.live.files.folder import Folder
from cora.live.setup import mosquitto


def _plain(text: object) -> str:
    """systemd fills in whatever begins with %."""
    return str(text).replace("%", "%%")


def _quoted(text: object) -> str:
    return _plain(json.dumps(str(text), ensure_ascii=False))


def _no_passphrase() -> str:
    raise CoraError("the keys are locked, and a service cannot ask; pass --passphrase-file")


def unit_name(folder: Folder) -> str:
    return f"cora-{'broker' if mosquitto.is_broker(folder) else folder.card().name}-{folder.terms.id[:6]}.service"


def unit(folder: Folder, options: Sequence[str], passphrase_file: Path | None) -> str:
    """It runs as the folder's owner, and in the present directory, which paths in `options` start from."""
    path, credential = folder.path.resolve(), ""
    if mosquitto.is_broker(folder):
        command = [mosquitto.program(), "-c", path / mosquitto.CONFIG, *options]
    else:
        command = [sys.executable, "-P", "-m", "cora", folder.card().role, path, *options]
        if passphrase_file:
            source = _plain(passphrase_file.resolve())
            credential = f"LoadCredential=passphrase:{source}\nEnvironment=CORA_PASSPHRASE_FILE=%d/passphrase\n"
        else:
            folder.keyring(_no_passphrase)
    return f"""\
[Unit]
Description=Cora in {_plain(path)}
Wants=network-online.target
After=network-online.target

[Service]
User={path.owner()}
WorkingDirectory=-{_plain(Path.cwd())}
ExecStart={" ".join(map(_quoted, command)).replace("$", "$$")}
{credential}Environment={_quoted(f"TMPDIR={path}")}
Restart=always
RestartSec=2
ProtectSystem=strict
ProtectHome=read-only
ReadWritePaths={_quoted(path)}
NoNewPrivileges=yes
CapabilityBoundingSet=

[Install]
WantedBy=multi-user.target
"""
