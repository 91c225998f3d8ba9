"""The files and folders that the host makes for a workbench."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from ofa.common.atomic_write import atomic_write
from ofa.common.errors import SandboxError, suppress
from ofa.sandbox.context import Context
from ofa.sandbox.mounts import Mount

# The broker sets this for a job's steps once sbcast has copied to their /tmp. Its value is EXPIRY-RANDOM.
KEPT_TEMPORARY = "OFA_KEPT_TMP"


def generated_file(context: Context, target: str, content: str, folder: Path | None = None) -> Mount:
    """Return a read-only mount of a file with this content. It is kept in ofa's state, unless a folder is given."""
    path = (folder or context.paths.state_folder("generated")) / hashlib.sha256(content.encode()).hexdigest()[:16]
    if path.exists() and path.read_bytes() != content.encode():  # a node's crash can leave it empty
        path.unlink(missing_ok=True)
    if not path.exists():
        with suppress(FileExistsError):  # never replaced, since another start may be binding it
            atomic_write(path, content.encode(), overwrite=False)
    return Mount(path, Path(target))


def hosts_file(context: Context, folder: Path | None) -> Mount:
    """Return an /etc/hosts that leads the node's own name to loopback, since MPI launchers look that name up."""
    name = socket.gethostname()
    return generated_file(context, "/etc/hosts", f"127.0.0.1 localhost {name} {name.partition('.')[0]}\n", folder)


@contextlib.contextmanager
def temporary_folder(context: Context, on_this_node: bool) -> Iterator[Path]:
    """Yield a private folder for a workbench's /tmp, and remove it afterwards, with any that killed runs have left.

    It is on disk, since Apptainer's own /tmp holds only 64 MB.
    """
    if on_this_node:
        parent = Path(context.environ.get("TMPDIR") or "/tmp").resolve()
    else:
        parent = context.paths.state_folder("tmp", socket.gethostname())
    prefix = f"ofa-tmp-{os.getuid()}-{_pid_namespace_key()}-"
    for leftover in parent.glob(f"{prefix}*"):
        with suppress(FileNotFoundError):
            if _is_ours(leftover) and _is_abandoned(leftover.name.removeprefix(prefix)):
                _remove(leftover)
    if on_this_node and (name := context.environ.get(KEPT_TEMPORARY)):
        yield _kept_folder(parent / f"{prefix}until{name}-{context.environ['SLURMD_NODENAME']}")
        return
    # The outer folder keeps other users out, whatever mode a command gives the inner one.
    folder = Path(tempfile.mkdtemp(prefix=f"{prefix}{os.getpid()}-", dir=parent))
    try:
        (folder / "tmp").mkdir()
        yield folder / "tmp"
    finally:
        _remove(folder)


def _kept_folder(folder: Path) -> Path:
    """Return a /tmp that outlasts its workbench. As with sbcast's files without ofa, nothing removes it at once."""
    folder.mkdir(mode=0o700, exist_ok=True)
    if not _is_ours(folder):
        raise SandboxError(f"{folder} is not yours, so it cannot be the job's /tmp. Submit the job again.")
    (folder / "tmp").mkdir(exist_ok=True)
    return folder / "tmp"


def _is_ours(folder: Path) -> bool:
    return folder.lstat().st_uid == os.getuid() and not folder.is_symlink()


def _is_abandoned(name: str) -> bool:
    """Judge by the start of the name, which is the id of the folder's process, or else the time of its expiry."""
    owner = name.partition("-")[0]
    if expiry := re.fullmatch("until([0-9]+)", owner):
        return int(expiry[1]) < time.time()
    return not os.path.exists(f"/proc/{owner}")


def _pid_namespace_key() -> str:
    """Return a name for this node's PID namespace. $TMPDIR may be shared, and other nodes' folders must stay."""
    namespace = f"{socket.gethostname()} {os.readlink('/proc/self/ns/pid')}"
    return hashlib.sha256(namespace.encode()).hexdigest()[:12]


def _remove(folder: Path) -> None:
    with suppress(OSError):
        (folder / "tmp").rmdir()
    # Neither program follows links; chmod opens up folders that a command locked.
    for program in (["chmod", "-R", "u+rwx"], ["rm", "-rf"]):
        with suppress(OSError):
            return folder.rmdir()
        subprocess.run([*program, folder], env={"PATH": os.defpath}, capture_output=True, check=False)
    return None
