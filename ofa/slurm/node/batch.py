"""The wrapper that Slurm runs as a batch script. It runs the caller's script in a workbench."""

from __future__ import annotations

import contextlib
import os
import socket
import threading
import time
from pathlib import Path

from ofa.common.errors import SlurmError, exit_status, suppress
from ofa.common.ipc import accept_forever, listen
from ofa.sandbox.modules import modules_for_release, with_modules
from ofa.sandbox.mounts import Mount
from ofa.slurm.commands import Slurm
from ofa.slurm.job_log import copy_slurm_lines, register_log
from ofa.slurm.ledger import Ledger
from ofa.slurm.limits import check_limits
from ofa.slurm.node.runner import NodeRunner, join_socket
from ofa.slurm.spool import SCRIPT
from ofa.slurm.usage import UsageMeter

_SCRIPT_INSIDE = Path("/var/spool/slurm_script")
_LOG_SECONDS = 0.5


def run_job() -> int:
    """Run the job's script, copy Slurm's own lines to its log, and record and return its status."""
    runner = NodeRunner()
    context, job_id = runner.context, os.environ["SLURM_JOB_ID"]
    note = register_log(context, job_id, runner.spool, os.path.join(runner.request.folder, runner.stream_files()[2]))
    copy_lock = threading.Lock()

    def follow_log() -> None:
        size = 0
        while True:
            time.sleep(_LOG_SECONDS)
            if size != (size := os.fstat(2).st_size):
                with copy_lock:
                    copy_slurm_lines(context, note)

    runner.add_service(follow_log)
    status = exit_status(lambda: _run_script(runner))
    with copy_lock:
        copy_slurm_lines(context, note)
    if status == 0:
        note.unlink(missing_ok=True)
    with suppress(OSError):  # a full or purged scratch must not turn a success into a failure
        (runner.spool / f"{job_id}.status").write_text(str(status))
    return status


def _run_script(runner: NodeRunner) -> int:
    requeued = "SLURM_RESTART_COUNT" in os.environ
    if requeued:
        _check_limits_again(runner)
    # Naming the interpreter also works where scratch is mounted noexec.
    with (runner.spool / SCRIPT).open("rb") as script:
        interpreter = os.fsdecode(script.readline())[2:].strip().split(None, 1)
    argv = [*interpreter, str(_SCRIPT_INSIDE), *runner.request.argv[1:]]
    if runner.context.settings.sandbox.software == "host":  # this node's release may not be the login node's
        argv = with_modules(modules_for_release(runner.context.settings.modules), argv)
    meter = UsageMeter(runner.context)
    runner.add_service(meter.keep_ticking)
    try:
        with (
            runner.open_workbench([Mount(runner.spool / SCRIPT, _SCRIPT_INSIDE)]) as namespace_fds,
            contextlib.ExitStack() as stack,
        ):
            if runner.can_join:
                address = join_socket(runner.context)
                address.unlink(missing_ok=True)
                listener = listen(address)
                stack.callback(address.unlink, missing_ok=True)
                runner.add_service(
                    lambda: accept_forever(listener, lambda task: _send_namespaces(task, runner, namespace_fds))
                )
            return runner.run(namespace_fds, argv, runner.request.append or requeued)
    finally:
        meter.tick()


def _send_namespaces(task: socket.socket, runner: NodeRunner, namespace_fds: list[int]) -> None:
    with task, suppress(OSError):
        socket.send_fds(task, [b"%d" % runner.has_network], namespace_fds)


def _check_limits_again(runner: NodeRunner) -> None:
    """Apply the site's limits to a requeued job, since Slurm requeues it without asking the broker."""
    ledger = Ledger(runner.context, Slurm.for_context(runner.context))
    queue = [job for job in ledger.queue() if job.spool]
    for job in (job for job in queue if job.own_id == os.environ["SLURM_JOB_ID"]):
        try:
            check_limits(runner.context.settings.limits, job, {}, queue, ledger.usage())
        except SlurmError as error:
            raise SlurmError(f"The requeued job does not run again: {error}") from None
