"""Making the connections of a workbench that shares the node's network namespace.

That namespace also holds Slurm's PMIx servers, which delete files on request, and the abstract sockets
of the user's desktop. We connect on the caller's behalf, with our own copy of the address: merely
approving the call would let another thread change the address afterwards.
"""

from __future__ import annotations

import contextlib
import errno
import glob
import ipaddress
import os
import re
import socket
import struct
from pathlib import Path

from ofa.common.errors import suppress
from ofa.sandbox import syscalls

_RESOLVE_IN_ROOT_WITHOUT_MAGIC_LINKS = 0x10 | 0x02
_LISTENING = "0A"


def is_supported() -> bool:
    """Return whether the kernel can copy another process's descriptor, as it can from Linux 5.6."""
    with contextlib.ExitStack() as opened, suppress(OSError):
        process = _closed_by(opened, syscalls.call("pidfd_open", os.getpid()))
        _closed_by(opened, syscalls.call("pidfd_getfd", process, process))
        return True
    return False


def connect_for(thread: int, descriptor: int, pointer: int, length: int) -> int:
    """Make the connect call that a thread asked for, if it is allowed. Return 0 or an errno."""
    try:
        _connect(thread, descriptor & 0xFFFFFFFF, pointer, length & 0xFFFFFFFF)
    except (OSError, ValueError, OverflowError) as problem:
        return getattr(problem, "errno", None) or errno.EINVAL
    return 0


def _connect(thread: int, descriptor: int, pointer: int, length: int) -> None:
    if not 2 <= length <= 128:
        raise ValueError(length)
    with contextlib.ExitStack() as opened:
        memory = _closed_by(opened, os.open(f"/proc/{thread}/mem", os.O_RDONLY))
        address = os.pread(memory, length, pointer).ljust(length, b"\0")
        (pid,) = re.findall(rb"^Tgid:\s+([0-9]+)", Path(f"/proc/{thread}/status").read_bytes(), re.MULTILINE)
        process = _closed_by(opened, syscalls.call("pidfd_open", int(pid)))
        caller_socket = _closed_by(opened, syscalls.call("pidfd_getfd", process, descriptor))
        (family,) = struct.unpack_from("H", address)
        if family == socket.AF_UNIX and address[2:3] == b"\0":
            _require(_listens_inside(thread, address[3:]))
        elif family == socket.AF_UNIX:
            found = _closed_by(opened, _open_inside(thread, address[2:].partition(b"\0")[0]))
            address = address[:2] + f"/proc/self/fd/{found}".encode()
        elif family in (socket.AF_INET, socket.AF_INET6) and _is_stream(caller_socket):
            _require(may_reach(address))
        syscalls.call("connect", caller_socket, address, len(address))


def may_reach(address: bytes) -> bool:
    """Allow any address but another user's ephemeral port on this node's loopback, where PMIx listens as root."""
    if struct.unpack_from("H", address)[0] == socket.AF_INET:
        host: ipaddress.IPv4Address | ipaddress.IPv6Address = ipaddress.IPv4Address(address[4:8])
    else:
        host = ipaddress.IPv6Address(address[8:24])
        host = host.ipv4_mapped or host
    port = int.from_bytes(address[2:4], "big")
    low, high = map(int, Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split())
    if not ((host.is_loopback or host.is_unspecified) and low <= port <= high):
        return True
    owners = set()
    for table in glob.glob("/proc/net/tcp*"):
        with open(table) as lines:
            next(lines)
            for fields in map(str.split, lines):
                if fields[3] != _LISTENING:  # those come first, and the rest is slow to read
                    break
                if fields[1].endswith(f":{port:04X}"):
                    owners.add(int(fields[7]))
    return owners == {os.getuid()}


def _listens_inside(thread: int, name: bytes) -> bool:
    """Return whether the abstract socket with this name belongs to a process in the thread's workbench."""
    rows = (line.split(None, 7) for line in Path("/proc/net/unix").read_bytes().split(b"\n"))
    named = [b"@" + name.replace(b"\0", b"@")]
    listeners = {f"socket:[{int(row[6])}]" for row in rows if row[7:] == named and row[5] == b"01"}
    inside = set()
    for link in glob.glob(f"/proc/{thread}/root/proc/[0-9]*/fd/*") if listeners else ():
        with suppress(OSError):
            inside.add(os.readlink(link))
    return bool(listeners) and listeners <= inside


def _open_inside(thread: int, path: bytes) -> int:
    """Open a path within the thread's own root, so that no link can lead to a socket of the host's."""
    path = os.path.join(os.readlink(b"/proc/%d/cwd" % thread), path)
    how = struct.pack("QQQ", os.O_PATH | os.O_CLOEXEC, 0, _RESOLVE_IN_ROOT_WITHOUT_MAGIC_LINKS)
    with contextlib.ExitStack() as opened:
        root = _closed_by(opened, os.open(f"/proc/{thread}/root", os.O_PATH))
        return syscalls.call("openat2", root, path, how, len(how))


def _is_stream(descriptor: int) -> bool:
    with socket.socket(fileno=os.dup(descriptor)) as copy:
        return copy.type == socket.SOCK_STREAM


def _require(allowed: bool) -> None:
    if not allowed:
        raise ConnectionRefusedError(errno.ECONNREFUSED, "not the workbench's")


def _closed_by(stack: contextlib.ExitStack, descriptor: int) -> int:
    stack.callback(os.close, descriptor)
    return descriptor
