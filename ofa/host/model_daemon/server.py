"""The model daemon: one background process for each user and host, which holds the allocation.

Launchers talk to control.sock; an open connection that has asked for the model is a lease.
Agents send Ollama's HTTP to model.sock, which their launcher hands them.
Where the daemon of another login node holds an allocation already, this one borrows its model (peers.py).
"""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import sys
import threading
import time
from pathlib import Path

from ofa.common.errors import OfaError, suppress
from ofa.common.ipc import Channel
from ofa.common.protocol import (
    WORKER_SOCKET_VARIABLE,
    Announcement,
    Failure,
    GetStatus,
    KeepBusy,
    ModelPlan,
    ModelStatus,
    Stop,
)
from ofa.config.logs import start_log
from ofa.config.paths import Paths
from ofa.host.model_daemon.allocation import Allocation
from ofa.host.model_daemon.client import CONTROL_SOCKET, MODEL_SOCKET
from ofa.host.model_daemon.peers import borrowing_plan, find_lender, other_daemons
from ofa.host.model_daemon.sockets import DaemonSockets
from ofa.listener.heartbeats import Heartbeat
from ofa.listener.registry import run_folder

_FIRST_CALL_SECONDS = 10
_STOPPED = "The model was released by `ofa stop`."
_CLOSE_IT = "Close it, or use the same ones."


