"""Having the trash keep a file's old content before a workbench's system call changes it.

This protects the user's files from a mistaken command. The mounts, not this, decide what a command may write.
"""

from __future__ import annotations

import ctypes
import errno
import os
import re
import resource
import struct
from collections.abc import Callable, Sequence

from ofa.common.errors import suppress
from ofa.sandbox import syscalls
from ofa.sandbox.apptainer import effective_mounts
from ofa.sandbox.mounts import Mount
from ofa.sandbox.supervisor.notifications import Call, can_watch_files
from ofa.storage.trash.files import is_inside, status_of
from ofa.storage.trash.history import UndoHistory
from ofa.storage.trash.journal import CONTENT, LENGTH, MODE
from ofa.storage.trash.recorder import Recorder
from ofa.storage.trash.store import CannotKeepError

_AT_FDCWD = -100
_MAX_PATH_BYTES, _MAX_LINKS = 4096, 40
_RENAME_NOREPLACE, _RENAME_EXCHANGE = 1, 2
# The kernel enforces no limit on file locks, so the shell sets it to a mark that all of a command's processes inherit.
_RLIMIT_LOCKS = 10
_AS_TOUCH_OPENS = os.O_WRONLY | os.O_CREAT | os.O_NOCTTY | os.O_NONBLOCK
_OWN_PROCESS = re.compile(r"/proc/(self|thread-self)(?=/|$)")
# For each call: what it does, and which arguments hold each path's folder and name. None means that it has none.
_CALLS: dict[str, tuple[str, Sequence[tuple[int | None, int | None]]]] = {
    **dict.fromkeys(("open", "creat"), ("open", [(None, 0)])),
    **dict.fromkeys(("openat", "openat2"), ("open", [(0, 1)])),
    "truncate": ("write", [(None, 0)]),
    **dict.fromkeys(("ftruncate", "fallocate"), ("write", [(0, None)])),
    "chmod": ("chmod", [(None, 0)]),
    "fchmod": ("chmod", [(0, None)]),
    **dict.fromkeys(("fchmodat", "fchmodat2"), ("chmod", [(0, 1)])),
    **dict.fromkeys(("unlink", "rmdir"), ("remove", [(None, 0)])),
    "unlinkat": ("remove", [(0, 1)]),
    "rename": ("rename", [(None, 0), (None, 1)]),
    **dict.fromkeys(("renameat", "renameat2"), ("rename", [(0, 1), (2, 3)])),
    **dict.fromkeys(("mkdir", "mknod"), ("create", [(None, 0)])),
    **dict.fromkeys(("mkdirat", "mknodat"), ("create", [(0, 1)])),
    **dict.fromkeys(("link", "symlink"), ("create", [(None, 1)])),
    "symlinkat": ("create", [(1, 2)]),
    "linkat": ("create", [(2, 3)]),
}
AskToLose = Callable[[str, str], bool]  # given the path, and why it cannot be kept


class FileWatch:
    """Answers the file system calls of one workbench."""

    def __init__(self, history: UndoHistory, mounts: Sequence[Mount], ask_to_lose: AskToLose) -> None:
        self._history = history
        self._ask_to_lose = ask_to_lose
        self._mounts = [
            (str(mount.target), str(mount.source), mount.writable) for mount in reversed(effective_mounts(mounts))
        ]
        self._names = {syscalls.number(name): name for name in _CALLS if syscalls.has_call(name)}
        self._processes: int | None = None  # the workbench's /proc

    def close(self) -> None:
        with self._history.lock:
            if self._processes is not None:
                os.close(self._processes)
            self._processes = None

    def answer(self, call: Call) -> int:
        """Return 0 to let the call go ahead, or the errno with which it is to fail."""
        name = self._names[call.number]
        action, places = _CALLS[name]
        try:
            flags = _flags(name, call)
            is_exclusive = flags & os.O_CREAT and flags & os.O_EXCL
            follows = action in ("write", "chmod") or (action == "open" and not (flags & os.O_NOFOLLOW or is_exclusive))
            paths = [_resolve_path(call, folder, text, follows) for folder, text in places]
            real = [self._host_path(call.thread, path) for path in paths]
            if any(path and self._history.store.contains(path) for path in real):
                return errno.EPERM
            if not all(real):
                return 0
            if action == "rename" and flags & _RENAME_EXCHANGE:
                return errno.EINVAL  # as on NFS and Lustre, so programs have another way
            return self._record(call.thread, action, flags, paths[-1], real)
        except (FileNotFoundError, NotADirectoryError, ProcessLookupError):  # the call fails by itself
            return 0
        except OSError as error:
            return error.errno or errno.EIO

    def _record(self, thread: int, action: str, flags: int, shown: str, paths: list[str]) -> int:
        mark = resource.prlimit(thread, _RLIMIT_LOCKS)[0]
        while True:
            with self._history.lock:
                recorder = self._history.recorder(mark)
                if self._processes is None:
                    self._processes = os.open(f"/proc/{thread}/root/proc", os.O_RDONLY | os.O_DIRECTORY)
                recorder.is_running = lambda: self._has_process(mark)
                try:
                    _record_change(recorder, action, flags, paths)
                    return 0
                except CannotKeepError as error:
                    reason = str(error)
            # If its open is refused, touch sets the time another way, so the user need not be asked.
            if recorder.may_lose is False or (action == "open" and flags == _AS_TOUCH_OPENS):
                return errno.EPERM
            recorder.may_lose = self._ask_to_lose(shown, reason)

    def _host_path(self, thread: int, path: str) -> str:
        """Return a workbench's path as the host sees it, or an empty string unless it is in a writable bound folder."""
        for target, source, writable in self._mounts:
            if is_inside(path, target):
                if not (writable and self._history.store.is_in_writable_folder(source)):
                    break
                status = status_of(source)
                if not (status and os.path.samestat(status, os.stat(f"/proc/{thread}/root{target}"))):
                    raise OSError(errno.ESTALE, "The folder has been moved or replaced on the host")
                return source + path[len(target) :]
        return ""

    def _has_process(self, mark: int) -> bool:
        """Return whether any process of the command with this mark is still running."""
        if self._processes is None:
            return False
        for name in filter(str.isdecimal, os.listdir(self._processes)):
            with suppress(OSError), open(f"/proc/self/fd/{self._processes}/{name}/limits") as limits:
                if re.search(rf"^Max file locks +{mark if mark >= 0 else 'unlimited'} ", limits.read(), re.MULTILINE):
                    return True
        return False


