"""The agent's side of host/rpc_server.py: how it asks the launcher for whatever lies outside its container."""

from __future__ import annotations

import contextlib
import errno
import os
import socket
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ofa.app.environment import Environment
from ofa.common import protocol
from ofa.common.errors import ConfigError, ModelError, OfaError, SlurmError, suppress
from ofa.common.ipc import Channel
from ofa.common.struct import Struct
from ofa.model.connection import ModelConnection


class LauncherClient:
    """What the launcher gave this container at its start, and the socket for asking it for more."""

    def __init__(self, start: protocol.StartAgent) -> None:
        self.server = start.server
        self.has_model = start.model is not None
        self._start = start
        self._socket = None if start.rpc_fd is None else socket.socket(fileno=start.rpc_fd)

    def model(self) -> ModelConnection:
        assert self._start.model
        return LauncherModel(self, self._start.model)

    def environment(self, is_trial: bool = False) -> Environment:
        assert self._start.view
        return LauncherEnvironment(self, self._start.view, is_trial)

    def call(self, request: Struct, *extra: socket.socket) -> Channel:
        """Send a request on a new connection, which is returned. The extra sockets are given away."""
        assert self._socket
        ours, theirs = socket.socketpair()
        socket.send_fds(self._socket, [b"call"], [each.fileno() for each in (theirs, *extra)])
        for each in (theirs, *extra):
            each.close()
        launcher = Channel(ours)
        with suppress(OSError):  # a launcher with no descriptor left has closed its end, so no reply comes either
            launcher.send(request)
        return launcher

    def ask(self, request: Struct, error: type[OfaError]) -> Any:
        """Return the request's result, or raise that kind of error."""
        with contextlib.closing(self.call(request)) as launcher:
            reply = launcher.receive((protocol.Result, protocol.Failure))
        if isinstance(reply, protocol.Result):
            return reply.value
        raise error(reply.message if isinstance(reply, protocol.Failure) else "The launcher did not answer. Try again.")


class LauncherModel(ModelConnection):
    """The model that the model daemon holds."""

    def __init__(self, launcher: LauncherClient, choice: protocol.ModelChoice) -> None:
        self._launcher = launcher
        self._socket_fd = os.open(os.devnull, os.O_PATH)  # replaced by the daemon's socket whenever the model is ready
        super().__init__(choice, f"/proc/self/fd/{self._socket_fd}")

    def status(self) -> protocol.ModelStatus | None:
        with contextlib.closing(self._launcher.call(protocol.GetStatus())) as launcher:
            return launcher.receive(protocol.ModelStatus)

    def _start(self) -> Iterator[protocol.ModelStatus]:
        carrier, theirs = socket.socketpair()
        with carrier, contextlib.closing(self._launcher.call(protocol.AcquireModel(), theirs)) as launcher:
            for reply in launcher.messages((protocol.ModelStatus, protocol.Failure)):
                if isinstance(reply, protocol.Failure):
                    raise ModelError(reply.message)
                assert isinstance(reply, protocol.ModelStatus)
                if reply.state == "ready":
                    for descriptor in socket.recv_fds(carrier, 16, 1)[1]:
                        os.dup2(descriptor, self._socket_fd, inheritable=False)
                        os.close(descriptor)
                yield reply


class LauncherEnvironment(Environment):
    has_launcher = True

    def __init__(self, launcher: LauncherClient, view: protocol.ProjectView, is_trial: bool) -> None:
        super().__init__(view, is_trial)
        self._launcher = launcher

    def call_history(self, method: str, *arguments: Any) -> Any:
        return self._launcher.ask(protocol.CallHistory(method=method, arguments=arguments), ConfigError)

    def open_workbench(self, grants: Sequence[str]) -> tuple[Channel, Channel]:
        shell, theirs = socket.socketpair()
        return Channel(shell), self._launcher.call(protocol.OpenWorkbench(grants=grants), theirs)

    def describe_jobs(self, job_id: str, wait_seconds: float) -> str:
        if not self.has_slurm:
            return super().describe_jobs(job_id, wait_seconds)
        return str(self._launcher.ask(protocol.DescribeJobs(job_id=job_id, wait_seconds=wait_seconds), SlurmError))

    def job_ends(self) -> Iterator[str]:
        return self._notices(protocol.WatchJobs())

    def notices(self) -> list[str]:
        return list(self._notices(protocol.GetNotices()))

    def create_in_state(self, path: Path, content: bytes) -> int:
        request = protocol.CreateStateFile(name=str(path.relative_to(self.state)), text=content.decode())
        carrier, theirs = socket.socketpair()
        with carrier, contextlib.closing(self._launcher.call(request, theirs)) as launcher:
            for descriptor in socket.recv_fds(carrier, 16, 1)[1]:
                return descriptor
            failure = launcher.receive(protocol.Failure)
        number = (failure.errno or errno.EIO) if failure else errno.EPIPE
        raise OSError(number, os.strerror(number))

    def _notices(self, request: Struct) -> Iterator[str]:
        with contextlib.closing(self._launcher.call(request)) as launcher:
            for notice in launcher.messages(protocol.Notice):
                yield notice.text
