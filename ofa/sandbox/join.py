"""Starting a command in a running workbench from outside it.

The command stays a descendant of Slurm's task, so it keeps that task's cgroup, GPUs and CPU binding, while the ranks of
a node share one workbench, and so their memory. It gives up all capabilities and gets the same filters as a command
that the workbench starts itself.
"""

from __future__ import annotations

import array  # noqa: F401 (for socket.send_fds)
import contextlib
import fcntl
import os
import signal
import socket
import sys
import termios
import warnings  # noqa: F401 (for os.execvpe)
from collections.abc import Sequence
from pathlib import Path

from ofa.common.errors import SandboxError
from ofa.common.ipc import in_background
from ofa.common.protocol import Command
from ofa.sandbox import syscalls
from ofa.sandbox.container import describe_fatal_signal
from ofa.sandbox.guest.exec_command import JOB_SIGNALS, exec_command
from ofa.sandbox.guest.init import NAMESPACES
from ofa.sandbox.workbench import Relay, receive_descriptors

_SAME_SIGNAL_SECONDS = 0.1


class JoinedCommand:
    """A command that runs in a workbench's namespaces. It forks, so make it before any thread is started.

    `namespace_fds` holds the workbench's root, and then its namespaces.
    """

    def __init__(self, namespace_fds: Sequence[int], command: Command, relay: Relay | None) -> None:
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._signals, signals = socket.socketpair()
        if command.own_terminal:
            signal.signal(signal.SIGHUP, signal.SIG_IGN)  # giving the terminal up sends one
            fcntl.ioctl(0, termios.TIOCNOTTY)
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [*JOB_SIGNALS, signal.SIGCHLD, signal.SIGIO])
        self._pid = os.fork()
        if self._pid == 0:
            try:
                ours.close()
                self._signals.close()
                _enter_and_supervise(namespace_fds, command, theirs, signals)
            except OSError as error:
                os.write(2, f"ofa: The task cannot enter its workbench: {error.strerror}.\n".encode())
            finally:
                os._exit(126)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        theirs.close()
        signals.close()
        in_background(receive_descriptors, ours, relay)

    def signal(self, number: int) -> None:
        with contextlib.suppress(OSError):
            self._signals.send(bytes([number]))
            os.kill(self._pid, signal.SIGIO)

    def wait(self) -> int:
        """Wait for the command's end, and return its status, which is negative for a signal."""
        status = self._signals.recv(16)
        exit_code = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
        if not status:
            raise SandboxError(
                f"The task {describe_fatal_signal(128 - exit_code) or 'was killed, or could not enter its workbench'}."
            )
        return int(status)


def _enter_and_supervise(
    namespace_fds: Sequence[int], command: Command, to_host: socket.socket, parent: socket.socket
) -> None:
    """Enter the namespaces, and fork the command and wait for it. Only a child can enter a PID namespace."""
    last_capability = int(Path("/proc/sys/kernel/cap_last_cap").read_text())
    root, *namespaces = namespace_fds
    foreign = [
        descriptor
        for name, descriptor in zip(NAMESPACES, namespaces)
        if not os.path.samestat(os.fstat(descriptor), os.stat(f"/proc/self/ns/{name}"))
    ]
    inherited = list(map(int, os.listdir("/proc/self/fd")))
    sys.meta_path.clear()  # from here on, a path means whatever the workbench has put there
    for descriptor in foreign:
        syscalls.call("setns", descriptor, 0)
    os.fchdir(root)
    os.chroot(".")
    syscalls.drop_capabilities_at_exec(last_capability)
    syscalls.forbid_new_privileges()
    syscalls.forbid_inspection()
    child = os.fork()
    if child == 0:
        exec_command(command, to_host)
    # Among them is the workbench's lifeline, which must close if the parent is killed.
    for descriptor in inherited:
        if descriptor > 2 and descriptor != parent.fileno():
            os.closerange(descriptor, descriptor + 1)
    _relay_signals(child, parent)


def _relay_signals(child: int, parent: socket.socket) -> None:
    """Pass the parent's signals on to the command, and send the parent the command's status at its end."""
    while True:
        signal.sigwait([signal.SIGCHLD, signal.SIGIO])
        ended, status = os.waitpid(child, os.WNOHANG)
        if ended:
            with contextlib.suppress(ConnectionError):
                parent.sendall(b"%d" % os.waitstatus_to_exitcode(status))
            return
        with contextlib.suppress(BlockingIOError):
            for number in parent.recv(64, socket.MSG_DONTWAIT):
                # If we got it too, Slurm sent it to every process, the command included.
                if not signal.sigtimedwait([number], _SAME_SIGNAL_SECONDS):
                    os.kill(child, number)
