"""Process 1 of a workbench. When it exits, the kernel ends everything else in there."""

from __future__ import annotations

import contextlib
import fcntl
import os
import signal
import socket
import sys
import termios

from ofa.sandbox.handshake import handshake
from ofa.wire import BROKER_SOCKET, Channel, in_background


def main() -> None:
    lifeline, setup = handshake()
    with socket.socket(fileno=setup["broker"]) as broker:
        broker.bind(BROKER_SOCKET)
        broker.listen(128)
    # Signals come over the lifeline. With no handler, process 1 ignores the copies that Apptainer sends.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    lifeline.send(ready=True)
    child = os.fork()
    if child == 0:
        _become(setup["command"], setup["environment"], setup["folder"], setup["own_terminal"])
    in_background(_obey, lifeline, child)
    while True:
        ended, status = os.wait()
        if ended == child:
            code = os.waitstatus_to_exitcode(status)
            os._exit(code if code >= 0 else 128 - code)


def _become(command: list[str], environment: dict[str, str], folder: str, own_terminal: bool) -> None:
    os.setsid()
    if own_terminal:
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)
    os.closerange(3, 1024)
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    culprit = folder
    try:
        os.chdir(folder)
        culprit = command[0]
        os.execvpe(command[0], command, {**environment, "PWD": folder})
    except OSError as error:
        print(f"ofa: {culprit}: {error.strerror} in the workbench.", file=sys.stderr, flush=True)
        os._exit(127 if isinstance(error, FileNotFoundError) else 126)


def _obey(lifeline: Channel, child: int) -> None:
    for message in lifeline:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child, message["signal"])
    os._exit(128 + signal.SIGHUP)


if __name__ == "__main__":
    main()
