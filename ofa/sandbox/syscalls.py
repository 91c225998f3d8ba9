"""The system calls that Python does not wrap."""

from __future__ import annotations

import ctypes
import os

_libc = ctypes.CDLL(None, use_errno=True)
# Calls added since Linux 5.0 have one number everywhere.
_COMMON = {"io_uring_setup": 425, "pidfd_open": 434, "openat2": 437, "pidfd_getfd": 438, "fchmodat2": 452}
# The numbers on x86-64, and then on AArch64, which lacks the older calls.
_NUMBERS = {
    "prctl": (157, 167),
    "unshare": (272, 97),
    "seccomp": (317, 277),
    "rt_sigaction": (13, 134),
    "process_vm_readv": (310, 270),
    "add_key": (248, 217),
    "request_key": (249, 218),
    "keyctl": (250, 219),
    "socket": (41, 198),
    "connect": (42, 203),
    "sendto": (44, 206),
    "sendmsg": (46, 211),
    "sendmmsg": (307, 269),
    "openat": (257, 56),
    "truncate": (76, 45),
    "ftruncate": (77, 46),
    "fallocate": (285, 47),
    "fchmod": (91, 52),
    "fchmodat": (268, 53),
    "unlinkat": (263, 35),
    "renameat": (264, 38),
    "renameat2": (316, 276),
    "mkdirat": (258, 34),
    "mknodat": (259, 33),
    "symlinkat": (266, 36),
    "linkat": (265, 37),
    "open": (2,),
    "creat": (85,),
    "chmod": (90,),
    "unlink": (87,),
    "rmdir": (84,),
    "rename": (82,),
    "mkdir": (83,),
    "mknod": (133,),
    "symlink": (88,),
    "link": (86,),
}
_MACHINES = {"x86_64": (0xC000003E, 0), "aarch64": (0xC00000B7, 1)}  # the audit code, and the column above
_PR_SET_DUMPABLE, _PR_SET_NO_NEW_PRIVS = 4, 38


def audit_architecture() -> int:
    return _MACHINES[os.uname().machine][0]


def has_call(name: str) -> bool:
    return name in _COMMON or len(_NUMBERS[name]) > _MACHINES[os.uname().machine][1]


def number(name: str) -> int:
    return _COMMON.get(name) or _NUMBERS[name][_MACHINES[os.uname().machine][1]]


def call(name: str, *arguments: int | bytes) -> int:
    """Make a system call and return its result, or raise OSError."""
    padded = [*arguments, *[0] * (6 - len(arguments))]
    values = [ctypes.c_long(value) if isinstance(value, int) else value for value in (number(name), *padded)]
    result: int = _libc.syscall(*values)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def forbid_inspection() -> None:
    """Keep the user's other processes from tracing this one or opening its files in /proc, until its next exec."""
    call("prctl", _PR_SET_DUMPABLE, 0)


def forbid_new_privileges() -> None:
    """Keep setuid programs and file capabilities from giving this process or its children more rights."""
    call("prctl", _PR_SET_NO_NEW_PRIVS, 1)
