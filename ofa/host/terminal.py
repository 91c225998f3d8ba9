"""Keeping the user's terminal from a command, which could type into their shell, and restoring its modes."""

from __future__ import annotations

import contextlib
import fcntl
import os
import signal
import termios
import tty
from collections.abc import Iterator

from ofa.common.atomic_write import write_all
from ofa.common.errors import suppress
from ofa.common.ipc import in_background
from ofa.common.processes import signal_each, with_descendants
from ofa.sandbox.container import Streams

_USUAL_MODES = b"\x1b[0m\x1b[?25h\x1b[?7h\x1b[?2004l\n"  # plain, a cursor, wrapping, no bracketed paste


@contextlib.contextmanager
def private_terminal() -> Iterator[Streams]:
    """Yield the streams of a new pseudo-terminal, and relay between it and the user's."""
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
    """The terminal's present modes, saved to be restored after a program that is killed or suspended."""

    def __init__(self) -> None:
        self._settings = termios.tcgetattr(0) if in_foreground() else None

    def restore(self, sequences: bytes = _USUAL_MODES) -> bool:
        """Restore the modes. Return False if another process group has the terminal now."""
        if self._settings and in_foreground():
            with suppress(termios.error, OSError):
                termios.tcsetattr(0, termios.TCSANOW, self._settings)
                os.write(0, sequences)
        return not self._settings or in_foreground()


@contextlib.contextmanager
def suspended_together(container: int, shell_modes: TerminalModes) -> Iterator[None]:
    """Make Ctrl-Z, fg and bg work. The agent is a process 1, which only a SIGSTOP from outside can suspend."""
    agent_modes: TerminalModes | None = None

    def suspend(number: int, _: object) -> None:
        nonlocal agent_modes
        if number != signal.SIGTSTP and in_foreground():  # it was sent before the last fg
            return
        processes = with_descendants(container)
        signal_each(processes, signal.SIGSTOP)
        agent_modes = agent_modes or TerminalModes()
        shell_modes.restore()
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)  # returns at fg or bg, and at once where no shell could continue us
        signal.signal(number, suspend)
        if agent_modes.restore(b""):
            agent_modes = None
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
            write_all(target, data)
