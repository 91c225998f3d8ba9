"""Process 1 of a workbench. When it exits, the kernel ends everything else in there."""

from __future__ import annotations

import contextlib
import os
import signal
import socket

from ofa.common.ipc import Channel, in_background
from ofa.common.protocol import Command, Ready, SendSignal, StartWorkbench
from ofa.sandbox import syscalls
from ofa.sandbox.guest.handshake import handshake

NAMESPACES = ("user", "ipc", "uts", "net", "pid", "mnt")  # in the order to join them


def main() -> None:
    """Bind the broker's socket, run the one command that the host sends, and exit with its status."""
    lifeline = handshake()
    setup = lifeline.receive(StartWorkbench)
    if setup is None:
        os._exit(1)
    with socket.socket(fileno=setup.broker_fd) as broker:
        broker.bind(setup.broker_path)
        broker.listen(1024)
    to_host = socket.socket(fileno=setup.host_fd)
    if setup.for_job:
        with contextlib.suppress(ConnectionError):
            _send_namespace_fds(to_host)
    syscalls.forbid_inspection()  # we have none of the commands' filters, so they must not take us over
    # Signals come over the lifeline. With no handler, process 1 ignores the copies that Apptainer sends.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    with contextlib.suppress(ConnectionError):  # the host has ended meanwhile, so no command comes below
        lifeline.send(Ready())
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # for the orphans of commands that join from outside
    command = lifeline.receive(Command)
    if command is None:
        os._exit(128 + signal.SIGHUP)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    from ofa.sandbox.guest.exec_command import exec_command

    child = os.fork()
    if child == 0:
        if not command.own_terminal:
            os.setsid()
        exec_command(command, to_host)
    to_host.close()
    in_background(_forward_signals, lifeline, child)
    while True:
        ended, status = os.wait()
        if ended == child:
            code = os.waitstatus_to_exitcode(status)
            os._exit(code if code >= 0 else 128 - code)


def _send_namespace_fds(to_host: socket.socket) -> None:
    """Send the host our root and our namespaces. It can trust them, since no command has run yet."""
    opened = [os.open("/", os.O_PATH), *(os.open(f"/proc/self/ns/{name}", os.O_RDONLY) for name in NAMESPACES)]
    socket.send_fds(to_host, [b"namespaces"], opened)
    for descriptor in opened:
        os.close(descriptor)


def _forward_signals(lifeline: Channel, child: int) -> None:
    """Pass the host's signals on to the command, and end the workbench when the lifeline closes."""
    for message in lifeline.messages(SendSignal):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child, message.number)
    os._exit(128 + signal.SIGHUP)


if __name__ == "__main__":
    main()
