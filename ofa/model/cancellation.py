"""Cancel a request from another thread. A model's server stops working once its client has disconnected."""

from __future__ import annotations

import socket
import threading
from collections.abc import Mapping
from typing import Any

from ofa.common.ipc import hang_up

_CONNECTED_EVENTS = tuple(f"connection.{step}.complete" for step in ("connect_tcp", "connect_unix_socket", "start_tls"))


class Cancellation:
    """Cancels one request by shutting down its socket.

    Closing the response is not enough, since there is none while the prompt waits its turn or is being read.
    """

    def __init__(self) -> None:
        self._event = threading.Event()
        self._connection: socket.socket | None = None

    @property
    def is_cancelled(self) -> bool:
        return self._event.is_set()

    def wait(self, seconds: float) -> bool:
        """Pause for that long or until the request is cancelled, and return whether it was."""
        return self._event.wait(seconds)

    def cancel(self) -> None:
        self._event.set()
        if self._connection:
            hang_up(self._connection)

    def trace(self, event: str, details: Mapping[str, Any]) -> None:
        """Note the request's socket. Pass this as httpx's `trace` extension, on a client that reuses no connection."""
        if event in _CONNECTED_EVENTS:
            self._connection = details["return_value"].get_extra_info("socket")
            if self.is_cancelled:
                self.cancel()
