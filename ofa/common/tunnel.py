"""Many connections over one pair of pipes, which is all that srun offers.

A frame is a line, because srun passes output on by lines: a stream number, a space, and base64 data.
A frame with no data closes its stream.

Slurm sends the lines on in small pieces, over TCP with Nagle's algorithm, so each piece after the first
waits 40 ms for a delayed acknowledgement. Data in the other direction carries one at once. The far end
therefore answers what it reads with a nudge, and so does the near end while a stream is open.
"""

from __future__ import annotations

import base64
import io
import itertools
import queue
import socket
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import IO, cast

from ofa.common.errors import suppress
from ofa.common.ipc import hang_up, in_background
from ofa.common.protocol import WorkerInfo
from ofa.common.struct import decode, encode

_CLOSE = b""
_NUDGE, _NUDGE_BACK = b"?\n", b"\n"
_GREETING = b"ofa-worker "


def lines(stream: Iterable[bytes]) -> Iterator[bytes]:
    """Yield each whole line. Split only at line feeds: httpx also splits at U+0085, which JSON may hold."""
    rest = b""
    for data in stream:
        *whole, rest = (rest + data).split(b"\n")
        yield from whole


def send_greeting(outgoing: IO[bytes], worker: WorkerInfo) -> None:
    """Send the far end's first line, which says that its server is up."""
    outgoing.write(b"\n" + _GREETING + encode(worker).encode() + b"\n")
    outgoing.flush()


def read_greeting(incoming: IO[bytes]) -> WorkerInfo | None:
    """Wait for the greeting. Return None if the far end closes the pipe first."""
    for line in incoming:
        if line.startswith(_GREETING):
            return cast(WorkerInfo, decode(line[len(_GREETING) :]))
    return None


class Tunnel:
    """One end of the tunnel. The near end calls `carry`; the far end passes `dial` to reach the real server."""

    def __init__(
        self, incoming: IO[bytes], outgoing: IO[bytes], dial: Callable[[], socket.socket] | None = None
    ) -> None:
        self._incoming = incoming
        self._outgoing = outgoing
        self._dial = dial
        self._writing = threading.Lock()
        self._numbers = itertools.count(1)
        self._last_dialled = 0
        self._inboxes: dict[int, queue.SimpleQueue[bytes]] = {}
        self._ended = False
        self._owes_nudge = threading.Event()

    @property
    def busy(self) -> bool:
        return bool(self._inboxes)

    def carry(self, connection: socket.socket) -> None:
        """Join a local connection to a new one at the far end, until either closes."""
        first = connection.recv(1 << 16)
        if not first:
            connection.close()
            return
        with self._writing:  # the far end relies on streams opening in order
            number = next(self._numbers)
            inbox = self._inboxes[number] = queue.SimpleQueue()
            self._write(number, first)
        if self._ended:
            inbox.put(_CLOSE)
        self._pump(number, connection, inbox)

    def run(self) -> None:
        """Deliver incoming frames until the far end closes the pipe."""
        in_background(self._nudge)
        for line in lines(self._arrivals()):
            label, _, payload = line.partition(b" ")
            if not label.isdigit():
                continue  # Slurm's task prologs and epilogs share the stream
            number = int(label)
            if self._dial and number > self._last_dialled:
                self._last_dialled = number
                self._inboxes[number] = queue.SimpleQueue()
                in_background(self._answer, number, self._dial)
            if inbox := self._inboxes.get(number):
                inbox.put(base64.b64decode(payload))
        self._ended = True
        self._owes_nudge.set()
        for inbox in list(self._inboxes.values()):
            inbox.put(_CLOSE)

    def _arrivals(self) -> Iterator[bytes]:
        with suppress(ConnectionError):  # a socket is reset where a pipe would just end
            while data := cast("io.BufferedReader", self._incoming).read1(1 << 16):
                # No nudge answers the near end's, and a closing frame is answered by another.
                if data.strip(_NUDGE_BACK) if self._dial else self.busy and not data.endswith(b" \n"):
                    self._owes_nudge.set()
                yield data

    def _nudge(self) -> None:
        """Send the nudges. The reading thread must not: with both pipes full, each end would wait for the other."""
        while self._owes_nudge.wait() and not self._ended:
            self._owes_nudge.clear()
            with self._writing:
                self._send(_NUDGE if self._dial else _NUDGE_BACK)

    def _answer(self, number: int, dial: Callable[[], socket.socket]) -> None:
        try:
            connection = dial()
        except OSError:  # the server is down, which ends only this stream
            self._close(number)
        else:
            self._pump(number, connection, self._inboxes[number])

    def _close(self, number: int) -> None:
        with self._writing:
            self._write(number, _CLOSE)
        del self._inboxes[number]

    def _pump(self, number: int, connection: socket.socket, inbox: queue.SimpleQueue[bytes]) -> None:
        # Each stream has its own writer, so a client that stops reading holds up no other.
        writer = in_background(_deliver, inbox, connection)
        with connection:
            with suppress(OSError):
                while data := connection.recv(1 << 16):
                    with self._writing:
                        self._write(number, data)
            self._close(number)
            inbox.put(_CLOSE)
            writer.join()

    def _write(self, number: int, data: bytes) -> None:
        self._send(b"%d %s\n" % (number, base64.b64encode(data)))

    def _send(self, line: bytes) -> None:
        with suppress(OSError, ValueError):  # `run` notices a closed pipe
            self._outgoing.write(line)
            self._outgoing.flush()


def _deliver(inbox: queue.SimpleQueue[bytes], connection: socket.socket) -> None:
    with suppress(OSError):
        while data := inbox.get():
            connection.sendall(data)
    hang_up(connection)
