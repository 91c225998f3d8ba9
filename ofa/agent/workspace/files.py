"""File access for the tools, confined to the bound folders even while a command swaps links in them."""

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

_LOCK_WAIT_SECONDS = 5


class Workspace:
    """The bound folders and the current directory. Pass each path through `resolve` before any other method."""

    def __init__(self, folders: Mapping[Path, bool], folder: Path) -> None:
        """`folders` maps each bound folder to whether it is writable."""
        self.folders = folders
        self.start_folder = folder
        self.cwd = folder  # follows the shell's current directory

    def resolve(self, name: str, writing: bool = False) -> Path:
        """Return the real path for a name, or raise ToolError if the tools may not read or write there."""
        try:
            path = Path(os.path.realpath(self.cwd / name))
        except ValueError:
            raise ToolError("A path cannot hold a NUL character or half of a surrogate pair.") from None
        roots = [folder for folder in self.folders if path.is_relative_to(folder)]
        if not roots:
            raise ToolError(f"{name} is outside the bound folders: {', '.join(map(str, self.folders)) or 'none'}.")
        root = max(roots, key=lambda folder: len(folder.parts))
        if writing and not self.folders[root]:
            raise ToolError(f"{root} is read-only here.")
        if writing and set(path.relative_to(root).parts) & set(AUTORUN_NAMES):
            raise ToolError(f"{name} is protected, since other tools run what is there. Ask the user to change it.")
        if f"/{TRASH_PREFIX}" in str(path):
            raise ToolError(f"{name} is in ofa's trash. The user can restore from it with /trash.")
        return path

    @contextlib.contextmanager
    def open(self, path: Path) -> Iterator[BinaryIO]:
        """Open a regular file for reading."""
        with _as_tool_error(path), _open_parent(path) as parent:
            descriptor = os.open(path.name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
            if not stat.S_ISREG(os.fstat(descriptor).st_mode):
                os.close(descriptor)
                raise ToolError(f"{path} is not a regular file.")
            with os.fdopen(descriptor, "rb") as file:
                yield file

    def read_bytes(self, path: Path, limit: int) -> bytes | None:
        """Return the content, or None if there is no such file. Raise ToolError if it is over `limit` bytes."""
        if not os.path.lexists(path):
            return None
        with self.open(path) as file:
            if (size := os.fstat(file.fileno()).st_size) > limit:
                raise ToolError(f"{path} is over {limit >> 10:,} KB. Work on it with a command.")
            return file.read(size)

    @contextlib.contextmanager
    def list_folder(self, path: Path, limit: int) -> Iterator[list[os.DirEntry[str]]]:
        """Yield up to `limit` entries, sorted by name. They can be examined only within the `with` block."""
        with _as_tool_error(path), _open_parent(path / "any") as parent:
            folder = os.open(".", os.O_RDONLY | os.O_DIRECTORY, dir_fd=parent)
            try:
                with os.scandir(folder) as found:
                    yield sorted(itertools.islice(found, limit), key=lambda entry: entry.name)
            finally:
                os.close(folder)

    @contextlib.contextmanager
    def lock_folder_of(self, path: Path) -> Iterator[None]:
        """Keep other chats from editing in the file's folder, if it exists and has locks. The wait is bounded."""
        deadline = time.monotonic() + _LOCK_WAIT_SECONDS
        with contextlib.ExitStack() as stack:
            with suppress(OSError), _open_parent(path) as parent:
                folder = os.open(".", os.O_RDONLY | os.O_DIRECTORY, dir_fd=parent)
                stack.callback(os.close, folder)
                while time.monotonic() < deadline:
                    with suppress(BlockingIOError):
                        fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
                        break
                    time.sleep(0.01)
            yield

    def display_path(self, path: Path) -> str:
        # This works on strings, since Path.relative_to would take half of a grep's time.
        """Return the path relative to the current directory, if it is inside it."""
        return "." if path == self.cwd else str(path).removeprefix(os.path.join(self.cwd, ""))

    def create(self, path: Path, content: bytes) -> None:
        """Create a file atomically. This goes through the folder's descriptor, which `atomic_write` cannot do."""
        temporary = f".ofa-{secrets.token_hex(6)}"
        with _as_tool_error(path), _open_parent(path, create=True) as parent:
            try:
                with os.fdopen(
                    os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=parent), "wb"
                ) as file:
                    file.write(content)
                os.replace(temporary, path.name, src_dir_fd=parent, dst_dir_fd=parent)
            finally:
                with suppress(OSError):
                    os.unlink(temporary, dir_fd=parent)

    def overwrite(self, path: Path, old: bytes, new: bytes) -> None:
        """Overwrite a file in place, so that it keeps its hard links, ACL, group and open descriptors.

        A failed write is rolled back. Against a crash, the caller first puts the old content in the trash.
        """
        with _as_tool_error(path), _open_parent(path) as parent:
            if not os.lstat(path.name, dir_fd=parent).st_mode & 0o222:
                raise ToolError(f"{path} is write-protected.")
            file = os.open(path.name, os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
            try:
                _replace_content(file, new)
            except BaseException:
                _replace_content(file, old)  # this needs no new room
                raise
            finally:
                os.close(file)


def _replace_content(file: int, content: bytes) -> None:
    os.lseek(file, 0, os.SEEK_SET)
    write_all(file, content)
    os.fsync(file)  # NFS reports a full quota only now, while the old end is still there
    os.ftruncate(file, len(content))


@contextlib.contextmanager
def _open_parent(path: Path, create: bool = False) -> Iterator[int]:
    """Yield a descriptor of a resolved path's folder. A link on the way was planted since, and raises an error."""
    folder = os.open("/", os.O_PATH)
    try:
        for name in path.parts[1:-1]:
            if create and not os.access(name, os.F_OK, dir_fd=folder):
                os.mkdir(name, dir_fd=folder)
            previous, folder = folder, os.open(name, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
            os.close(previous)
        yield folder
    finally:
        os.close(folder)


@contextlib.contextmanager
def _as_tool_error(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ToolError(f"{path}: {cause(error)}.") from None
