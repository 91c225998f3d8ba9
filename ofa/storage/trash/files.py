"""Examine and copy files safely in folders where a workbench can plant links."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import hashlib
import os
import signal
import stat
from collections.abc import Iterator
from typing import NamedTuple

from ofa.common.errors import suppress

SMALL_BYTES = 1 << 20  # A file up to this size is compared by content, and is always worth a copy.
_FICLONE = 0x40049409
_CHUNK_BYTES = 1 << 20
_KINDS = {stat.S_IFREG: "file", stat.S_IFDIR: "folder", stat.S_IFLNK: "link"}


class FileState(NamedTuple):
    """What a path held at one moment. Journals store the fields by position."""

    kind: str  # file, folder, link or other
    mode: int
    size: int
    modified: int  # in nanoseconds
    inode: int
    digest: str = ""

    @classmethod
    def of(cls, status: os.stat_result) -> FileState:
        kind = _KINDS.get(stat.S_IFMT(status.st_mode), "other")
        return cls(kind, stat.S_IMODE(status.st_mode), status.st_size, status.st_mtime_ns, status.st_ino)


def is_inside(path: str, folder: str) -> bool:
    """Return whether `path` is `folder` or lies below it."""
    return path == folder or path.startswith(f"{folder.rstrip('/')}/")


@contextlib.contextmanager
def pin_path(path: str) -> Iterator[str]:
    """Yield another name for a resolved path, which no link can redirect except in its last part."""
    folder, name = os.path.split(path)
    descriptor = os.open(folder, os.O_PATH | os.O_DIRECTORY)
    try:
        if os.readlink(f"/proc/self/fd/{descriptor}") != folder:
            raise NotADirectoryError(errno.ENOTDIR, "A folder above it has become a link")
        yield f"/proc/self/fd/{descriptor}/{name}"
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def open_pinned(path: str, flags: int = os.O_RDONLY) -> Iterator[int]:
    """Yield a descriptor of a resolved path, following no link."""
    with pin_path(path) as name:
        descriptor = os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def status_of(path: str) -> os.stat_result | None:
    """Return the path's lstat result, or None if nothing is there."""
    try:
        with pin_path(path) as name:
            return os.lstat(name)
    except (FileNotFoundError, NotADirectoryError):
        return None


def state_of(path: str, with_digest: bool = False) -> FileState | None:
    """Return the path's state, or None if nothing is there. Only a small file gets a digest."""
    status = status_of(path)
    if status is None:
        return None
    state = FileState.of(status)
    return state._replace(digest=digest_of(path, state)) if with_digest and state.size <= SMALL_BYTES else state


def digest(content: bytes) -> str:
    return hashlib.blake2b(content, digest_size=16).hexdigest()


def digest_of(path: str, state: FileState) -> str:
    """Return the digest of a file or link, or "" for anything else and for what cannot be read."""
    with suppress(OSError):
        if state.kind in ("file", "link"):
            return digest(content_of(path, state))
    return ""


def content_of(path: str, state: FileState) -> bytes:
    """Return a file's bytes, or a link's target."""
    if state.kind == "link":
        with pin_path(path) as name:
            return os.fsencode(os.readlink(name))
    with open_pinned(path) as file:
        return os.pread(file, state.size, 0)


def has_state(path: str, now: FileState | None, expected: FileState | None) -> bool:
    """Return whether the path, whose state is `now`, holds what `expected` describes."""
    if now is None or expected is None:
        return now is expected
    if now.kind == "folder" or now[:3] != expected[:3]:
        return now.kind == expected.kind == "folder"
    return digest_of(path, now) == expected.digest if expected.digest else now.modified == expected.modified


def disk_bytes(status: os.stat_result) -> int:
    """Return the file's size, not counting a sparse file's holes."""
    return min(status.st_size, status.st_blocks * 512)


def set_mode(path: str, mode: int) -> None:
    with open_pinned(path, os.O_PATH) as file:
        os.chmod(f"/proc/self/fd/{file}", mode)


def rename(source: str, target: str) -> None:
    with pin_path(source) as old, pin_path(target) as new:
        os.rename(old, new)


def temporary_beside(path: str) -> str:
    """Return a new name for a temporary file in the same folder."""
    return os.path.join(os.path.dirname(path), f".ofa-{os.urandom(6).hex()}")


def clone(source: int, target: int) -> bool:
    """Make the target share the source's blocks, as XFS, Btrfs and ZFS can. Return whether that worked."""
    try:
        fcntl.ioctl(target, _FICLONE, source)
    except OSError:
        return False
    return True


def copy_content(source: int, target: int) -> None:
    """Copy into an empty file. Holes stay holes."""
    if clone(source, target):
        return
    size, offset = os.fstat(source).st_size, 0
    while offset < size:
        try:
            offset = os.lseek(source, offset, os.SEEK_DATA)
        except OSError as error:
            if error.errno != errno.ENXIO:  # ENXIO means that only a hole is left.
                raise
            break
        end = os.lseek(source, offset, os.SEEK_HOLE)
        while offset < end and (chunk := os.pread(source, min(_CHUNK_BYTES, end - offset), offset)):
            offset += os.pwrite(target, chunk, offset)
        offset = end
    os.ftruncate(target, size)


def copy_attributes(source: int, target: int) -> None:
    """Copy the group and the extended attributes, which hold the ACL, as far as the target's file system allows."""
    with suppress(OSError):
        os.fchown(target, -1, os.fstat(source).st_gid)
    with suppress(OSError):
        for name in os.listxattr(source):
            if name.startswith(("user.", "system.")):
                os.setxattr(target, name, os.getxattr(source, name))


def is_open_for_writing(path: str) -> bool:
    """Return whether a process on this node is writing the file. The kernel refuses a read lease on such a file."""
    with suppress(OSError), open_pinned(path) as file:
        fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # A broken lease would otherwise kill this process.
        try:
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        except BlockingIOError:
            return not _is_network_file_system(os.fstat(file).st_dev)
    return False


def _is_network_file_system(device: int) -> bool:
    """Return whether leases need a server there, in which case a refused lease says nothing about writers."""
    with open("/proc/self/mountinfo", errors="replace") as table:
        kinds = {line.split()[2]: line.partition(" - ")[2].split()[0] for line in table}
    return kinds.get(f"{os.major(device)}:{os.minor(device)}", "").startswith(("nfs", "cifs", "smb"))
