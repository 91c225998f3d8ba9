"""The daemon's lock and sockets. They are in scratch, so a purge can take them while it runs."""

from __future__ import annotations

import fcntl
import os
import socket
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO

from ofa.common.errors import suppress
from ofa.common.ipc import accept_forever, in_background, listen
from ofa.host.model_daemon.client import CONTROL_SOCKET, LOCK, MODEL_SOCKET

_WORKER_SOCKET = "worker.sock"


class DaemonSockets:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.worker_socket = folder / _WORKER_SOCKET  # made on the model's node, and of use only there
        self._lock: IO[str] | None = None

    def claim(self) -> bool:
        """Take the lock. Return False if another daemon has it."""
        if not self._holds_lock():
            self._folder.mkdir(exist_ok=True)
            lock = (self._folder / LOCK).open("w")
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                lock.close()
                return False
            self._lock = lock
            self._remove_sockets()
        return True

    def are_open(self) -> bool:
        return self._holds_lock() and all((self._folder / name).exists() for name in (CONTROL_SOCKET, MODEL_SOCKET))

    def open(self, handlers: Mapping[str, Callable[[socket.socket], None]]) -> None:
        """Listen on each socket that is missing. Whoever still holds an earlier socket can go on using it."""
        for name, handle in handlers.items():
            if not (path := self._folder / name).exists():
                in_background(accept_forever, listen(path), handle)

    def close(self) -> None:
        with suppress(OSError):
            if self.claim():
                self._remove_sockets()

    def _holds_lock(self) -> bool:
        try:
            return bool(self._lock and os.path.samestat(os.fstat(self._lock.fileno()), (self._folder / LOCK).stat()))
        except OSError:
            return False

    def _remove_sockets(self) -> None:
        for name in (CONTROL_SOCKET, MODEL_SOCKET, _WORKER_SOCKET):
            (self._folder / name).unlink(missing_ok=True)
