"""A terminal of its own for a command, which could otherwise type into the user's shell."""

from __future__ import annotations

import contextlib
import fcntl
import os
import signal
import termios
import tty
from collections.abc import Iterator

from ofa.sandbox.container import Streams
from ofa.wire import in_background


@contextlib.contextmanager
def private_terminal() -> Iterator[Streams]:
    ours, theirs = os.openpty()
    settings = termios.tcgetattr(0)
    termios.tcsetattr(theirs, termios.TCSANOW, settings)

    def copy_size(*_: object) -> None:
        fcntl.ioctl(ours, termios.TIOCSWINSZ, fcntl.ioctl(0, termios.TIOCGWINSZ, bytes(8)))

    copy_size()
    signal.signal(signal.SIGWINCH, copy_size)
    tty.setraw(0, termios.TCSANOW)
    in_background(_copy, 0, ours)
    output = in_background(_copy, ours, 1)
    try:
        yield theirs, theirs, theirs if os.isatty(2) else 2
    finally:
        os.close(theirs)
        output.join()
        with contextlib.suppress(termios.error):  # the terminal may be gone
            termios.tcsetattr(0, termios.TCSADRAIN, settings)


def _copy(source: int, target: int) -> None:
    with contextlib.suppress(OSError):
        while data := os.read(source, 1 << 16):
            while data:
                data = data[os.write(target, data) :]
