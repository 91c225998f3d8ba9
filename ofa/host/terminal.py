"""The user's terminal: kept from a command, which could type into their shell, and put right after a kill."""

from __future__ import annotations

import contextlib
import fcntl
import os
import signal
import termios
import tty
from collections.abc import Iterator

from ofa.common.errors import suppress
from ofa.common.ipc import in_background
from ofa.common.processes import signal_each, with_descendants
from ofa.sandbox.container import Streams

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
        with suppress(termios.error):  # the terminal may be gone
            termios.tcsetattr(0, termios.TCSADRAIN, settings)


def in_foreground() -> bool:
    try:
        return os.tcgetpgrp(0) == os.getpgrp()
    except OSError:
        return False


class TerminalModes:
    """The terminal's modes of this moment, for after a program that was killed or suspended in its own."""

    def __init__(self) -> None:
        self._settings = termios.tcgetattr(0) if in_foreground() else None

    def restore(self, sequences: bytes = _USUAL_MODES) -> bool:
        """False if the terminal is not ours now."""
        if self._settings and in_foreground():
            with suppress(termios.error, OSError):
                termios.tcsetattr(0, termios.TCSANOW, self._settings)
                os.write(0, sequences)
        return not self._settings or in_foreground()


@contextlib.contextmanager
def suspended_together(container: int, shells_modes: TerminalModes) -> Iterator[None]:
    """Make Ctrl-Z, fg and bg work. The agent is a process 1, which only a SIGSTOP from outside can suspend."""
    agents_modes: TerminalModes | None = None

    def suspend(number: int, _: object) -> None:
        nonlocal agents_modes
        if number != signal.SIGTSTP and in_foreground():  # it was sent before the last fg
            return
        processes = with_descendants(container)
        signal_each(processes, signal.SIGSTOP)
        agents_modes = agents_modes or TerminalModes()
        shells_modes.restore()
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)  # returns at fg or bg, and at once where no shell could continue us
        signal.signal(number, suspend)
        if agents_modes.restore(b""):
            agents_modes = None
        signal_each(processes, signal.SIGCONT)

    before = {number: signal.signal(number, suspend) for number in (signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _copy(source: int, target: int) -> None:
    with suppress(OSError):
        while data := os.read(source, 1 << 16):
            while data:
                data = data[os.write(target, data) :]
