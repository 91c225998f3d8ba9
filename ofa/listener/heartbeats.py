"""How a user's model daemons and servers are found and stopped from another login node.

Between hosts, sockets and locks may not work and ssh may be forbidden. So each such process keeps a small file in the
state folder fresh, and watches for a second file that asks it to stop. No workbench can see that folder.
"""

from __future__ import annotations

import os
import socket
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ofa.common.atomic_write import atomic_write
from ofa.common.errors import OfaError, suppress
from ofa.common.ipc import in_background
from ofa.common.protocol import Announcement
from ofa.common.struct import decode, encode
from ofa.config.paths import Paths

_FOLDER = "heartbeats"
_POLL_SECONDS, BEAT_SECONDS, _SILENT_SECONDS, _STOP_SECONDS = 0.5, 2, 15, 20


class Peer(NamedTuple):
    """A daemon or server, as its file was when it was read."""

    path: Path
    says: Announcement
    last_beat: float

    @property
    def is_silent(self) -> bool:
        """Whether it has missed many beats, as when its host has crashed."""
        return time.time() - self.last_beat > _SILENT_SECONDS

    @property
    def is_local(self) -> bool:
        return self.says.host == socket.gethostname()

    def again(self) -> Peer | None:
        """Return it as it is now, or None if it has ended."""
        return next((peer for peer in read_peers(self.path.parent) if peer.path == self.path), None)


class Heartbeat:
    """This process's file. In a job there is none, since a job's model and server are that job's alone."""

    def __init__(self, paths: Paths, environ: Mapping[str, str]) -> None:
        self.path = paths.state / _FOLDER / f"{os.urandom(6).hex()}.json"
        self._paths = paths
        self._is_closed = "SLURM_JOB_ID" in environ
        self._written = b""
        self._touched = 0.0
        self._writing = threading.Lock()

    def start(self, describe: Callable[[], Announcement], stop: Callable[[], object]) -> None:
        def keep_beating() -> None:
            while not self._is_closed:
                self.beat(describe)
                if _is_listed(_stop_file(self.path)):
                    stop()
                    self.beat(describe)
                    with suppress(OSError):
                        _stop_file(self.path).unlink()
                time.sleep(_POLL_SECONDS)

        in_background(keep_beating)

    def beat(self, describe: Callable[[], Announcement]) -> None:
        with self._writing, suppress(OSError, OfaError):
            if self._is_closed:
                return
            if time.monotonic() - self._touched >= BEAT_SECONDS:
                self._touched = time.monotonic()
                try:
                    os.utime(self.path)  # which also works on a full disk
                except FileNotFoundError:  # it is new, or scratch was purged
                    self._written = b""
            if (content := encode(describe()).encode()) != self._written:
                self._paths.state_folder(_FOLDER)
                atomic_write(self.path, content)
                self._written = content

    def close(self) -> None:
        with self._writing:
            self._is_closed = True
            forget(self.path)


def find_peers(paths: Paths, environ: Mapping[str, str]) -> list[Peer]:
    """Return the daemons and servers of other hosts, and those of any host that have fallen silent."""
    peers = [] if "SLURM_JOB_ID" in environ else read_peers(paths.state / _FOLDER)
    return [peer for peer in peers if peer.is_silent or not peer.is_local]


def read_peers(folder: Path) -> list[Peer]:
    peers = []
    for path in sorted(folder.glob("*.json")):
        with suppress(OSError, ValueError), path.open("rb") as file:  # NFS gives fresh times only on opening
            if isinstance(says := decode(file.read()), Announcement):
                peers.append(Peer(path, says, os.fstat(file.fileno()).st_mtime))
    return peers


def ask_to_stop(peers: Sequence[Peer]) -> list[Peer]:
    """Ask each to stop, and wait for that. Return those that did not answer."""
    for peer in peers:
        _stop_file(peer.path).touch()
    started = time.monotonic()
    while True:
        waiting = [now for peer in peers if _is_listed(_stop_file(peer.path)) and (now := peer.again())]
        # One that seems silent gets a moment too, since its host's clock may differ from ours.
        patience = 4 * _POLL_SECONDS if all(peer.is_silent for peer in waiting) else _STOP_SECONDS
        if not waiting or time.monotonic() - started > patience:
            return waiting
        time.sleep(0.1)


def forget(path: Path) -> None:
    for each in (path, _stop_file(path)):
        with suppress(OSError):
            each.unlink()


def _stop_file(path: Path) -> Path:
    return path.with_suffix(".stop")


def _is_listed(path: Path) -> bool:
    """Return whether the file exists. NFS remembers for a while that a name was missing, but lists a folder anew."""
    with suppress(OSError):
        return path.name in os.listdir(path.parent)
    return False
