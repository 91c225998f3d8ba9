"""Finding and signalling ofa's own processes on this node."""

from __future__ import annotations

import glob
import os
import signal
import socket
import struct
from collections.abc import Iterable
from pathlib import Path

from ofa.common.errors import suppress


def children(parent: int) -> list[int]:
    found: list[int] = []
    for listing in glob.glob(f"/proc/{parent}/task/*/children"):
        with suppress(OSError):
            found += map(int, Path(listing).read_text().split())
    return found


def with_descendants(top: int) -> list[int]:
    found = [top]
    for parent in found:  # grows as it goes
        found += children(parent)
    return found


def signal_each(processes: Iterable[int], number: int) -> None:
    for process in processes:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(process, number)


def continue_if_stopped(connection: socket.socket) -> None:
    """Send SIGCONT to a suspended peer, to its descendants, and to the parent that watches it."""
    peer = _peer_pid(connection)
    with suppress(OSError):  # it has ended, or is in another container
        state, parent = Path(f"/proc/{peer}/stat").read_bytes().rpartition(b")")[2].split()[:2]
        if state == b"T":
            watcher = [int(parent)] if os.getpgid(int(parent)) == os.getpgid(peer) else []
            signal_each([*watcher, *with_descendants(peer)], signal.SIGCONT)


def kill_peer(connection: socket.socket) -> None:
    signal_each(filter(None, [_peer_pid(connection)]), signal.SIGKILL)


def _peer_pid(connection: socket.socket) -> int:
    """Return the id of the process at the other end, or 0 if it is outside our PID namespace."""
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("3i"))
    return int(struct.unpack("3i", credentials)[0])
