"""Unix sockets between ofa's processes, and the threads that serve them."""

from __future__ import annotations

import contextlib
import errno
import os
import socket
import threading
import time

from ofa.common.errors import suppress
from ofa.common.struct import Struct, decode, encode

TYPE_CHECKING = False  # every container's start loads this module, and typing is slow to load
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import TypeVar

    Expected = TypeVar("Expected", bound=Struct)

MAX_MESSAGE_BYTES = 32 << 20
_RETRY_SECONDS = 0.1


class Channel:
    """One end of a connection that carries the messages of protocol.py."""

    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self._lines = connection.makefile("rb")
        self._sending = threading.RLock()  # signal handlers send too

    def send(self, message: Struct) -> None:
        with self._sending:
            self.connection.sendall(encode(message).encode() + b"\n")

    def receive(self, expected: type[Expected] | tuple[type[Expected], ...]) -> Expected | None:
        """Return the next message, or None once the peer has gone or has sent anything else."""
        with suppress(OSError, ValueError):
            line = self._lines.readline(MAX_MESSAGE_BYTES)
            if line and isinstance(message := decode(line), expected):
                return message
        return None

    def messages(self, expected: type[Expected] | tuple[type[Expected], ...]) -> Iterator[Expected]:
        """Yield messages until `receive` gives None."""
        while message := self.receive(expected):
            yield message

    def close(self) -> None:
        hang_up(self.connection)
        self._lines.close()
        self.connection.close()


def hang_up(connection: socket.socket) -> None:
    """Shut the socket down. Unlike close, this wakes other threads that wait on it."""
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


def in_background(target: Callable[..., object], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=target, args=arguments, daemon=True)
    thread.start()
    return thread


def accept_forever(listener: socket.socket, handle: Callable[[socket.socket], object]) -> None:
    """Give each connection a thread, until the listener is hung up. Wait out a lack of descriptors or threads."""
    is_reported = False
    while True:
        try:
            connection = listener.accept()[0]
            try:
                in_background(handle, connection)
            except RuntimeError:
                connection.close()
                raise OSError(errno.EAGAIN, "No thread can be started") from None
            is_reported = False
        except OSError as error:
            if error.errno in (errno.EINVAL, errno.EBADF, errno.ENOTSOCK):
                return
            if not is_reported and error.errno != errno.ECONNABORTED:
                is_reported = True
                report_shortage("Connections have to wait", error.strerror)
            time.sleep(_RETRY_SECONDS)


def report_shortage(consequence: str, cause: str | None = None) -> None:
    """Tell the user that descriptors or threads have run out. This needs no new descriptor itself."""
    cause = cause or os.strerror(errno.EMFILE)
    with suppress(OSError):
        os.write(2, f"ofa: {consequence}: {cause}. Run less at once, or raise `ulimit -n` and `ulimit -u`.\n".encode())


@contextlib.contextmanager
def _short_address(path: os.PathLike[str] | str) -> Iterator[str]:
    # A socket address holds 107 bytes; scratch paths can be longer.
    folder = os.open(os.path.dirname(path), os.O_PATH)
    try:
        yield f"/proc/self/fd/{folder}/{os.path.basename(path)}"
    finally:
        os.close(folder)


def listen(path: os.PathLike[str] | str) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    with _short_address(path) as address:
        listener.bind(address)
    listener.listen(128)
    return listener


def connect(path: os.PathLike[str] | str) -> socket.socket:
    with _short_address(path) as address, socket.socket(socket.AF_UNIX) as connection:
        connection.connect(address)
        return connection.dup()
