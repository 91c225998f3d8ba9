"""File access for the tools, held to the bound folders even while a command swaps links in them."""

from __future__ import annotations

import contextlib
import fcntl
import itertools
import os
import secrets
import stat
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

from ofa.agent.tools.base import ToolError
from ofa.common.atomic_write import write_all
from ofa.common.errors import cause, suppress
from ofa.config.paths import AUTORUN_NAMES, TRASH_PREFIX

_TURN_SECONDS = 5


class Workspace:
    def __init__(self, folders: Mapping[Path, bool], folder: Path) -> None:
        """`folders` maps each bound folder to whether it is writable."""
        self._folders = folders
        self.start_folder = folder
        self.cwd = folder  # follows the shell's

    def resolve(self, name: str, writing: bool = False) -> Path:
        try:
            path = Path(os.path.realpath(self.cwd / name))
        except ValueError:
            raise ToolError("A path cannot hold a NUL character or half of a surrogate pair.") from None
        holders = [folder for folder in self._folders if path.is_relative_to(folder)]
        if not holders:
            raise ToolError(f"{name} is outside the bound folders: {', '.join(map(str, self._folders)) or 'none'}.")
        holder = max(holders, key=lambda folder: len(folder.parts))
        if writing and not self._folders[holder]:
            raise ToolError(f"{holder} is read-only here.")
        if writing and set(path.relative_to(holder).parts) & set(AUTORUN_NAMES):
            raise ToolError(f"{name} is protected, since other tools run what is there. Ask the user to change it.")
        if f"/{TRASH_PREFIX}" in str(path):
            raise ToolError(f"{name} is in ofa's trash. The user can restore from it with /trash.")
        return path

    @contextlib.contextmanager
    def open(self, path: Path) -> Iterator[BinaryIO]:
        with _explained(path), _parent(path) as parent:
            descriptor = os.open(path.name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
            if not stat.S_ISREG(os.fstat(descriptor).st_mode):
                os.close(descriptor)
                raise ToolError(f"{path} is not a regular file.")
            with os.fdopen(descriptor, "rb") as file:
                yield file

    def read_bytes(self, path: Path, limit: int) -> bytes | None:
        """None if there is no such file."""
        if not os.path.lexists(path):
            return None
        with self.open(path) as file:
            if (size := os.fstat(file.fileno()).st_size) > limit:
                raise ToolError(f"{path} is over {limit >> 10:,} KB. Work on it with a command.")
            return file.read(size)

    @contextlib.contextmanager
    def list_folder(self, path: Path, limit: int) -> Iterator[list[os.DirEntry[str]]]:
        """Up to `limit` of a folder's, by name. They can be examined only within the block."""
        with _explained(path), _parent(path / "any") as place:
            folder = os.open(".", os.O_RDONLY | os.O_DIRECTORY, dir_fd=place)
            try:
                with os.scandir(folder) as found:
                    yield sorted(itertools.islice(found, limit), key=lambda entry: entry.name)
            finally:
                os.close(folder)

    @contextlib.contextmanager
    def exclusively(self, path: Path) -> Iterator[None]:
        """Keeps another chat from the file's folder, where it exists and has locks. The wait is bounded."""
        deadline = time.monotonic() + _TURN_SECONDS
        with contextlib.ExitStack() as stack:
            with suppress(OSError), _parent(path) as place:
                folder = os.open(".", os.O_RDONLY | os.O_DIRECTORY, dir_fd=place)
                stack.callback(os.close, folder)
                while time.monotonic() < deadline:
                    with suppress(BlockingIOError):
                        fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
                        break
                    time.sleep(0.01)
            yield

    def display_path(self, path: Path) -> str:
        # As text, since Path.relative_to took half of a grep's time.
        return "." if path == self.cwd else str(path).removeprefix(os.path.join(self.cwd, ""))

    def create(self, path: Path, content: bytes) -> None:
        """Whole or not at all."""
        draft = f".ofa-{secrets.token_hex(6)}"
        with _explained(path), _parent(path, create=True) as parent:
            try:
                with os.fdopen(
                    os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=parent), "wb"
                ) as file:
                    file.write(content)
                os.replace(draft, path.name, src_dir_fd=parent, dst_dir_fd=parent)
            finally:
                with suppress(OSError):
                    os.unlink(draft, dir_fd=parent)

    def overwrite(self, path: Path, old: bytes, new: bytes) -> None:
        """In place, so that its other names, its ACL, its group and open descriptors stay with it.

        A failed write is rolled back. Against a crash, the caller first puts the old content in the trash.
        """
        with _explained(path), _parent(path) as parent:
            if not os.lstat(path.name, dir_fd=parent).st_mode & 0o222:
                raise ToolError(f"{path} is write-protected.")
            file = os.open(path.name, os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
            try:
                _fill(file, new)
            except BaseException:
                _fill(file, old)  # this needs no new room
                raise
            finally:
                os.close(file)


def _fill(file: int, content: bytes) -> None:
    os.lseek(file, 0, os.SEEK_SET)
    write_all(file, content)
    os.fsync(file)  # NFS reports a full quota only now, while the old end is still there
    os.ftruncate(file, len(content))


@contextlib.contextmanager
def _parent(path: Path, create: bool = False) -> Iterator[int]:
    """Walk down a resolved path. Any link met now was planted since, and stops the walk."""
    folder = os.open("/", os.O_PATH)
    try:
        for name in path.parts[1:-1]:
            if create and not os.access(name, os.F_OK, dir_fd=folder):
                os.mkdir(name, dir_fd=folder)
            above, folder = folder, os.open(name, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
            os.close(above)
        yield folder
    finally:
        os.close(folder)


@contextlib.contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ToolError(f"{path}: {cause(error)}.") from None
