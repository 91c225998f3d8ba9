"""The wrapper that Slurm runs as each task of a step. It runs the caller's command in a workbench.

The tasks on a node share one workbench, so MPI can use shared memory. On the batch script's node that is the script's
workbench, so /tmp and localhost are shared as they are without ofa. Elsewhere the first task forks a holder process,
which keeps a workbench until all tasks have ended. The task cannot do that itself: Slurm must see each task's exit at
once, to end the others if need be.
"""

from __future__ import annotations

import contextlib
import os
import re
import select
import signal
import socket
import time
from pathlib import Path

from ofa.common.errors import SandboxError, exit_status, suppress
from ofa.common.ipc import connect, listen
from ofa.common.log import is_debugging
from ofa.config.logs import start_log
from ofa.sandbox.guest.exec_command import JOB_SIGNALS
from ofa.slurm.node.runner import NodeRunner, join_socket, run_and_exit
from ofa.slurm.usage import UsageMeter

_HOLDER_SECONDS = 300


def run_task() -> int:
    """Run this task's command in the node's workbench, and return its status."""
    runner = NodeRunner()
    request = runner.request
    # Several tasks may share a file, and none may empty it after another has begun to write.
    own_files = os.environ["SLURM_STEP_NUM_TASKS"] == "1" or all(
        re.search(r"%[0-9]*t", name) for name in (request.output, request.error) if name
    )
    count = len(os.environ["SLURM_GTIDS"].split(","))
    with contextlib.ExitStack() as stack:
        namespace_fds = _script_namespaces(runner)
        if not namespace_fds and (count == 1 or not runner.can_join):
            namespace_fds = stack.enter_context(runner.open_workbench())
        namespace_fds = namespace_fds or _shared_namespaces(runner, count, stack)
        if request.is_job and os.environ["SLURM_PROCID"] == "0":
            meter = UsageMeter(runner.context)
            runner.add_service(meter.keep_ticking)
            stack.callback(meter.tick)
        return runner.run(namespace_fds, request.argv, request.append or not own_files)


def _script_namespaces(runner: NodeRunner) -> list[int]:
    """Return the namespaces of the batch script's workbench, or none if this task cannot share it."""
    if not runner.step_folders():  # a step's own folders can be bound only in a new workbench
        with suppress(OSError), connect(join_socket(runner.context)) as job:
            has_network, namespace_fds, _, _ = socket.recv_fds(job, 16, 16)
            if has_network == b"%d" % runner.has_network:
                return namespace_fds
    return []


def _shared_namespaces(runner: NodeRunner, count: int, stack: contextlib.ExitStack) -> list[int]:
    """Return the namespaces of the workbench that this node's holder keeps. The first task starts the holder."""
    address = runner.spool / f"{os.environ['SLURM_NODEID']}.sock"
    if os.environ["SLURM_LOCALID"] == "0" and os.fork() == 0:
        os._exit(exit_status(lambda: _hold_workbench(runner, address, count)))
    holder = stack.enter_context(_connect_to_holder(address))
    namespace_fds = socket.recv_fds(holder, 16, 16)[1]
    if not namespace_fds:
        raise SandboxError("The step's workbench did not start on this node.")
    stack.callback(holder.recv, 1)  # the last task waits until the workbench is cleaned up
    stack.callback(holder.shutdown, socket.SHUT_WR)
    return namespace_fds


def _connect_to_holder(address: Path) -> socket.socket:
    started = time.monotonic()
    while (waited := time.monotonic() - started) < _HOLDER_SECONDS:
        with suppress(FileNotFoundError, ConnectionRefusedError):
            return connect(address)
        time.sleep(max(0.01, waited / 10))
    raise SandboxError("The step's first task on this node did not start.")


def _hold_workbench(runner: NodeRunner, address: Path, count: int) -> int:
    """Start a workbench, send its namespaces to each of `count` tasks, and keep it until all have ended."""
    for number in JOB_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    null = os.open(os.devnull, os.O_RDWR)
    for stream in (0, 1):
        os.dup2(null, stream)
    with listen(address) as listener, contextlib.ExitStack() as stack:
        try:
            namespace_fds = stack.enter_context(runner.open_workbench())
        finally:  # also after a failure, so that no task waits in vain
            tasks = [listener.accept()[0] for _ in range(count)]
            address.unlink()
        runner.start_services()
        running = select.poll()
        for task in tasks:
            socket.send_fds(task, [b"namespaces"], namespace_fds)
            running.register(task, select.POLLIN)
        for remaining in range(count, 0, -1):
            descriptor = running.poll()[0][0]
            running.unregister(descriptor)
            if remaining > 1:
                next(task for task in tasks if task.fileno() == descriptor).close()
    return 0


if __name__ == "__main__":
    if is_debugging():  # otherwise each MPI rank would open a file on the shared file system
        start_log("task")
    run_and_exit(run_task)
