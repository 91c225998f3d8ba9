"""The holder's side of task.c. One Python process on a node keeps the workbench that all tasks there join.

A task and its holder exchange these frames:

1. The task sends its spool, whether it has a terminal, its variables, and Slurm's PMI socket if it has one.
2. The holder answers "join" with the workbench's namespaces, or "alone", or an error. Or it hangs up to decline.
3. From inside the workbench, the task sends "R" with a socket for the PMIx relay.
4. The holder sends the command. If that has a seccomp listener, the task sends "L" with it.
5. The task sends the command's status, and waits for the holder to hang up.
"""

from __future__ import annotations

import contextlib
import os
import resource
import signal
import socket
import struct
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from ofa.common.errors import SandboxError, suppress
from ofa.common.ipc import in_background, listen
from ofa.common.protocol import Command
from ofa.sandbox import seccomp
from ofa.sandbox.guest.exec_command import JOB_SIGNALS, listen_for_relay
from ofa.slurm.node import pmi
from ofa.slurm.node.addresses import SOCKET_PREFIX

_LENGTH = struct.Struct("I")
_COMMAND = struct.Struct("q6I")  # struct command in task.c
_STALE_SECONDS = 60


class TaskConnection:
    """One task, which has just introduced itself."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        data, descriptors = self._receive()
        spool, has_terminal, *variables = os.fsdecode(data).split("\0")
        self.spool = Path(spool)
        self.has_terminal = has_terminal == "1"
        self.environ = {name: value for name, _, value in (entry.partition("=") for entry in variables)}
        self._pmi_server = socket.socket(fileno=descriptors[0]) if descriptors else None

    def refuse(self, reason: str) -> None:
        """Have the task print the reason, if any, and fail. "alone" has it start a workbench of its own instead."""
        with suppress(OSError):
            self._send(os.fsencode(reason))

    def run(self, namespace_fds: Sequence[int], command: Command) -> int:
        """Have the task run the command in the workbench. Return its status, which is negative for a signal."""
        environment = {**command.environment, "PWD": command.folder}
        pmix_port = pmi.pmix_port(self.environ)
        with contextlib.ExitStack() as stack:
            self._send(b"join", namespace_fds)
            data, descriptors = self._receive()
            if data != b"R":  # it could not join, and has said why
                return int(data)
            if descriptors:
                relay = stack.enter_context(socket.socket(fileno=descriptors[0]))
                if pmix_port:
                    listen_for_relay(relay, command.relayed, environment)
                    stack.callback(relay.shutdown, socket.SHUT_RDWR)
                    in_background(pmi.relay_pmix, relay, pmix_port)
            if self._pmi_server:
                ours, theirs = socket.socketpair()
                in_background(pmi.relay_pmi2, ours, self._pmi_server)
                with theirs:
                    self._send(_packed(command, environment), [theirs.fileno()])
            else:
                self._send(_packed(command, environment))
            data, descriptors = self._receive()
            if data == b"L":
                from ofa.sandbox.supervisor.notifications import supervise

                in_background(supervise, descriptors[0], None)
                data, _ = self._receive()
            return int(data)

    def _send(self, data: bytes, descriptors: Sequence[int] = ()) -> None:
        socket.send_fds(self._connection, [_LENGTH.pack(len(data))], descriptors)
        self._connection.sendall(data)

    def _receive(self) -> tuple[bytes, list[int]]:
        header, descriptors, flags, _ = socket.recv_fds(self._connection, _LENGTH.size, 1)
        if flags & socket.MSG_CTRUNC:
            raise SandboxError("The node's wrapper has run out of descriptors. Raise `ulimit -n`.")
        if len(header) == _LENGTH.size:
            (length,) = _LENGTH.unpack(header)
            data = self._connection.recv(length, socket.MSG_WAITALL)
            while 0 < len(data) < length and (more := self._connection.recv(length - len(data))):  # after a signal
                data += more
            if len(data) == length:
                return data, descriptors
        raise ConnectionResetError("The task was killed")


def _packed(command: Command, environment: dict[str, str]) -> bytes:
    program, flags = seccomp.command_filter(command)
    strings = [command.folder, *command.argv, *(f"{name}={value}" for name, value in environment.items())]
    if any("\0" in string for string in strings):
        raise SandboxError("The job's command or environment holds a NUL byte.")
    header = _COMMAND.pack(
        next(soft for limit, soft in command.soft_limits if limit == resource.RLIMIT_STACK),
        command.umask or 0,
        len(command.argv),
        len(environment),
        len(program) // seccomp.INSTRUCTION_BYTES,
        flags,
        command.own_terminal,
    )
    return header + program + b"".join(os.fsencode(string) + b"\0" for string in strings)


def become_holder() -> None:
    """Prepare this process to outlive the job's signals, and to keep descriptors for hundreds of tasks."""
    for number in JOB_SIGNALS:
        signal.signal(number, lambda *_: None)  # with SIG_IGN, the programs that we start would ignore it too
    with open(os.devnull, "r+b") as null:
        for stream in (0, 1):
            os.dup2(null.fileno(), stream)
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


@contextlib.contextmanager
def listening(address: Path) -> Iterator[socket.socket]:
    """Listen at an address that only this user can connect to, and remove the sockets that killed holders left."""
    for old in SOCKET_PREFIX.parent.glob(f"{SOCKET_PREFIX.name}{os.getuid()}-*"):
        with suppress(OSError):
            if old == address or (old.lstat().st_mtime < time.time() - _STALE_SECONDS and _is_dead(old)):
                old.unlink()
    mask = os.umask(0o077)
    try:
        listener = listen(address)
    finally:
        os.umask(mask)
    try:
        yield listener
    finally:
        address.unlink(missing_ok=True)


def _is_dead(address: Path) -> bool:
    """Look in the kernel's table, since a holder would take a trial connection for a task."""
    return os.fsencode(address.name) + b"\n" not in Path("/proc/net/unix").read_bytes()