class ModelDaemon:
    def __init__(self, sockets: DaemonSockets, heartbeat: Heartbeat) -> None:
        self._sockets = sockets
        self._heartbeat = heartbeat
        self._unreachable_jobs: set[str] = set()
        self._lent_until = 0.0
        self._handlers = {MODEL_SOCKET: self._carry, CONTROL_SOCKET: self._serve}
        self._changed = threading.Condition()
        self._allocation: Allocation | None = None
        self._leases: set[Channel] = set()
        self._last_given: dict[Channel, Allocation] = {}
        self._busy_clients: set[Channel] = set()  # each runs a step in the allocation
        self._started = self._last_used = self._last_leased = time.monotonic()
        self._closing = False

    def run(self) -> None:
        self._sockets.open(self._handlers)
        self._heartbeat.start(self._announcement, lambda: self._release(_STOPPED))
        try:
            while not self._closing:
                time.sleep(0.2)
                self._release_if_unwanted()
                self._recover_from_purge()
        finally:
            self._release("The model daemon was stopped.")

    def _recover_from_purge(self) -> None:
        """Make the sockets again after a purge. End instead if no chat is left, or a new daemon has taken over."""
        with self._changed, suppress(OfaError, OSError):
            if self._closing or self._sockets.are_open():
                return
            if self._leases:
                run_folder(Paths.find(os.environ), os.environ)
            if self._leases and self._sockets.claim():
                self._sockets.open(self._handlers)
            else:
                self._closing = True

    def _live_allocation(self) -> Allocation | None:
        return self._allocation if self._allocation and self._allocation.state != "ended" else None

    def _release(self, reason: str) -> None:
        if allocation := self._live_allocation():
            allocation.release(reason)

    def _release_if_unwanted(self) -> None:
        now = time.monotonic()
        with self._changed:
            allocation = self._live_allocation()
            if self._leases:
                self._last_leased = now
            if allocation is None:
                expected = self._allocation is None and now - self._started < _FIRST_CALL_SECONDS
                self._closing |= not self._leases and not expected
                return
            if allocation.state != "ready" or allocation.tunnel.busy or self._busy_clients:
                self._last_used = now
            if self._leases:
                unwanted = now - self._last_used > max(allocation.plan.idle_minutes * 60, 2)
            else:  # a place in the queue is not kept for someone who has left
                lingered = now - self._last_leased > allocation.plan.linger_minutes * 60
                unwanted = lingered or allocation.state == "queued" or _task_has_ended(allocation.plan)
            unwanted = unwanted and not (allocation.plan.allocates and self._is_lent())
            if unwanted:
                allocation.state = "ending"
        if unwanted:
            allocation.release("The model was idle.")

    def _is_lent(self) -> bool:
        """Return whether another login node uses our model. Its daemon lets go by the same rules as ours."""
        if time.monotonic() > self._lent_until and any(
            peer.says.lender == self._heartbeat.path and not peer.is_silent for peer in other_daemons(os.environ)
        ):
            self._lent_until = time.monotonic() + 1
        return time.monotonic() <= self._lent_until

    def _announcement(self) -> Announcement:
        allocation, says = self._live_allocation(), Announcement(host=socket.gethostname(), model=self._status())
        if allocation and allocation.lender:
            return says.replace(lender=allocation.lender.path)
        if allocation and allocation.plan.allocates and allocation.state != "ending":
            worker_socket = self._sockets.worker_socket
            return says.replace(
                identity=allocation.plan.identity, submitted=allocation.submitted, worker_socket=worker_socket
            )
        return says

    def _start_allocation(self, plan: ModelPlan) -> Allocation:
        if not plan.allocates:
            return Allocation(plan, self._changed)
        if lender := find_lender(plan, self._unreachable_jobs):
            return Allocation(borrowing_plan(plan, lender), self._changed, lender)
        environment = {**plan.environment, WORKER_SOCKET_VARIABLE: str(self._sockets.worker_socket)}
        return Allocation(plan.replace(environment=environment), self._changed)

    def _carry(self, connection: socket.socket) -> None:
        allocation = self._live_allocation()
        self._last_used = time.monotonic()
        if allocation and allocation.state == "ready":
            allocation.tunnel.carry(connection)
        connection.close()

    def _serve(self, connection: socket.socket) -> None:
        with contextlib.closing(Channel(connection)) as client, suppress(OSError):
            try:
                for request in client.messages((ModelPlan, GetStatus, KeepBusy, Stop)):
                    if isinstance(request, ModelPlan):
                        self._acquire(client, request)
                        continue
                    if isinstance(request, KeepBusy):
                        self._busy_clients.add(client)
                    status = self._status()
                    if isinstance(request, Stop):
                        self._release(_STOPPED)
                    client.send(status)
            finally:
                with self._changed:
                    self._leases.discard(client)
                    self._busy_clients.discard(client)
                    self._last_given.pop(client, None)

    def _status(self) -> ModelStatus:
        allocation = self._live_allocation()
        return (allocation.status() if allocation else ModelStatus(state="stopped")).replace(chats=len(self._leases))

    def _acquire(self, client: Channel, plan: ModelPlan) -> None:
        """Send each change of state, until the model is ready or has failed."""
        with self._changed:
            held = self._live_allocation()
            differs = held is not None and held.plan.identity != plan.identity
            if held and differs and self._leases - {client}:
                client.send(Failure(message=f"Another ofa is using {held.plan.identity}. {_CLOSE_IT}"))
                return
            self._leases.add(client)
        if differs:
            self._release("Another image or other weights were asked for.")
        while (allocation := self._wait_for_model(client, plan)).missed_lender:
            self._unreachable_jobs.add(allocation.status().job or "")
            client.send(ModelStatus(state="starting", lost=allocation.failure))
        client.send(allocation.status() if allocation.state == "ready" else Failure(message=allocation.failure))

    def _wait_for_model(self, client: Channel, plan: ModelPlan) -> Allocation:
        with self._changed:
            self._changed.wait_for(lambda: not self._allocation or self._allocation.state != "ending")
            self._recover_from_purge()
            if self._closing:
                raise ConnectionResetError  # the client starts a new daemon
            allocation = self._live_allocation() or self._start_allocation(plan)
            self._allocation, self._last_used = allocation, time.monotonic()
            self._heartbeat.beat(self._announcement)
            earlier, self._last_given[client] = self._last_given.get(client, allocation), allocation
            if earlier is not allocation and earlier.was_lost:
                client.send(ModelStatus(state="starting", lost=earlier.failure))
            while allocation.state not in ("ready", "ended"):
                if allocation.state != "ending":
                    client.send(allocation.status())  # repeated, which also notices a client that left
                self._changed.wait(timeout=0.5)
            return allocation


def _task_has_ended(plan: ModelPlan) -> bool:
    """Return whether the job that we run in has ended. Without cgroups, Slurm would leave us running."""
    task = plan.environment.get("SLURM_TASK_PID") if "SLURMD_NODENAME" in plan.environment else None
    return bool(task) and not os.path.exists(f"/proc/{task}")


def main() -> None:
    sockets = DaemonSockets(Path(sys.argv[1]))
    if not sockets.claim():
        return
    start_log("model daemon")
    heartbeat = Heartbeat(Paths.find(os.environ), os.environ)
    # Two processes share the lock. Whichever of them is killed, the other cleans up.
    try:
        if daemon := os.fork():
            signal.signal(signal.SIGTERM, lambda *_: os.kill(daemon, signal.SIGTERM))
            os.waitpid(daemon, 0)
        else:
            signal.signal(signal.SIGTERM, lambda *_: sys.exit())
            ModelDaemon(sockets, heartbeat).run()
    finally:
        heartbeat.close()
        sockets.close()


if __name__ == "__main__":
    main()
