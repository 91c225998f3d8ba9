"""Files that get their name only once they are whole, and that a purge may take while they are in use."""

from __future__ import annotations

import os

TYPE_CHECKING = False  # the workbench's shell loads this module at each start
if TYPE_CHECKING:
    from pathlib import Path


def is_removed(place: int | str) -> bool:
    """Of an open file, or a bound folder."""
    try:
        return os.stat(place).st_nlink == 0
    except OSError:  # NFS calls it stale
        return True


def append(file: int, content: bytes) -> None:
    while content:
        content = content[os.write(file, content) :]


def create_whole(path: Path, content: bytes) -> int:
    """For its owner alone. It is left open, to be added to."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    draft = path.with_suffix(f".{os.urandom(4).hex()}.new")
    file = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        append(file, content)
        draft.replace(path)
    except OSError:
        os.close(file)
        draft.unlink(missing_ok=True)
        raise
    return file
