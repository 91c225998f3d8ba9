"""The model keeper: one background process for each user and host, which holds the allocation.

Launchers talk to control.sock; an open connection that has asked for the model is a lease.
Agents send Ollama's HTTP to model/model.sock, which their launcher hands them.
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
from typing import Any

from ofa.common.errors import OfaError, suppress
from ofa.common.ipc import Channel
from ofa.config.paths import Paths
from ofa.host.model_daemon.allocation import Allocation
from ofa.host.model_daemon.client import CONTROL_SOCKET, MODEL_SOCKET
from ofa.host.model_daemon.plan import Plan
from ofa.host.model_daemon.sockets import DaemonSockets
from ofa.listener.registry import run_folder

_FIRST_CALL_SECONDS = 10


class ModelDaemon:
    def __init__(self, doors: DaemonSockets) -> None:
        self._doors = doors
        self._handlers = {MODEL_SOCKET: self._carry, CONTROL_SOCKET: self._serve}
        self._changed = threading.Condition()
        self._allocation: Allocation | None = None
        self._leases: set[Channel] = set()
        self._last_given: dict[Channel, Allocation] = {}
        self._at_work: set[Channel] = set()  # each runs a step in the allocation
        self._started = self._last_used = self._last_leased = time.monotonic()
        self._closing = False

    def run(self) -> None:
        self._doors.open(self._handlers)
        try:
            while not self._closing:
                time.sleep(0.2)
                self._release_if_unwanted()
                self._outlast_purge()
        finally:
            self._release("The model's keeper was stopped.")

    def _outlast_purge(self) -> None:
        """With no chat to serve, or with a new keeper in its place, this one ends."""
        with self._changed, suppress(OfaError, OSError):
            if self._closing or self._doors.are_open():
                return
            if self._leases:
                run_folder(Paths.find(os.environ), os.environ)
            if self._leases and self._doors.claim():
                self._doors.open(self._handlers)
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
            if allocation.state != "ready" or allocation.tunnel.busy or self._at_work:
                self._last_used = now
            if self._leases:
                unwanted = now - self._last_used > max(allocation.plan.idle_minutes * 60, 2)
            else:  # a place in the queue is not kept for someone who has left
                lingered = now - self._last_leased > allocation.plan.linger_minutes * 60
                unwanted = lingered or allocation.state == "queued" or _task_has_ended(allocation.plan)
            if unwanted:
                allocation.state = "ending"
        if unwanted:
            allocation.release("The model was idle.")

    def _carry(self, connection: socket.socket) -> None:
        allocation = self._live_allocation()
        self._last_used = time.monotonic()
        if allocation and allocation.state == "ready":
            allocation.tunnel.carry(connection)
        connection.close()

    def _serve(self, connection: socket.socket) -> None:
        with contextlib.closing(Channel(connection)) as client, suppress(OSError):
            try:
                for request in client:
                    if request["do"] == "acquire":
                        self._acquire(client, Plan(*request["plan"]))
                        continue
                    if request["do"] == "work":
                        self._at_work.add(client)
                    status = self._status()
                    if request["do"] == "stop":
                        self._release("The model was released by `ofa stop`.")
                    client.send(**status)
            finally:
                with self._changed:
                    self._leases.discard(client)
                    self._at_work.discard(client)
                    self._last_given.pop(client, None)

    def _status(self) -> dict[str, Any]:
        allocation = self._live_allocation()
        return {**(allocation.status() if allocation else {"state": "stopped"}), "chats": len(self._leases)}

    def _acquire(self, client: Channel, plan: Plan) -> None:
        """Send each change of state, until the model is ready or has failed."""
        with self._changed:
            held = self._live_allocation()
            differs = held is not None and held.plan.identity != plan.identity
            if held and differs and self._leases - {client}:
                client.send(error=f"Another ofa is using {held.plan.identity}. Close it, or use the same ones.")
                return
            self._leases.add(client)
        if differs:
            self._release("Another image or other weights were asked for.")
        with self._changed:
            self._changed.wait_for(lambda: not self._allocation or self._allocation.state != "ending")
            self._outlast_purge()
            if self._closing:
                raise ConnectionResetError  # the client starts a new keeper
            allocation = self._live_allocation() or Allocation(plan, self._changed)
            self._allocation, self._last_used = allocation, time.monotonic()
            earlier, self._last_given[client] = self._last_given.get(client, allocation), allocation
            if earlier is not allocation and earlier.was_lost:
                client.send(state="starting", lost=earlier.failure)
            while allocation.state not in ("ready", "ended"):
                if allocation.state != "ending":
                    client.send(**allocation.status())  # repeated, which also notices a client that left
                self._changed.wait(timeout=0.5)
            client.send(**(allocation.status() if allocation.state == "ready" else {"error": allocation.failure}))


def _task_has_ended(plan: Plan) -> bool:
    """Without cgroups, Slurm loses track of a background process, which would outlast its job."""
    task = plan.environment.get("SLURM_TASK_PID") if "SLURMD_NODENAME" in plan.environment else None
    return bool(task) and not os.path.exists(f"/proc/{task}")


def main() -> None:
    doors = DaemonSockets(Path(sys.argv[1]))
    if not doors.claim():
        return
    # Two processes share the lock. Whichever of them is killed, the other cleans up.
    try:
        if keeper := os.fork():
            signal.signal(signal.SIGTERM, lambda *_: os.kill(keeper, signal.SIGTERM))
            os.waitpid(keeper, 0)
        else:
            signal.signal(signal.SIGTERM, lambda *_: sys.exit())
            ModelDaemon(doors).run()
    finally:
        doors.close()


if __name__ == "__main__":
    main()
