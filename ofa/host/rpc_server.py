"""What the launcher does for the agent, which can start nothing on the host by itself."""

from __future__ import annotations

import contextlib
import errno
import logging
import os
import socket
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from ofa.common import protocol
from ofa.common.atomic_write import atomic_create
from ofa.common.errors import OfaError, explained, suppress
from ofa.common.ipc import Channel, in_background, report_shortage
from ofa.common.struct import Struct
from ofa.config.paths import IMAGE_PYTHON
from ofa.host.autorun_notices import autorun_notices
from ofa.host.grants import privileges
from ofa.host.history import open_history
from ofa.host.job_service import JobService
from ofa.host.model_daemon.client import MODEL_SOCKET, Lease, ask_daemon, daemon_folder, keep_busy
from ofa.host.model_daemon.plan import model_plan
from ofa.sandbox.context import Context
from ofa.sandbox.supervisor.file_watch import file_watch
from ofa.sandbox.workbench import user_command, workbench
from ofa.slurm.broker.context import ChatHooks, ModelJob
from ofa.slurm.broker.server import Broker
from ofa.storage.trash.history import UndoHistory

_SHELL = (str(IMAGE_PYTHON), "-I", "-m", "ofa.sandbox.guest.shell")
log = logging.getLogger(__name__)


