"""The agent's container, as the launcher starts it."""

from __future__ import annotations

import os
import select
import signal
import sys
import threading
import time

from ofa.cli import main as cli
from ofa.common.errors import exit_status, suppress
from ofa.common.ipc import Channel, in_background
from ofa.sandbox.guest.handshake import handshake

_SAME_KEYPRESS_SECONDS = 0.25
_LAST_BREATH_MS = 50


def _interrupt_once() -> None:
    """One Ctrl-C arrives up to three times: from the terminal, from Apptainer and from the launcher."""
    last = 0.0

    def handle(*_: object) -> None:
        nonlocal last
        if time.monotonic() - last > _SAME_KEYPRESS_SECONDS:
            last = time.monotonic()
            raise KeyboardInterrupt

    signal.signal(signal.SIGINT, handle)


def _obey(lifeline: Channel, dismissed: threading.Event) -> None:
    main_thread = threading.main_thread().ident or 0
    for message in lifeline:
        if message["signal"] != signal.SIGINT:
            dismissed.set()
        signal.pthread_kill(main_thread, message["signal"])
    signal.pthread_kill(main_thread, signal.SIGHUP)  # so that the terminal is restored
    time.sleep(2)
    _leave(128 + signal.SIGHUP, lifeline, dismissed)


def _leave(status: int, lifeline: Channel, dismissed: threading.Event) -> None:
    """Threads may be loading libraries, which an orderly shutdown would wait for or crash in."""
    hung_up = select.poll()
    hung_up.register(lifeline.connection, select.POLLHUP)
    # A killed launcher's other sockets may close a moment before this one.
    if not dismissed.is_set() and hung_up.poll(_LAST_BREATH_MS if status else 0):
        with suppress(OSError):
            message = "\nofa: The launcher was killed. What was saved is kept: run it again, or a chat with --resume.\n"
            os.write(2, message.encode())
    os._exit(status)


def _ignore_endings() -> None:
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.SIG_IGN)


def _end(number: int, _: object) -> None:
    _ignore_endings()
    raise SystemExit(128 + number)


def main() -> None:
    lifeline, setup = handshake()
    os.environ.update(setup["environment"])
    _interrupt_once()
    signal.signal(signal.SIGTERM, _end)
    signal.signal(signal.SIGHUP, _end)
    status, dismissed = 1, threading.Event()
    try:
        with suppress(OSError):  # `_obey` notices
            lifeline.send(ready=True)
        in_background(_obey, lifeline, dismissed)
        status = exit_status(lambda: cli.run(setup["argv"], session=setup["session"]))
    except SystemExit as request:
        status = int(request.code or 0)
    except BaseException:
        sys.excepthook(*sys.exc_info())
    _ignore_endings()
    with suppress(OSError, AttributeError):
        sys.stdout.flush()
    _leave(status, lifeline, dismissed)


if __name__ == "__main__":
    main()
