"""The sockets that prove a user's identity to Slurm. With one, the real client would run anything, unconfined."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Mapping
from pathlib import Path

from ofa.common.errors import suppress

# munge's, and those of auth/slurm (from Slurm 23.11): sackd's or slurmd's, one for each cluster, and each daemon's.
_USUAL_FOLDERS = "/run/munge", "/run/slurm*"
_NAMES = ("sack.socket", "munge.socket.2")
_SLURM_CONF = "/etc/slurm/slurm.conf"


def auth_folders(environ: Mapping[str, str]) -> list[Path]:
    """Their folders, since a daemon that restarts makes its socket anew."""
    sockets = [environ.get("SLURM_SACK_SOCKET", "")]
    with suppress(OSError):
        settings = os.fsdecode(Path(environ.get("SLURM_CONF") or _SLURM_CONF).read_bytes())
        sockets += re.findall(r"(?im)^[ \t]*AuthInfo *= *(?:[^#\s]*socket=)?(/[^\s,#]+)", settings)
    folders = [folder for pattern in _USUAL_FOLDERS for folder in glob.glob(pattern) if os.path.isdir(folder)]
    folders += [os.path.dirname(os.path.realpath(path)) for path in sockets if path.startswith("/")]
    return [Path(os.path.realpath(folder)) for folder in folders]


def is_auth_socket_or_its_folder(path: Path) -> bool:
    """For one that no setting of this node names."""
    return path.name in _NAMES or any(os.path.lexists(path / name) for name in _NAMES)