class RpcServer:
    """Serves the requests that protocol.py lists, each in a thread of its own.

    For each call, the agent sends one end of a new socket pair over `agent_socket`, and then its request over that
    pair. A call that also needs a descriptor or a stream brings a second socket.
    """

    def __init__(self, context: Context, is_local: bool = True, asks_for_jobs: bool = True) -> None:
        self._context = context
        self._is_local = is_local
        self._asks_for_jobs = asks_for_jobs
        self._jobs = JobService(context)
        self._lease = Lease(lambda: daemon_folder(context))
        self._plan: protocol.ModelPlan | None = None
        self._workbenches: list[threading.Thread] = []
        self._history: UndoHistory | None = None
        self._opening_history = threading.Lock()
        self._handlers: dict[type[Struct], Callable[..., None]] = {
            protocol.AcquireModel: self._acquire_model,
            protocol.GetStatus: self._send_model_status,
            protocol.OpenWorkbench: self._open_workbench,
            protocol.CallHistory: self._call_history,
            protocol.CreateStateFile: self._create_state_file,
            protocol.DescribeJobs: self._jobs.describe,
            protocol.WatchJobs: self._jobs.subscribe,
            protocol.GetNotices: self._send_notices,
        }
        calls, self.agent_socket = socket.socketpair(type=socket.SOCK_SEQPACKET)
        in_background(self._accept, calls)

    def close(self) -> None:
        """Wait until the workbenches, which end once the agent has, have removed their folders."""
        self.agent_socket.close()
        for thread in self._workbenches:
            thread.join(timeout=30)
        if self._history:
            self._history.close()

    def _accept(self, calls: socket.socket) -> None:
        with calls, suppress(OSError):
            while True:
                data, descriptors, flags, _ = socket.recv_fds(calls, 16, 2)
                if not data:
                    return
                if flags & socket.MSG_CTRUNC:  # the agent finds its end closed
                    report_shortage("The launcher had to refuse a request")
                    for descriptor in descriptors:
                        os.close(descriptor)
                    continue
                sockets = [socket.socket(fileno=descriptor) for descriptor in descriptors]
                try:
                    in_background(self._answer, *sockets)
                except RuntimeError:
                    report_shortage("The launcher had to refuse a request", "No thread can be started")
                    for each in sockets:
                        each.close()

    def _answer(self, connection: socket.socket, *extra: socket.socket) -> None:
        with contextlib.ExitStack() as stack, suppress(OSError):
            agent = stack.enter_context(contextlib.closing(Channel(connection)))
            for each in extra:
                stack.enter_context(each)
            if request := agent.receive(tuple(self._handlers)):
                log.debug("The agent asks: %r", request)
                try:
                    self._handlers[type(request)](request, agent, *extra)
                except (OfaError, OSError) as error:
                    log.warning("Failed: %r", request, exc_info=True)
                    agent.send(protocol.Failure(message=explained(error), errno=getattr(error, "errno", None)))

    def _acquire_model(self, request: protocol.AcquireModel, agent: Channel, carrier: socket.socket) -> None:
        self._plan = self._plan or model_plan(self._context, self._is_local)
        for status in self._lease.acquire(self._plan):
            if status.state == "ready":
                # It goes as a descriptor to connect through, since a purge would take a bound folder away for good.
                with carrier, suppress(OSError):
                    _send_descriptor(carrier, os.open(daemon_folder(self._context) / MODEL_SOCKET, os.O_PATH))
            with suppress(OSError):
                agent.send(status)

    def _send_model_status(self, request: protocol.GetStatus, agent: Channel) -> None:
        agent.send(ask_daemon(daemon_folder(self._context), request))

    def _open_workbench(self, request: protocol.OpenWorkbench, agent: Channel, shell: socket.socket) -> None:
        """Connect `shell` to a new workbench's shell. Approvals go over `agent`, which the workbench never gets."""
        self._workbenches.append(threading.current_thread())
        asking = threading.Lock()

        def ask(question: protocol.ApproveJob | protocol.ApproveLoss) -> str | None:
            with asking:
                agent.send(question)
                verdict = agent.receive(protocol.Verdict)
            return verdict.refusal if verdict else "the chat has ended."

        def approve_job(job: str, script: str) -> str | None:
            return ask(protocol.ApproveJob(request=job, script=script))

        def may_lose(path: str, reason: str) -> bool:
            return ask(protocol.ApproveLoss(path=path, reason=reason)) is None

        context, granted = self._context, privileges(self._context, request.grants)
        chat = ChatHooks(approve_job if self._asks_for_jobs else None, self._jobs.watch, self._borrow_model_job)
        command = user_command(context, _SHELL, network=granted.network)
        command = command.replace(environment={**command.environment, **granted.variables})
        with (
            open(os.devnull, "wb") as null,
            workbench(
                context,
                (shell.fileno(), null.fileno(), null.fileno()),
                extra_mounts=granted.mounts,
                network=granted.network,
                unprotected=granted.unprotected,
            ) as sandbox,
        ):
            shell.close()
            sandbox.start(command, watch=file_watch(self._opened_history(), sandbox.mounts, may_lose))
            agent.send(protocol.Ready())
            in_background(Broker(context, chat).serve, sandbox.broker)
            sandbox.container.wait()

    @contextlib.contextmanager
    def _borrow_model_job(self) -> Iterator[ModelJob | None]:
        with keep_busy(daemon_folder(self._context)) as status:
            if status.state == "ready" and status.job and status.worker:
                yield ModelJob(status.job, len(status.worker.gpus.split(",")) if status.worker.gpus else 0)
            else:
                yield None

    def _call_history(self, request: protocol.CallHistory, agent: Channel) -> None:
        agent.send(protocol.Result(value=self._opened_history().call(request.method, *request.arguments)))

    def _opened_history(self) -> UndoHistory:
        with self._opening_history:
            self._history = self._history or open_history(self._context)
            return self._history

    def _create_state_file(self, request: protocol.CreateStateFile, agent: Channel, carrier: socket.socket) -> None:
        name = Path(request.name)
        if name.is_absolute() or ".." in name.parts:
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        _send_descriptor(carrier, atomic_create(self._context.project_state("agent") / name, request.text.encode()))

    def _send_notices(self, request: protocol.GetNotices, agent: Channel) -> None:
        for text in autorun_notices(self._context):
            agent.send(protocol.Notice(text=text))


def _send_descriptor(carrier: socket.socket, descriptor: int) -> None:
    """Send the descriptor, and close our copy."""
    try:
        socket.send_fds(carrier, [b"fd"], [descriptor])
    finally:
        os.close(descriptor)
