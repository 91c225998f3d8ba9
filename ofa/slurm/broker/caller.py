"""The broker's end of one call from a workbench. Nothing that arrives here is trusted.

Each read has a limit on its size, and a request has a deadline, so a caller can neither exhaust nor stall the host. The
caller opens every file itself, inside the workbench, so no path or link of its choosing can make the host read or write
anything.
"""

from __future__ import annotations

import os
import re
import select
import signal
import socket
import time
from collections.abc import Mapping, Sequence

from ofa.common.errors import SlurmError
from ofa.sandbox.guest import slurm_client

REQUEST_SECONDS = 3
_STDIN_SECONDS = 3600
_MAX_REQUEST_BYTES = 4 << 20  # twice what Linux allows a command line and its environment
_MAX_FIELDS = 100_000
_SIGNALS = {getattr(signal, name) for name in slurm_client.FORWARDED_SIGNALS}


class Caller:
    """One Slurm command that a workbench has run, and the connection on which it waits for the answer."""

    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self.command = "slurm"
        self.arguments: list[str] = []
        self.folder = "/"
        self.environment: dict[str, str] = {}
        self.umask = 0o022
        self.stack_limit = -1
        self.job_id: str | None = None  # set once the call has submitted a job
        self._descriptors: list[int] = []

    def read_request(self) -> None:
        fields = os.fsdecode(self._receive(slurm_client.REQUEST, _MAX_REQUEST_BYTES, REQUEST_SECONDS)).split("\0")
        numbers = re.fullmatch(r"([0-9]{1,9}) ([0-9]{1,3}) (-1|[0-9]{1,18})", "".join(fields[1:2]))
        if not numbers or not 0 < int(numbers[1]) <= len(fields) - 2 or not fields[0].startswith("/"):
            raise SlurmError("the request is malformed.")
        count, self.umask, self.stack_limit = map(int, numbers.groups())
        if len(fields) > _MAX_FIELDS:
            raise SlurmError(f"the request has over {_MAX_FIELDS} words and variables. Put them in a file.")
        self.folder = fields[0]
        self.command, *self.arguments = fields[2 : 2 + count]
        entries = (entry.partition("=") for entry in fields[2 + count :])
        self.environment = {name: value for name, _, value in entries if name}

    def read_bytes(self, path: str | None) -> bytes:
        """Return the content of a file, which the caller opens. None means its standard input."""
        self._send(slurm_client.READ_FILE, path or "")
        content = self._receive(slurm_client.CONTENT, slurm_client.MAX_FILE_BYTES + 1, _STDIN_SECONDS)
        if len(content) > slurm_client.MAX_FILE_BYTES:
            raise SlurmError("the script is over 4 MB. Move its data to a file.")
        return content

    def read_file(self, path: str | None) -> str:
        """Return the text of a script or of a list."""
        content = self.read_bytes(path)
        if b"\0" in content:
            raise SlurmError("the script holds NUL bytes. Save it as UTF-8 text, or use --wrap to run a program.")
        return os.fsdecode(content)

    def open_streams(self, files: Sequence[str], append: bool) -> list[int]:
        """Return the caller's three standard streams, or the named files in their place. They last until `close`."""
        self._close_descriptors()
        self._send(slurm_client.OPEN_STREAMS, "\0".join([*files, "append" if append else ""]))
        self._receive(slurm_client.STREAMS, 0, _STDIN_SECONDS)
        if len(self._descriptors) != 3:
            raise SlurmError("the request is malformed.")
        return self._descriptors

    def next_signal(self) -> int | None:
        """Wait for a signal that the caller passes on. Return None once it has gone or sends anything else."""
        try:
            (number,) = self._receive(slurm_client.SIGNAL, 1, None)
        except (SlurmError, OSError, ValueError):
            return None
        return number if number in _SIGNALS else None

    def run(self, argv: Sequence[str], folder: str, variables: Mapping[str, str]) -> None:
        """Have the caller start a command with these further variables. It stops sending when that has ended."""
        entries = (f"{name}={value}" for name, value in variables.items())
        self._send(slurm_client.RUN, "\0".join([str(len(argv)), folder, *argv, *entries]))

    def kill_command(self, number: int) -> None:
        self._send(slurm_client.KILL, str(number))

    def write(self, stdout: str = "", stderr: str = "") -> None:
        for kind, text in ((slurm_client.STDOUT, stdout), (slurm_client.STDERR, stderr)):
            if text:
                self._send(kind, text)

    def has_disconnected(self, wait_seconds: float | None) -> bool:
        """Wait, and return whether the caller has gone. Sending anything unasked counts as that too."""
        poller = select.poll()
        poller.register(self.connection, select.POLLIN)
        return bool(poller.poll(None if wait_seconds is None else max(0, wait_seconds) * 1000))

    def finish(self, status: int) -> None:
        """Send the command's exit status. A negative one stands for a signal."""
        self._send(slurm_client.STATUS, str(status if status >= 0 else 128 - status))

    def close(self) -> None:
        self._close_descriptors()
        self.connection.close()

    def _close_descriptors(self) -> None:
        while self._descriptors:
            os.close(self._descriptors.pop())

    def _send(self, kind: bytes, text: str) -> None:
        self.connection.sendall(slurm_client.frame(kind, os.fsencode(text)))

    def _receive(self, expected: bytes, limit: int, seconds: float | None) -> bytes:
        deadline = None if seconds is None else time.monotonic() + seconds
        header = self._read_exactly(5, deadline)
        kind, length = header[:1], int.from_bytes(header[1:], "big")
        if kind == slurm_client.FAILURE and length < 10_000:
            raise SlurmError(os.fsdecode(self._read_exactly(length, deadline)))
        if kind != expected or length > limit:
            raise SlurmError("the request is malformed, or over 4 MB.")
        return self._read_exactly(length, deadline)

    def _read_exactly(self, count: int, deadline: float | None) -> bytes:
        data = bytearray()
        while len(data) < count:
            if not self.has_disconnected(None if deadline is None else deadline - time.monotonic()):
                raise SlurmError("the request stalled.")
            room = 3 - len(self._descriptors)
            more, descriptors, _, _ = socket.recv_fds(self.connection, count - len(data), room)
            self._descriptors += descriptors
            if not more:
                raise SlurmError("the request was cut short.")
            data += more
        return bytes(data)