def file_watch(history: UndoHistory, mounts: Sequence[Mount], ask_to_lose: AskToLose) -> FileWatch | None:
    """Return a FileWatch, or None where the kernel cannot report the calls."""
    return FileWatch(history, mounts, ask_to_lose) if can_watch_files() else None


def _record_change(recorder: Recorder, action: str, flags: int, paths: list[str]) -> None:
    path = paths[-1]
    if action == "remove":
        recorder.remove(path)
    elif action == "rename":
        if not (flags & _RENAME_NOREPLACE and status_of(path)):
            recorder.rename(*paths)
    elif action in ("write", "chmod"):
        recorder.change(path, CONTENT if action == "write" else MODE)
    elif action == "create" or (flags & os.O_CREAT and (flags & os.O_EXCL or not status_of(path))):
        recorder.create(path)
    elif flags & (os.O_WRONLY | os.O_RDWR | os.O_TRUNC) and not flags & os.O_PATH:
        only_appends = flags & (os.O_APPEND | os.O_TRUNC) == os.O_APPEND
        recorder.change(path, LENGTH if only_appends else CONTENT, empties=bool(flags & os.O_TRUNC))


def _flags(name: str, call: Call) -> int:
    if name == "creat":
        return os.O_WRONLY | os.O_CREAT | os.O_TRUNC
    if name == "openat2":
        return int(struct.unpack("Q", _read_memory(call.thread, call.arguments[2], 8).ljust(8, b"\0"))[0])
    place = {"open": 1, "openat": 2, "renameat2": 4}.get(name)
    return 0 if place is None else call.arguments[place] & 0xFFFFFFFF


def _read_memory(thread: int, address: int, length: int) -> bytes:
    """Read up to `length` bytes. Unlike /proc/PID/mem, this also works on a process that forbids core dumps."""
    buffer = ctypes.create_string_buffer(length)
    ours, theirs = (struct.pack("PN", start, length) for start in (ctypes.addressof(buffer), address))
    count = syscalls.call("process_vm_readv", thread, ours, 1, theirs, 1, 0)
    return buffer.raw[:count]


def _resolve_path(call: Call, folder_argument: int | None, name_argument: int | None, follows: bool) -> str:
    """Return the path that a call names, absolute and with links resolved, as the workbench sees it."""
    name = ""
    if name_argument is not None:
        name = os.fsdecode(
            _read_memory(call.thread, call.arguments[name_argument], _MAX_PATH_BYTES).partition(b"\0")[0]
        )
    reached = ""
    if not name.startswith("/"):
        folder = _AT_FDCWD if folder_argument is None else ctypes.c_int(call.arguments[folder_argument]).value
        reached = os.readlink(f"/proc/{call.thread}/{'cwd' if folder == _AT_FDCWD else f'fd/{folder}'}").rstrip("/")
    remaining, links = [part for part in reversed(name.split("/")) if part not in ("", ".")], 0
    while remaining and links <= _MAX_LINKS:
        part = remaining.pop()
        step = reached.rpartition("/")[0] if part == ".." else f"{reached}/{part}"
        target = _link_target(call.thread, step) if part != ".." and (remaining or follows) else None
        if target is None:
            reached = step
        else:
            reached = "" if target.startswith("/") else reached
            remaining += [piece for piece in reversed(target.split("/")) if piece not in ("", ".")]
            links += 1
    return reached or "/"


def _link_target(thread: int, path: str) -> str | None:
    """Return a link's target, or None. /proc/self, where /dev/stdout leads, must mean the caller and not the host."""
    own = _OWN_PROCESS.match(path)
    try:
        return os.readlink(f"/proc/{thread}{path[own.end() :]}" if own else f"/proc/{thread}/root{path}")
    except OSError:
        return None
