"""The entry point of the agent's container: take the launcher's request, run it, and end when the launcher does."""

from __future__ import annotations

import os
import select
import signal
import sys
import threading
import time
from importlib import import_module

from ofa.app.launcher_client import LauncherClient
from ofa.common.errors import exit_status, suppress
from ofa.common.ipc import Channel, in_background
from ofa.common.log import start_stream_log
from ofa.common.protocol import Ready, SendSignal, StartAgent
from ofa.common.requests import Request
from ofa.sandbox.guest.handshake import handshake

_SAME_KEYPRESS_SECONDS = 0.25
_HANG_UP_WAIT_MS = 50


def handle(request: Request, launcher: LauncherClient | None) -> int:
    """Run a request by its module in ofa/app/commands. Under `apptainer run` there is no launcher."""
    status: int = import_module(f"ofa.app.commands.{request.handler}").run(request, launcher)
    return status


def _interrupt_once() -> None:
    """Count one Ctrl-C once. It arrives from the terminal, from Apptainer and from the launcher."""
    last = 0.0

    def on_interrupt(*_: object) -> None:
        nonlocal last
        if time.monotonic() - last > _SAME_KEYPRESS_SECONDS:
            last = time.monotonic()
            raise KeyboardInterrupt

    signal.signal(signal.SIGINT, on_interrupt)


def _forward_signals(lifeline: Channel, asked_to_end: threading.Event) -> None:
    main_thread = threading.main_thread().ident or 0
    for message in lifeline.messages(SendSignal):
        if message.number != signal.SIGINT:
            asked_to_end.set()
        signal.pthread_kill(main_thread, message.number)
    signal.pthread_kill(main_thread, signal.SIGHUP)  # so that the terminal is restored
    time.sleep(2)
    _exit(128 + signal.SIGHUP, lifeline, asked_to_end)


def _exit(status: int, lifeline: Channel, asked_to_end: threading.Event) -> None:
    """Exit at once. An orderly shutdown would wait for, or crash in, threads that are loading libraries."""
    hung_up = select.poll()
    hung_up.register(lifeline.connection, select.POLLHUP)
    # A killed launcher's other sockets may close a moment before this one.
    if not asked_to_end.is_set() and hung_up.poll(_HANG_UP_WAIT_MS if status else 0):
        with suppress(OSError):
            message = "\nofa: The launcher was killed. What was saved is kept: run it again, or a chat with --resume.\n"
            os.write(2, message.encode())
    os._exit(status)


def _ignore_termination() -> None:
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.SIG_IGN)


def _terminate(number: int, _: object) -> None:
    _ignore_termination()
    raise SystemExit(128 + number)


def main() -> None:
    lifeline = handshake()
    start = lifeline.receive(StartAgent)
    if start is None:
        os._exit(128 + signal.SIGHUP)
    os.environ.update(start.environment)
    if start.log_fd is not None:
        os.set_inheritable(start.log_fd, False)
        start_stream_log(os.fdopen(start.log_fd, "w", encoding="utf-8", errors="backslashreplace"), "agent")
    _interrupt_once()
    signal.signal(signal.SIGTERM, _terminate)
    signal.signal(signal.SIGHUP, _terminate)
    status, asked_to_end = 1, threading.Event()
    try:
        with suppress(OSError):  # `_forward_signals` notices
            lifeline.send(Ready())
        in_background(_forward_signals, lifeline, asked_to_end)
        status = exit_status(lambda: handle(start.request, LauncherClient(start)))
    except SystemExit as request:
        status = int(request.code or 0)
    except BaseException:
        sys.excepthook(*sys.exc_info())
    _ignore_termination()
    with suppress(OSError, AttributeError):
        sys.stdout.flush()
    _exit(status, lifeline, asked_to_end)


if __name__ == "__main__":
    main()
