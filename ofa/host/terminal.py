"""The user's terminal: kept from a command, which could type into their shell, and put right after a kill."""

from __future__ import annotations

import contextlib
import fcntl
import os
import signal
import termios
import tty
from collections.abc import Callable, Iterator

from ofa.sandbox.container import Streams
from ofa.wire import in_background

_USUAL_MODES = b"\x1b[0m\x1b[?25h\x1b[?7h\x1b[?2004l\n"  # plain, a cursor, wrapping, no bracketed paste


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


def in_foreground() -> bool:
    try:
        return os.tcgetpgrp(0) == os.getpgrp()
    except OSError:
        return False


def restorer() -> Callable[[], None]:
    """Gives the terminal its present modes back, for after a program that was killed in its own."""
    settings = termios.tcgetattr(0) if in_foreground() else None

    def restore() -> None:
        if settings and in_foreground():
            with contextlib.suppress(termios.error, OSError):
                termios.tcsetattr(0, termios.TCSANOW, settings)
                os.write(0, _USUAL_MODES)

    return restore


def _copy(source: int, target: int) -> None:
    with contextlib.suppress(OSError):
        while data := os.read(source, 1 << 16):
            while data:
                data = data[os.write(target, data) :]
