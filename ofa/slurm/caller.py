"""The broker's end of one call from a workbench. Nothing that arrives here is trusted."""

from __future__ import annotations

import socket

from ofa.errors import SlurmError
from ofa.wire import Channel

_REQUEST_SECONDS = 10
_STDIN_SECONDS = 600


class Caller:
    def __init__(self, connection: socket.socket) -> None:
        self._channel = Channel(connection)
        self.command = "slurm"
        self.arguments: list[str] = []
        self.folder = "/"
        self.environment: dict[str, str] = {}

    def read_request(self) -> None:
        self._channel.connection.settimeout(_REQUEST_SECONDS)
        request = self._channel.receive() or {}
        self._channel.connection.settimeout(_STDIN_SECONDS)
        words, folder, environment = request.get("argv"), request.get("folder"), request.get("environment")
        if not (
            isinstance(words, list)
            and words
            and isinstance(environment, dict)
            and all(map(_is_text, [*words, folder, *environment, *environment.values()]))
        ):
            raise SlurmError("the request was malformed, too large or too slow.")
        self.command, *self.arguments = words
        self.folder, self.environment = str(folder), environment

    def read_file(self, path: str | None) -> str:
        """The caller opens it, inside the workbench; None is its standard input."""
        self._channel.send(read=path)
        reply = self._channel.receive() or {}
        content = reply.get("content")
        if not isinstance(content, str):
            raise SlurmError(f"Unable to open file {path or 'on standard input'}: {reply.get('error')}")
        if not _is_text(content):
            raise SlurmError(
                "the script holds NUL bytes. Save it as UTF-8 text, or use --wrap to run a program."
            )
        return content

    def write(self, stdout: str = "", stderr: str = "") -> None:
        self._channel.send(stdout=stdout, stderr=stderr)

    def has_left(self, wait_seconds: float) -> bool:
        self._channel.connection.settimeout(wait_seconds)
        try:
            self._channel.connection.recv(1)
        except socket.timeout:
            return False
        return True

    def finish(self, status: int) -> None:
        self._channel.send(status=status)

    def close(self) -> None:
        self._channel.close()


def _is_text(value: object) -> bool:
    """Whether it can be part of a command line."""
    try:
        return isinstance(value, str) and b"\0" not in value.encode(errors="surrogateescape")
    except UnicodeError:
        return False
