"""Turning a process that is already inside a workbench into the command itself."""

from __future__ import annotations

import fcntl
import os
import resource
import signal
import socket
import termios

from ofa.sandbox import seccomp

TYPE_CHECKING = False  # every start of a workbench loads this module, and typing is slow to load
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import NoReturn

    from ofa.common.protocol import Command

# What Slurm may send to every process of a job, short of ending it.
JOB_SIGNALS = (
    *(signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM),
    *(signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGXCPU),
)


def exec_command(command: Command, to_host: socket.socket) -> NoReturn:
    """Install the command's filters and limits, and replace this process with it."""
    failing_part = "the system call filter"
    try:
        if command.own_terminal:
            os.setsid()
            fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        environment = {**command.environment, "PWD": command.folder}
        if command.relayed:
            with socket.socket() as listener:
                listen_for_relay(listener, command.relayed, environment)
                socket.send_fds(to_host, [b"relay"], [listener.fileno()])
        listener_fd = seccomp.install(*seccomp.command_filter(command))
        if command.gated or command.watched:
            socket.send_fds(to_host, [b"calls"], [listener_fd])
        to_host.close()
        close_all_but(command.descriptors)
        for number in (*JOB_SIGNALS, signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        for limit, soft in command.soft_limits:
            hard = resource.getrlimit(limit)[1]
            fits = hard == resource.RLIM_INFINITY or 0 <= soft <= hard
            resource.setrlimit(limit, (soft if fits else hard, hard))
        if command.umask is not None:
            os.umask(command.umask)
        failing_part = command.folder
        os.chdir(command.folder)
        failing_part = command.argv[0]
        os.execvpe(failing_part, list(command.argv), environment)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        os.write(2, os.fsencode(f"ofa: {failing_part}: {cause} in the workbench.\n"))
        os._exit(127 if isinstance(error, FileNotFoundError) else 126)


def listen_for_relay(listener: socket.socket, variables: Sequence[str], environment: dict[str, str]) -> None:
    """Listen on a free port of the socket's loopback, and put that port at the end of each of the variables."""
    listener.bind((b"127.0.0.1", 0))  # as text, it would need a codec to be imported
    listener.listen(128)
    for name in variables:
        environment[name] = f"{environment[name].rpartition(':')[0]}:{listener.getsockname()[1]}"


def close_all_but(kept: Sequence[int]) -> None:
    """Close every descriptor but the standard three and `kept`, so that the next program inherits no other."""
    for name in os.listdir("/proc/self/fd"):
        if int(name) in kept:
            os.set_inheritable(int(name), True)
        elif int(name) > 2:
            os.closerange(int(name), int(name) + 1)
