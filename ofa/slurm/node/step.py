"""The holder for a step's tasks, on a node where they cannot share the batch script's workbench.

The node's first task starts it. A task cannot keep the workbench itself, since Slurm must see each task's exit at once,
to end the others if need be. Without an address, this module is instead one task with a workbench of its own.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import socket
import sys
import threading
from pathlib import Path

from ofa.common.errors import OfaError, explained, suppress
from ofa.common.ipc import in_background
from ofa.common.log import is_debugging
from ofa.config.logs import start_log
from ofa.slurm.node.holder import TaskConnection, become_holder, listening
from ofa.slurm.node.runner import NodeRunner, run_and_exit, shares_files
from ofa.slurm.usage import UsageMeter


def hold_workbench(address: Path) -> int:
    """Start a workbench, and keep it until all of the step's tasks on this node have ended."""
    become_holder()
    count = len(os.environ["SLURM_GTIDS"].split(","))
    with contextlib.ExitStack() as stack:
        with listening(address) as listener:
            try:
                runner = NodeRunner()
                refusal = "" if runner.can_join else "alone"
                if runner.can_join:
                    _meter(runner, stack)
                    stack.enter_context(runner.open_workbench())
                    runner.start_services()
            except (OfaError, OSError) as error:  # each task must hear of it, or it would wait in vain
                refusal = explained(error)
            if refusal:
                for _ in range(count):
                    with listener.accept()[0] as connection, suppress(OSError):
                        TaskConnection(connection).refuse(refusal)
                return 0
            connections: list[socket.socket] = []
            all_ended = threading.Event()
            remaining = itertools.count(count - 1, -1)

            def serve(connection: socket.socket) -> None:
                with suppress(OSError):
                    runner.serve_task(TaskConnection(connection))
                if next(remaining):
                    connection.close()
                else:  # Slurm kills what is left once the last task exits, so that one waits until we have cleaned up
                    all_ended.set()

            for _ in range(count):
                connections.append(listener.accept()[0])
                in_background(serve, connections[-1])
        all_ended.wait()
    return 0


def run_alone() -> int:
    """Run this task's command in a workbench of its own, and return its status."""
    runner = NodeRunner()
    with contextlib.ExitStack() as stack:
        if os.environ["SLURM_LOCALID"] == "0":
            _meter(runner, stack)
        stack.enter_context(runner.open_workbench())
        return runner.run_alone(runner.request.argv, runner.request.append or shares_files(runner.request, os.environ))


def _meter(runner: NodeRunner, stack: contextlib.ExitStack) -> None:
    """Count the time of an srun that is a job of its own, on its first node."""
    if runner.request.is_job and os.environ["SLURM_NODEID"] == "0":
        meter = UsageMeter(runner.context)
        runner.add_service(meter.keep_ticking)
        stack.callback(meter.tick)


if __name__ == "__main__":
    if is_debugging():  # otherwise each of a job's nodes would open a file on the shared file system
        start_log("step")
    run_and_exit((lambda: hold_workbench(Path(sys.argv[2]))) if sys.argv[2:] else run_alone)
