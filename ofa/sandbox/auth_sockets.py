"""Finding the sockets that prove a user's identity to Slurm, so that no bind shows them.

With such a socket, a workbench could bypass the broker and submit a job that runs unconfined.
"""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Mapping
from pathlib import Path

from ofa.common.errors import suppress

# These hold munge's socket, and those of auth/slurm (from Slurm 23.11), of which each cluster and daemon has one.
_USUAL_FOLDERS = "/run/munge", "/run/slurm*"
_NAMES = ("sack.socket", "munge.socket.2")
_SLURM_CONF = "/etc/slurm/slurm.conf"


def auth_folders(environ: Mapping[str, str]) -> list[Path]:
    """Return the sockets' folders. The whole folder is hidden, since a restarted daemon makes a new socket."""
    sockets = [environ.get("SLURM_SACK_SOCKET", "")]
    with suppress(OSError):
        settings = os.fsdecode(Path(environ.get("SLURM_CONF") or _SLURM_CONF).read_bytes())
        sockets += re.findall(r"(?im)^[ \t]*AuthInfo *= *(?:[^#\s]*socket=)?(/[^\s,#]+)", settings)
    folders = [folder for pattern in _USUAL_FOLDERS for folder in glob.glob(pattern) if os.path.isdir(folder)]
    folders += [os.path.dirname(os.path.realpath(path)) for path in sockets if path.startswith("/")]
    return [Path(os.path.realpath(folder)) for folder in folders]


def is_auth_socket_or_its_folder(path: Path) -> bool:
    """Recognise such a socket by its name, in case none of this node's settings mentions it."""
    return path.name in _NAMES or any(os.path.lexists(path / name) for name in _NAMES)
