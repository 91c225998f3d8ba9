"""What each task of a step really is. The tasks on a node share one workbench, and so their memory.

The first of them forks a holder, which keeps the workbench until all have ended. It cannot do that
itself: Slurm must see each task's exit at once, to end the others if need be.
"""

from __future__ import annotations

import contextlib
import os
import re
import select
import socket
import time
from pathlib import Path

from ofa.errors import SandboxError, exit_status
from ofa.slurm.ledger import Meter
from ofa.slurm.runner import Entrance, Runner, exit_as
from ofa.wire import connect, listen

_HOLDER_SECONDS = 300


def run_task() -> int:
    runner = Runner()
    request = runner.request
    # Several tasks may share a file, and none may empty it after another has begun to write.
    own_files = os.environ["SLURM_STEP_NUM_TASKS"] == "1" or all(
        re.search(r"%[0-9]*t", name) for name in (request.output, request.error) if name
    )
    variables = {"SLURM_SUBMIT_DIR": request.submit_folder}
    count = len(os.environ["SLURM_GTIDS"].split(","))
    with contextlib.ExitStack() as stack:
        if count == 1 or not runner.can_join:
            entrance = stack.enter_context(runner.open_workbench())
        else:
            entrance = _enter_shared(runner, count, stack)
        if request.is_job and os.environ["SLURM_PROCID"] == "0":
            meter = Meter(runner.context)
            runner.add_service(meter.keep_ticking)
            stack.callback(meter.tick)
        return runner.run(entrance, request.words, request.append or not own_files, variables)


def _enter_shared(runner: Runner, count: int, stack: contextlib.ExitStack) -> Entrance:
    address = runner.spool / f"{os.environ['SLURM_NODEID']}.sock"
    if os.environ["SLURM_LOCALID"] == "0" and os.fork() == 0:
        os._exit(exit_status(lambda: _hold(runner, address, count)))
    holder = stack.enter_context(_call_holder(address))
    port, ways_in, _, _ = socket.recv_fds(holder, 16, 16)
    if not ways_in:
        raise SandboxError("The step's workbench did not start on this node.")
    stack.callback(holder.recv, 1)  # the last task waits until all is cleared away
    stack.callback(holder.shutdown, socket.SHUT_WR)
    return Entrance(ways_in, int(port))


def _call_holder(address: Path) -> socket.socket:
    started = time.monotonic()
    while (waited := time.monotonic() - started) < _HOLDER_SECONDS:
        with contextlib.suppress(FileNotFoundError, ConnectionRefusedError):
            return connect(address)
        time.sleep(max(0.01, waited / 10))
    raise SandboxError("The step's first task on this node did not start.")


def _hold(runner: Runner, address: Path, count: int) -> int:
    nowhere = os.open(os.devnull, os.O_RDWR)
    for stream in (0, 1):
        os.dup2(nowhere, stream)
    with listen(address) as listener, contextlib.ExitStack() as stack:
        try:
            entrance = stack.enter_context(runner.open_workbench())
        finally:  # also after a failure, so that no task waits in vain
            tasks = [listener.accept()[0] for _ in range(count)]
            address.unlink()
        runner.start_services()
        running = select.poll()
        for task in tasks:
            socket.send_fds(task, [b"%d" % entrance.relay_port], entrance.ways_in)
            running.register(task, select.POLLIN)
        for left in range(count, 0, -1):
            descriptor = running.poll()[0][0]
            running.unregister(descriptor)
            if left > 1:
                next(task for task in tasks if task.fileno() == descriptor).close()
    return 0


if __name__ == "__main__":
    exit_as(run_task)
