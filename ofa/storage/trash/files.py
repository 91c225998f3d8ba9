"""Examining and copying files in folders where a workbench can plant links."""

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

SMALL_BYTES = 1 << 20  # up to here a file is compared by content, and always worth a copy
_FICLONE = 0x40049409
_CHUNK_BYTES = 1 << 20
_KINDS = {stat.S_IFREG: "file", stat.S_IFDIR: "folder", stat.S_IFLNK: "link"}


class FileState(NamedTuple):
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
    return path == folder or path.startswith(f"{folder.rstrip('/')}/")


@contextlib.contextmanager
def pinned(path: str) -> Iterator[str]:
    """Yield a name for a resolved path that no link can redirect, except in its last part."""
    folder, name = os.path.split(path)
    descriptor = os.open(folder, os.O_PATH | os.O_DIRECTORY)
    try:
        if os.readlink(f"/proc/self/fd/{descriptor}") != folder:
            raise NotADirectoryError(errno.ENOTDIR, "A folder above it has become a link")
        yield f"/proc/self/fd/{descriptor}/{name}"
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def opened(path: str, flags: int = os.O_RDONLY) -> Iterator[int]:
    with pinned(path) as name:
        descriptor = os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def status_of(path: str) -> os.stat_result | None:
    try:
        with pinned(path) as name:
            return os.lstat(name)
    except (FileNotFoundError, NotADirectoryError):
        return None


def state_of(path: str, with_digest: bool = False) -> FileState | None:
    status = status_of(path)
    if status is None:
        return None
    state = FileState.of(status)
    return state._replace(digest=digest_of(path, state)) if with_digest and state.size <= SMALL_BYTES else state


def digest(content: bytes) -> str:
    return hashlib.blake2b(content, digest_size=16).hexdigest()


def digest_of(path: str, state: FileState) -> str:
    """Empty for what has no content or cannot be read."""
    with suppress(OSError):
        if state.kind in ("file", "link"):
            return digest(content_of(path, state))
    return ""


def content_of(path: str, state: FileState) -> bytes:
    if state.kind == "link":
        with pinned(path) as name:
            return os.fsencode(os.readlink(name))
    with opened(path) as file:
        return os.pread(file, state.size, 0)


def has_state(path: str, now: FileState | None, expected: FileState | None) -> bool:
    """Whether the path, whose state is `now`, holds what `expected` describes."""
    if now is None or expected is None:
        return now is expected
    if now.kind == "folder" or now[:3] != expected[:3]:
        return now.kind == expected.kind == "folder"
    return digest_of(path, now) == expected.digest if expected.digest else now.modified == expected.modified


def disk_bytes(status: os.stat_result) -> int:
    """Without a sparse file's holes."""
    return min(status.st_size, status.st_blocks * 512)


def set_mode(path: str, mode: int) -> None:
    with opened(path, os.O_PATH) as file:
        os.chmod(f"/proc/self/fd/{file}", mode)


def rename(source: str, target: str) -> None:
    with pinned(source) as old, pinned(target) as new:
        os.rename(old, new)


def draft_beside(path: str) -> str:
    return os.path.join(os.path.dirname(path), f".ofa-{os.urandom(6).hex()}")


def clone(source: int, target: int) -> bool:
    """Share the blocks, as XFS, Btrfs and ZFS can."""
    try:
        fcntl.ioctl(target, _FICLONE, source)
    except OSError:
        return False
    return True


def copy_content(source: int, target: int) -> None:
    """Into an empty file. Holes stay holes."""
    if clone(source, target):
        return
    size, place = os.fstat(source).st_size, 0
    while place < size:
        try:
            place = os.lseek(source, place, os.SEEK_DATA)
        except OSError as error:
            if error.errno != errno.ENXIO:  # which says that only a hole is left
                raise
            break
        end = os.lseek(source, place, os.SEEK_HOLE)
        while place < end and (chunk := os.pread(source, min(_CHUNK_BYTES, end - place), place)):
            place += os.pwrite(target, chunk, place)
        place = end
    os.ftruncate(target, size)


def copy_attributes(source: int, target: int) -> None:
    """The group and the extended attributes, which hold the ACL, as far as the target's file system allows."""
    with suppress(OSError):
        os.fchown(target, -1, os.fstat(source).st_gid)
    with suppress(OSError):
        for name in os.listxattr(source):
            if name.startswith(("user.", "system.")):
                os.setxattr(target, name, os.getxattr(source, name))


def is_open_for_writing(path: str) -> bool:
    """By any process on this node. The kernel refuses a read lease on such a file."""
    try:
        with opened(path) as file:
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # a broken lease would otherwise end this process
            try:
                fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            except BlockingIOError:
                return not _needs_a_server_for_leases(os.fstat(file).st_dev)
    except OSError:
        pass
    return False


def _needs_a_server_for_leases(device: int) -> bool:
    with open("/proc/self/mountinfo", errors="replace") as table:
        kinds = {line.split()[2]: line.partition(" - ")[2].split()[0] for line in table}
    return kinds.get(f"{os.major(device)}:{os.minor(device)}", "").startswith(("nfs", "cifs", "smb"))
