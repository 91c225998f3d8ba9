"""Answering the system calls that a workbench's filter hands to the host (seccomp user notification)."""

from __future__ import annotations

import errno
import fcntl
import functools
import logging
import os
import select
import struct
from pathlib import Path
from typing import NamedTuple, Protocol

from ofa.common.errors import suppress
from ofa.common.ipc import in_background
from ofa.sandbox import seccomp, syscalls

log = logging.getLogger(__name__)
_RECEIVE, _SEND, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082104
_NOTIFICATION = struct.Struct("QIIiIQ6Q")
_CONTINUE = _SYNC_WAKE_UP = 1


class Call(NamedTuple):
    """A system call that waits for the host's answer."""

    call_id: int
    thread: int
    number: int
    arguments: tuple[int, ...]


class FileCalls(Protocol):
    """Decides on the calls that change files, as file_watch.FileWatch does."""

    def answer(self, call: Call) -> int: ...

    def close(self) -> None: ...


def supervise(listener: int, file_calls: FileCalls | None) -> None:
    """Answer the listener's calls until the last process behind its filter has ended."""
    with suppress(OSError):  # from Linux 6.6, which then switches straight between the two processes
        fcntl.ioctl(listener, _SET_FLAGS, _SYNC_WAKE_UP)
    connect, waiting = syscalls.number("connect"), select.poll()
    waiting.register(listener, select.POLLIN)
    try:
        while waiting.poll()[0][1] == select.POLLIN:
            notification = bytearray(_NOTIFICATION.size)
            try:
                fcntl.ioctl(listener, _RECEIVE, notification)
            except OSError:  # the caller was killed meanwhile
                log.debug("Could not receive a system call", exc_info=True)
                continue
            call_id, thread, _, number, _, _, *arguments = _NOTIFICATION.unpack(notification)
            call = Call(call_id, thread, number, tuple(arguments))
            if number == connect:
                try:
                    in_background(_connect, os.dup(listener), call)
                except (OSError, RuntimeError):  # no descriptor or thread is left, and the caller must not hang
                    log.warning("Could not make a workbench's connection", exc_info=True)
                    with suppress(OSError):
                        _answer(listener, call_id, errno.EMFILE)
            else:
                error = file_calls.answer(call) if file_calls else errno.ENOSYS
                with suppress(OSError):
                    _answer(listener, call_id, error, 0 if error else _CONTINUE)
    finally:
        os.close(listener)  # from here on such calls fail, so none goes unwatched
        if file_calls:
            file_calls.close()


@functools.cache
def can_watch_files() -> bool:
    """Return whether file calls can be watched. It tries, since distributions add features to old kernels."""
    errors = []

    def attempt() -> None:  # a filter binds only the thread that installs it
        try:
            listener = seccomp.open_listener()
            try:
                syscalls.call("process_vm_readv", os.getpid())  # of nothing, to see that it is allowed
                _answer(listener, 0, 0, _CONTINUE)
            finally:
                os.close(listener)
        except OSError as error:
            errors.append(error.errno)

    in_background(attempt).join()
    yama = Path("/proc/sys/kernel/yama/ptrace_scope")
    may_read_paths = not yama.exists() or int(yama.read_text()) < 2
    return may_read_paths and errors == [errno.ENOENT]  # the flag is known, and only the call's id is not


def _connect(listener: int, call: Call) -> None:
    from ofa.sandbox.supervisor.connect_filter import connect_for

    with suppress(OSError):
        _answer(listener, call.call_id, connect_for(call.thread, *call.arguments[:3]))
    os.close(listener)


def _answer(listener: int, call_id: int, error: int, flags: int = 0) -> None:
    fcntl.ioctl(listener, _SEND, struct.pack("QqiI", call_id, 0, -error, flags))
