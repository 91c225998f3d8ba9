"""Writing a file so that readers see all of it or none of it, whatever ends the writer."""

from __future__ import annotations

import os

TYPE_CHECKING = False  # the workbench's shell loads this module at each start
if TYPE_CHECKING:
    from pathlib import Path


def atomic_write(path: Path, content: bytes, *, mode: int = 0o600, overwrite: bool = True, sync: bool = False) -> None:
    """Write a temporary file beside `path`, and give it that name. A missing folder is made, for its owner alone.

    Without `overwrite`, an existing file raises FileExistsError. With `sync`, the content also survives a crash.
    """
    os.close(atomic_create(path, content, mode=mode, overwrite=overwrite, sync=sync))


def atomic_create(path: Path, content: bytes, *, mode: int = 0o600, overwrite: bool = True, sync: bool = False) -> int:
    """Do as `atomic_write`, and return the file's descriptor, still open for more writing."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    temporary = path.with_suffix(f".{os.urandom(4).hex()}.new")
    descriptor = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
    try:
        write_all(descriptor, content)
        if sync:
            os.fsync(descriptor)
        (os.replace if overwrite else os.link)(temporary, path)
    except BaseException:
        os.close(descriptor)
        temporary.unlink(missing_ok=True)
        raise
    if not overwrite:
        temporary.unlink(missing_ok=True)
    return descriptor


def atomic_symlink(link: Path, target: Path | str) -> None:
    """Make or replace a symbolic link in one step."""
    temporary = link.with_name(f".{link.name}.new")
    temporary.unlink(missing_ok=True)
    temporary.symlink_to(target)
    temporary.replace(link)


def write_all(descriptor: int, content: bytes) -> None:
    while content:
        content = content[os.write(descriptor, content) :]


def is_removed(file: int | str) -> bool:
    """Return whether an open file or a bound folder has been deleted, as by a purge of scratch."""
    try:
        return os.stat(file).st_nlink == 0
    except OSError:  # NFS reports it as stale
        return True
