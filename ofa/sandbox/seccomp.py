"""System call filters, for what namespaces do not confine.

A filter cannot be removed, and binds the thread that installs it and everything which that thread starts.
"""

from __future__ import annotations

import ctypes
import errno
import os
import signal
import socket
import struct
from collections.abc import Sequence

from ofa.sandbox import syscalls

_LOAD, _IF_EQUAL, _IF_AT_LEAST, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
_ALLOW, _ASK_HOST, _ERRNO = 0x7FFF0000, 0x7FC00000, 0x00050000
_NUMBER, _ARCHITECTURE, _ARGUMENTS = 0, 4, 16  # offsets in struct seccomp_data
_X32_CALLS = 0x40000000
_ALLOW_SPECULATION, _NEW_LISTENER, _WAIT_KILLABLE = 1 << 2, 1 << 3, 1 << 5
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


def _install(rules: Sequence[Instruction], flags: int = 0) -> int:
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
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *instruction) for instruction in program))
    syscalls.forbid_new_privileges()
    flags |= _ALLOW_SPECULATION  # before Linux 5.16, a filter would otherwise slow all computation down
    return syscalls.call("seccomp", 1, flags, struct.pack("HP", len(program), ctypes.addressof(code)))


def ignore_signals_for_good(signals: Sequence[int]) -> None:
    """Ignore the signals and make later changes do nothing. Apptainer would otherwise reset them for squashfuse."""
    for number in signals:
        signal.signal(number, signal.SIG_IGN)
    _install([instruction for number in signals for instruction in _rule("rt_sigaction", _ERRNO | 0, 0, value=number)])


def block_keyrings() -> None:
    """Refuse the keyring calls. The login's keyring, which may hold Kerberos tickets, passes through namespaces."""
    _install(
        [
            instruction
            for name in ("add_key", "request_key", "keyctl")
            for instruction in _rule(name, _ERRNO | errno.ENOSYS)
        ]
    )


def block_network() -> None:
    """Refuse all sockets but Unix ones, for a node that has no network namespaces."""
    allowed = _rule("socket", _ALLOW, 0, value=socket.AF_UNIX)
    refused = _rule("socket", _ERRNO | errno.EACCES) + _rule("io_uring_setup", _ERRNO | errno.ENOSYS)
    _install(allowed + refused)


def notify_host(connections: bool, files: bool) -> int:
    """Make connections, or changes to files, wait for the host's answer, and return the descriptor to answer on.

    A process can have only one such descriptor.
    """
    rules = _rule("io_uring_setup", _ERRNO | errno.ENOSYS)  # its requests pass no filter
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
    try:
        return _install(rules, _NEW_LISTENER | _WAIT_KILLABLE)
    except OSError:  # before Linux 5.19, a signal can interrupt the wait
        return _install(rules, _NEW_LISTENER)
