"""Ending a request from another thread. A model's server stops working once its caller has gone."""

from __future__ import annotations

import socket
import threading
from collections.abc import Mapping
from typing import Any

from ofa.common.ipc import hang_up

_CONNECTED = tuple(f"connection.{step}.complete" for step in ("connect_tcp", "connect_unix_socket", "start_tls"))


class Cancellation:
    """Closing a reply is not enough: there is none while the prompt waits its turn or is being read."""

    def __init__(self) -> None:
        self._event = threading.Event()
        self._connection: socket.socket | None = None

    @property
    def is_cancelled(self) -> bool:
        return self._event.is_set()

    def wait(self, seconds: float) -> bool:
        """Pause for that long, or until it happens. Return whether it did."""
        return self._event.wait(seconds)

    def cancel(self) -> None:
        self._event.set()
        if self._connection:
            hang_up(self._connection)

    def trace(self, event: str, details: Mapping[str, Any]) -> None:
        """For httpx's extension of that name, on a client that keeps no connection for later."""
        if event in _CONNECTED:
            self._connection = details["return_value"].get_extra_info("socket")
            if self.is_cancelled:
                self.cancel()
