"""The agent's container, as the launcher starts it."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import threading
import time

from ofa import cli
from ofa.errors import exit_status
from ofa.sandbox.handshake import handshake
from ofa.wire import Channel, in_background

_SAME_KEYPRESS_SECONDS = 0.25


def _interrupt_once() -> None:
    """One Ctrl-C arrives up to three times: from the terminal, from Apptainer and from the launcher."""
    last = 0.0

    def handle(*_: object) -> None:
        nonlocal last
        if time.monotonic() - last > _SAME_KEYPRESS_SECONDS:
            last = time.monotonic()
            raise KeyboardInterrupt

    signal.signal(signal.SIGINT, handle)


def _obey(lifeline: Channel) -> None:
    main_thread = threading.main_thread().ident or 0
    for message in lifeline:
        signal.pthread_kill(main_thread, message["signal"])
    signal.pthread_kill(main_thread, signal.SIGHUP)  # so that the terminal is restored
    time.sleep(2)
    os._exit(128 + signal.SIGHUP)


def _end(number: int, _: object) -> None:
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.SIG_IGN)
    raise SystemExit(128 + number)


def main() -> None:
    lifeline, setup = handshake()
    os.environ.update(setup["environment"])
    _interrupt_once()
    signal.signal(signal.SIGTERM, _end)
    signal.signal(signal.SIGHUP, _end)
    lifeline.send(ready=True)
    in_background(_obey, lifeline)
    status = 1
    try:
        status = exit_status(lambda: cli.run(setup["argv"], session=setup["session"]))
    except SystemExit as ending:
        status = int(ending.code or 0)
    except BaseException:
        sys.excepthook(*sys.exc_info())
    # Threads may be loading libraries, which an orderly shutdown would wait for or crash in.
    with contextlib.suppress(OSError, AttributeError):
        sys.stdout.flush()
    os._exit(status)


if __name__ == "__main__":
    main()
