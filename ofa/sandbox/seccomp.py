"""System call filters, for what namespaces do not confine.

A filter cannot be removed, and binds the thread that installs it and everything which that thread starts.
"""

from __future__ import annotations

import contextlib
import ctypes
import errno
import os
import signal
import socket
import struct
from collections.abc import Sequence

from ofa.sandbox import syscalls

TYPE_CHECKING = False  # every start of a workbench loads this module
if TYPE_CHECKING:
    from ofa.common.protocol import Command

_LOAD, _IF_EQUAL, _IF_AT_LEAST, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
_ALLOW, _ASK_HOST, _ERRNO = 0x7FFF0000, 0x7FC00000, 0x00050000
_NUMBER, _ARCHITECTURE, _ARGUMENTS = 0, 4, 16  # offsets in struct seccomp_data
_X32_CALLS = 0x40000000
_ALLOW_SPECULATION = 1 << 2  # before Linux 5.16, a filter would otherwise slow all computation down
_NEW_LISTENER, _WAIT_KILLABLE = 1 << 3, 1 << 5
INSTRUCTION_BYTES = 8
_MSG_FASTOPEN = 0x20000000
_AF_SMC = 43
_OPEN_TO_CHANGE = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_CHANGING_CALLS = (
    *("creat", "openat2", "truncate", "ftruncate", "fallocate", "chmod", "fchmod", "fchmodat", "fchmodat2"),
    *("unlink", "unlinkat", "rmdir", "rename", "renameat", "renameat2"),
    *("mkdir", "mkdirat", "mknod", "mknodat", "link", "linkat", "symlink", "symlinkat"),
)

Instruction = tuple[int, int, int, int]


def _rule(
    name: str, verdict: int, argument: int | None = None, test: int = _IF_EQUAL, value: int = 0
) -> list[Instruction]:
    """Return instructions that give a system call this verdict, or only if its argument passes the test."""
    body = [] if argument is None else [(_LOAD, 0, 0, _ARGUMENTS + 8 * argument), (test, 0, 1, value)]
    body.append((_RETURN, 0, 0, verdict))
    return [(_LOAD, 0, 0, _NUMBER), (_IF_EQUAL, 0, len(body), syscalls.number(name)), *body]


def _program(rules: Sequence[Instruction]) -> bytes:
    program = [
        # Another ABI has other numbers, and would slip past the rules.
        (_LOAD, 0, 0, _ARCHITECTURE),
        (_IF_EQUAL, 0, 2, syscalls.audit_architecture()),
        (_LOAD, 0, 0, _NUMBER),
        (_IF_AT_LEAST, 0, 1, _X32_CALLS),
        (_RETURN, 0, 0, _ERRNO | errno.ENOSYS),
        *rules,
        (_RETURN, 0, 0, _ALLOW),
    ]
    return b"".join(struct.pack("HBBI", *instruction) for instruction in program)


def install(program: bytes, flags: int = _ALLOW_SPECULATION) -> int:
    """Install a filter on this thread. With _NEW_LISTENER, return the descriptor on which to answer its calls."""
    code = ctypes.create_string_buffer(program)
    description = struct.pack("HP", len(program) // INSTRUCTION_BYTES, ctypes.addressof(code))
    syscalls.forbid_new_privileges()
    if flags & _NEW_LISTENER:
        with contextlib.suppress(OSError):  # before Linux 5.19, a signal can interrupt the wait for the host
            return syscalls.call("seccomp", 1, flags | _WAIT_KILLABLE, description)
    return syscalls.call("seccomp", 1, flags, description)


def ignore_signals_for_good(signals: Sequence[int]) -> None:
    """Ignore the signals and make later changes do nothing. Apptainer would otherwise reset them for squashfuse."""
    for number in signals:
        signal.signal(number, signal.SIG_IGN)
    install(_program([step for number in signals for step in _rule("rt_sigaction", _ERRNO | 0, 0, value=number)]))


def command_filter(command: Command) -> tuple[bytes, int]:
    """Return the filter for a workbench's command, and the flags to install it with.

    Where calls are to wait for the host, installing it gives the descriptor on which to answer them.
    """
    # The login's keyring, which may hold Kerberos tickets, passes through namespaces.
    rules = [step for name in ("add_key", "request_key", "keyctl") for step in _rule(name, _ERRNO | errno.ENOSYS)]
    if command.gated or command.watched or command.blocked:
        rules += _rule("io_uring_setup", _ERRNO | errno.ENOSYS)  # its requests pass no filter
    if command.blocked:  # on a node that has no network namespaces, only Unix sockets are allowed
        rules += _rule("socket", _ALLOW, 0, value=socket.AF_UNIX) + _rule("socket", _ERRNO | errno.EACCES)
    rules += _host_rules(command.gated, command.watched)
    return _program(rules), _ALLOW_SPECULATION | (_NEW_LISTENER if command.gated or command.watched else 0)


def open_listener() -> int:
    """Install a filter that hands no call to the host, and return its descriptor. This tests the kernel."""
    return install(_program([]), _ALLOW_SPECULATION | _NEW_LISTENER)


def _host_rules(connections: bool, files: bool) -> list[Instruction]:
    rules = []
    if connections:  # see connect_filter.py
        rules += _rule("connect", _ASK_HOST)
        # The other ways to open a TCP connection.
        rules += _rule("socket", _ERRNO | errno.EAFNOSUPPORT, 0, value=_AF_SMC)
        for name, flags in (("sendto", 3), ("sendmsg", 2), ("sendmmsg", 3)):
            rules += _rule(name, _ERRNO | errno.EOPNOTSUPP, flags, _IF_ANY_BIT, _MSG_FASTOPEN)
    if files:  # see file_watch.py
        for name, flags in (("open", 1), ("openat", 2)):
            rules += _rule(name, _ASK_HOST, flags, _IF_ANY_BIT, _OPEN_TO_CHANGE) if syscalls.has_call(name) else []
        rules += [
            instruction for name in filter(syscalls.has_call, _CHANGING_CALLS) for instruction in _rule(name, _ASK_HOST)
        ]
    return rules
