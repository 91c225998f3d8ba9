"""What the launcher does for the agent, which can start nothing on the host by itself."""

from __future__ import annotations

import contextlib
import os
import socket
import threading
from collections.abc import Callable, Iterator

from ofa.config.paths import IMAGE_PYTHON
from ofa.errors import OfaError
from ofa.host.autorun_notices import autorun_notices
from ofa.host.grants import privileges
from ofa.host.jobs import ChatJobs
from ofa.host.keeper_client import Lease, ask_keeper, keeping_busy
from ofa.host.plan import Plan, keeper_folder, model_plan
from ofa.sandbox.context import Context
from ofa.sandbox.workbench import users_command, workbench
from ofa.slurm.broker import Broker
from ofa.slurm.desk import Chat, ModelJob
from ofa.wire import Channel, in_background


class Services:
    """A request is a name and one end of a new socket pair, on which that service then talks."""

    def __init__(self, context: Context, local: bool, asks_for_jobs: bool = True) -> None:
        self._context = context
        self._local = local
        self._asks_for_jobs = asks_for_jobs
        self._jobs = ChatJobs(context)
        self._lease = Lease(keeper_folder(context))
        self._plan: Plan | None = None
        self._workbenches: list[threading.Thread] = []

    def serve(self, requests: socket.socket) -> None:
        handlers: dict[bytes, Callable[..., None]] = {
            b"model": self._model,
            b"model status": self._model_status,
            b"workbench": self._workbench,
            b"notices": self._notices,
            b"jobs": self._jobs.answer,
            b"job ends": self._jobs.announce_to,
        }
        with contextlib.suppress(OSError):
            while True:
                name, descriptors, _, _ = socket.recv_fds(requests, 64, 2)
                if name not in handlers:
                    return
                thread = in_background(handlers[name], *(socket.socket(fileno=each) for each in descriptors))
                if name == b"workbench":
                    self._workbenches.append(thread)

    def finish(self) -> None:
        """Workbenches end by themselves once the agent has; wait until their folders are gone."""
        for thread in self._workbenches:
            thread.join(timeout=30)

    def _model(self, connection: socket.socket) -> None:
        with contextlib.closing(Channel(connection)) as agent:
            try:
                self._plan = self._plan or model_plan(self._context, self._local)
                for status in self._lease.acquire(self._plan):
                    with contextlib.suppress(OSError):
                        agent.send(**status)
            except OfaError as error:
                with contextlib.suppress(OSError):
                    agent.send(error=str(error))

    def _model_status(self, connection: socket.socket) -> None:
        with contextlib.closing(Channel(connection)) as agent, contextlib.suppress(OSError):
            agent.send(**ask_keeper(keeper_folder(self._context), "status"))

    def _workbench(self, commands: socket.socket, control: socket.socket) -> None:
        """`commands` goes to the workbench's shell. `control`, which it never gets, carries grants and approvals."""
        asking = threading.Lock()

        def approve(request: str, script: str) -> str | None:
            with asking:
                agent.send(request=request, script=script)
                answer = agent.receive() or {"refusal": "the chat has ended."}
            return str(answer["refusal"]) if answer["refusal"] else None

        chat = Chat(approve if self._asks_for_jobs else None, self._jobs.watch, self._borrow_model_job)
        shell = [str(IMAGE_PYTHON), "-I", "-m", "ofa.sandbox.shell"]
        with contextlib.closing(Channel(control)) as agent, commands, open(os.devnull, "wb") as nowhere:
            streams = (commands.fileno(), nowhere.fileno(), nowhere.fileno())
            with contextlib.suppress(OSError):
                try:
                    given = privileges(self._context, (agent.receive() or {}).get("grants", ()))
                    command = users_command(self._context, shell, network=given.network)
                    with workbench(
                        self._context,
                        streams,
                        extra_mounts=given.mounts,
                        network=given.network,
                        unprotected=given.unprotected,
                    ) as bench:
                        commands.close()
                        bench.start(command._replace(environment={**command.environment, **given.variables}))
                        agent.send(ready=True)
                        in_background(Broker(self._context, chat).serve, bench.broker)
                        bench.container.wait()
                except (OfaError, OSError) as error:
                    agent.send(error=str(error))

    @contextlib.contextmanager
    def _borrow_model_job(self) -> Iterator[ModelJob | None]:
        with keeping_busy(keeper_folder(self._context)) as status:
            ready = status["state"] == "ready" and status["job"]
            yield (ModelJob(status["job"], len(status["gpus"].split(",")) if status["gpus"] else 0) if ready else None)

    def _notices(self, connection: socket.socket) -> None:
        with contextlib.closing(Channel(connection)) as agent, contextlib.suppress(OSError):
            agent.send(notices=autorun_notices(self._context))
