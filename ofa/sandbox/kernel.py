"""The system calls that Python does not wrap."""

from __future__ import annotations

import ctypes
import os
import signal

_libc = ctypes.CDLL(None, use_errno=True)
# Calls added since Linux 5.0 have one number everywhere.
_COMMON = {"io_uring_setup": 425, "pidfd_open": 434, "openat2": 437, "pidfd_getfd": 438}
_NAMES = (
    *("prctl", "setns", "seccomp", "rt_sigaction", "add_key", "request_key", "keyctl"),
    *("socket", "connect", "sendto", "sendmsg", "sendmmsg"),
)
_MACHINES = {
    "x86_64": (0xC000003E, (157, 308, 317, 13, 248, 249, 250, 41, 42, 44, 46, 307)),
    "aarch64": (0xC00000B7, (167, 268, 277, 134, 217, 218, 219, 198, 203, 206, 211, 269)),
}
_PR_SET_PDEATHSIG, _PR_SET_DUMPABLE, _PR_CAPBSET_DROP, _PR_SET_NO_NEW_PRIVS = 1, 4, 24, 38


def audit_architecture() -> int:
    return _MACHINES[os.uname().machine][0]


def number(name: str) -> int:
    return {**_COMMON, **dict(zip(_NAMES, _MACHINES[os.uname().machine][1]))}[name]


def call(name: str, *arguments: int | bytes) -> int:
    padded = [*arguments, *[0] * (6 - len(arguments))]
    words = [ctypes.c_long(each) if isinstance(each, int) else each for each in (number(name), *padded)]
    result: int = _libc.syscall(*words)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def end_with_parent() -> None:
    call("prctl", _PR_SET_PDEATHSIG, signal.SIGTERM)


def forbid_inspection() -> None:
    """Until the next exec, no process of this user can trace this one or open its files through /proc."""
    call("prctl", _PR_SET_DUMPABLE, 0)


def forbid_new_privileges() -> None:
    call("prctl", _PR_SET_NO_NEW_PRIVS, 1)


def drop_capabilities_at_exec(last_capability: int) -> None:
    for capability in range(last_capability + 1):
        call("prctl", _PR_CAPBSET_DROP, capability)
