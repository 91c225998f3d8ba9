"""What the launcher does for the agent, which can start nothing on the host by itself."""

from __future__ import annotations

import contextlib
import errno
import os
import socket
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from ofa.cli.commands.jobs import ChatJobs
from ofa.cli.commands.trash import open_history
from ofa.common.atomic_write import atomic_create
from ofa.common.errors import OfaError, explained, suppress
from ofa.common.ipc import Channel, in_background, report_shortage
from ofa.config.paths import IMAGE_PYTHON
from ofa.host.autorun_notices import autorun_notices
from ofa.host.grants import privileges
from ofa.host.model_daemon.client import MODEL_SOCKET, Lease, ask_daemon, keeping_busy
from ofa.host.model_daemon.plan import Plan, daemon_folder, model_plan
from ofa.sandbox.context import Context
from ofa.sandbox.supervisor.file_watch import file_watch
from ofa.sandbox.workbench import user_command, workbench
from ofa.slurm.broker.context import ChatHooks, ModelJob
from ofa.slurm.broker.server import Broker
from ofa.storage.trash.history import UndoHistory


class RpcServer:
    """A request is a name and one end of a new socket pair, on which that service then talks."""

    def __init__(self, context: Context, local: bool, asks_for_jobs: bool = True) -> None:
        self._context = context
        self._local = local
        self._asks_for_jobs = asks_for_jobs
        self._jobs = ChatJobs(context)
        self._lease = Lease(lambda: daemon_folder(context))
        self._plan: Plan | None = None
        self._workbenches: list[threading.Thread] = []
        self._history: UndoHistory | None = None
        self._opening_history = threading.Lock()

    def serve(self, requests: socket.socket) -> None:
        handlers: dict[bytes, Callable[..., None]] = {
            b"model": self._model,
            b"model status": self._model_status,
            b"state file": self._state_file,
            b"workbench": self._workbench,
            b"history": self._call_history,
            b"notices": self._notices,
            b"jobs": self._jobs.answer,
            b"job ends": self._jobs.announce_to,
        }
        with suppress(OSError):
            while True:
                name, descriptors, flags, _ = socket.recv_fds(requests, 64, 2)
                if name not in handlers:
                    return
                if flags & socket.MSG_CTRUNC:  # the agent finds its end closed
                    report_shortage("The launcher had to refuse a request")
                    for descriptor in descriptors:
                        os.close(descriptor)
                    continue
                thread = in_background(handlers[name], *(socket.socket(fileno=each) for each in descriptors))
                if name == b"workbench":
                    self._workbenches.append(thread)

    def finish(self) -> None:
        """Workbenches end by themselves once the agent has; wait until their folders are gone."""
        for thread in self._workbenches:
            thread.join(timeout=30)
        if self._history:
            self._history.close()

    def _opened_history(self) -> UndoHistory:
        with self._opening_history:
            self._history = self._history or open_history(self._context)
            return self._history

    def _call_history(self, connection: socket.socket) -> None:
        with contextlib.closing(Channel(connection)) as agent, suppress(OSError):
            try:
                if request := agent.receive():
                    agent.send(result=self._opened_history().call(*request["arguments"]))
            except (OfaError, OSError) as error:
                agent.send(error=explained(error))

    def _model(self, connection: socket.socket, for_socket: socket.socket) -> None:
        with contextlib.closing(Channel(connection)) as agent, for_socket:
            try:
                self._plan = self._plan or model_plan(self._context, self._local)
                for status in self._lease.acquire(self._plan):
                    if status["state"] == "ready":
                        self._hand_over_socket(for_socket)
                    with suppress(OSError):
                        agent.send(**status)
            except (OfaError, OSError) as error:
                with suppress(OSError):
                    agent.send(error=explained(error))

    def _hand_over_socket(self, agent: socket.socket) -> None:
        """As a descriptor to connect through. A bound folder would be lost for good in a purge."""
        with agent, suppress(OSError):
            _hand_over(agent, os.open(daemon_folder(self._context) / MODEL_SOCKET, os.O_PATH))

    def _state_file(self, connection: socket.socket) -> None:
        """A new file of the agent's, once a purge has removed the folder that it has bound."""
        with contextlib.closing(Channel(connection)) as agent, suppress(OSError):
            request = agent.receive() or {}
            try:
                name = Path(request.get("name", "/"))
                if name.is_absolute() or ".." in name.parts:
                    raise PermissionError(errno.EACCES, "")
                file = atomic_create(self._context.project_state("agent") / name, request["text"].encode())
            except (OfaError, OSError) as error:
                connection.send(b"%d" % (getattr(error, "errno", None) or errno.EIO))
            else:
                _hand_over(connection, file)

    def _model_status(self, connection: socket.socket) -> None:
        with contextlib.closing(Channel(connection)) as agent, suppress(OfaError, OSError):
            agent.send(**ask_daemon(daemon_folder(self._context), "status"))

    def _workbench(self, commands: socket.socket, control: socket.socket) -> None:
        """`commands` goes to the workbench's shell. `control`, which it never gets, carries grants and approvals."""
        asking = threading.Lock()

        def ask(**question: str) -> str | None:
            with asking:
                agent.send(**question)
                answer = agent.receive() or {"refusal": "the chat has ended."}
            return str(answer["refusal"]) if answer["refusal"] else None

        def approve(request: str, script: str) -> str | None:
            return ask(request=request, script=script)

        def may_lose(path: str, reason: str) -> bool:
            return ask(loss=path, reason=reason) is None

        chat = ChatHooks(approve if self._asks_for_jobs else None, self._jobs.watch, self._borrow_model_job)
        shell = [str(IMAGE_PYTHON), "-I", "-m", "ofa.sandbox.guest.shell"]
        with contextlib.closing(Channel(control)) as agent, commands, open(os.devnull, "wb") as nowhere:
            streams = (commands.fileno(), nowhere.fileno(), nowhere.fileno())
            with suppress(OSError):
                try:
                    given = privileges(self._context, (agent.receive() or {}).get("grants", ()))
                    command = user_command(self._context, shell, network=given.network)
                    command = command._replace(environment={**command.environment, **given.variables})
                    with workbench(
                        self._context,
                        streams,
                        extra_mounts=given.mounts,
                        network=given.network,
                        unprotected=given.unprotected,
                    ) as bench:
                        commands.close()
                        bench.start(command, watch=file_watch(self._opened_history(), bench.mounts, may_lose))
                        agent.send(ready=True)
                        in_background(Broker(self._context, chat).serve, bench.broker)
                        bench.container.wait()
                except (OfaError, OSError) as error:
                    agent.send(error=explained(error))

    @contextlib.contextmanager
    def _borrow_model_job(self) -> Iterator[ModelJob | None]:
        with keeping_busy(daemon_folder(self._context)) as status:
            ready = status["state"] == "ready" and status["job"]
            yield (ModelJob(status["job"], len(status["gpus"].split(",")) if status["gpus"] else 0) if ready else None)

    def _notices(self, connection: socket.socket) -> None:
        with contextlib.closing(Channel(connection)) as agent, suppress(OfaError, OSError):
            agent.send(notices=autorun_notices(self._context))


def _hand_over(connection: socket.socket, descriptor: int) -> None:
    try:
        socket.send_fds(connection, [b"here"], [descriptor])
    finally:
        os.close(descriptor)
