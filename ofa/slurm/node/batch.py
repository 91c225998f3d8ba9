"""The batch script that Slurm really runs: a workbench around the caller's script."""

from __future__ import annotations

import contextlib
import os
import socket
import threading
import time
from pathlib import Path

from ofa.common.errors import SlurmError, exit_status, suppress
from ofa.common.ipc import accept_forever, listen
from ofa.sandbox.modules import after_loading, modules_for_release
from ofa.sandbox.mounts import Mount
from ofa.slurm.commands import Slurm
from ofa.slurm.ledger import Ledger, UsageMeter
from ofa.slurm.limits import check_limits
from ofa.slurm.logs import deliver_lines, expect_lines
from ofa.slurm.node.runner import Runner, join_socket
from ofa.slurm.spool import SCRIPT

_SCRIPT_INSIDE = Path("/var/spool/slurm_script")
_LOG_SECONDS = 0.5


def run_job() -> int:
    runner = Runner()
    context, job_id = runner.context, os.environ["SLURM_JOB_ID"]
    note = expect_lines(context, job_id, runner.spool, os.path.join(runner.request.folder, runner.files()[2]))
    delivering = threading.Lock()

    def follow_log() -> None:
        size = 0
        while True:
            time.sleep(_LOG_SECONDS)
            if size != (size := os.fstat(2).st_size):
                with delivering:
                    deliver_lines(context, note)

    runner.add_service(follow_log)
    status = exit_status(lambda: _run_script(runner))
    with delivering:
        deliver_lines(context, note)
    if status == 0:
        note.unlink(missing_ok=True)
    with suppress(OSError):  # a full or purged scratch must not turn a success into a failure
        (runner.spool / f"{job_id}.status").write_text(str(status))
    return status


def _run_script(runner: Runner) -> int:
    requeued = "SLURM_RESTART_COUNT" in os.environ
    if requeued:
        _check_limits_again(runner)
    # Naming the interpreter also works where scratch is mounted noexec.
    with (runner.spool / SCRIPT).open("rb") as script:
        interpreter = os.fsdecode(script.readline())[2:].strip().split(None, 1)
    words = [*interpreter, str(_SCRIPT_INSIDE), *runner.request.words[1:]]
    if runner.context.settings.sandbox.software == "host":  # this node's release may not be the login node's
        words = after_loading(modules_for_release(runner.context.settings.modules), words)
    meter = UsageMeter(runner.context)
    runner.add_service(meter.keep_ticking)
    try:
        with (
            runner.open_workbench([Mount(runner.spool / SCRIPT, _SCRIPT_INSIDE)]) as namespace_fds,
            contextlib.ExitStack() as stack,
        ):
            if runner.can_join:
                door = join_socket(runner.context)
                door.unlink(missing_ok=True)
                listener = listen(door)
                stack.callback(door.unlink, missing_ok=True)
                runner.add_service(lambda: accept_forever(listener, lambda task: _let_in(task, runner, namespace_fds)))
            return runner.run(namespace_fds, words, runner.request.append or requeued)
    finally:
        meter.tick()


def _let_in(task: socket.socket, runner: Runner, namespace_fds: list[int]) -> None:
    with task, suppress(OSError):
        socket.send_fds(task, [b"%d" % runner.has_network], namespace_fds)


def _check_limits_again(runner: Runner) -> None:
    """Slurm requeues a job without asking the broker."""
    ledger = Ledger(runner.context, Slurm.for_context(runner.context))
    queue = [job for job in ledger.queue() if job.spool]
    for job in (job for job in queue if job.own_id == os.environ["SLURM_JOB_ID"]):
        try:
            check_limits(runner.context.settings.limits, job, {}, queue, ledger.usage())
        except SlurmError as error:
            raise SlurmError(f"The requeued job does not run again: {error}") from None
