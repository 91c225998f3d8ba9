"""The wrapper that Slurm runs as a batch script. It runs the caller's script in a workbench."""

from __future__ import annotations

import contextlib
import functools
import os
import socket
import threading
import time
from pathlib import Path

from ofa.common.errors import OfaError, SlurmError, exit_status, suppress
from ofa.common.ipc import accept_forever
from ofa.config.paths import Paths
from ofa.sandbox.modules import modules_for_release, with_modules
from ofa.sandbox.mounts import Mount
from ofa.slurm.commands import Slurm
from ofa.slurm.job_log import copy_slurm_lines, register_log
from ofa.slurm.ledger import Ledger
from ofa.slurm.limits import check_limits
from ofa.slurm.node.addresses import job_address, task_argv
from ofa.slurm.node.holder import TaskConnection, become_holder, listening
from ofa.slurm.node.runner import NodeRunner, stream_files
from ofa.slurm.spool import SCRIPT, JobRequest, check_spool
from ofa.slurm.usage import UsageMeter, job_nodes

_SCRIPT_INSIDE = Path("/var/spool/slurm_script")
_LOG_SECONDS = 0.5
_loading = threading.Lock()


def run_job() -> int:
    """Run the job's script, copy Slurm's own lines to its log, and record and return its status."""
    runner = NodeRunner()
    task = _hand_over_to_task(runner) if runner.can_join else None
    context, job_id = runner.context, os.environ["SLURM_JOB_ID"]
    note = register_log(
        context, job_id, runner.spool, os.path.join(runner.request.folder, stream_files(runner.request, os.environ)[2])
    )
    copy_lock = threading.Lock()

    def follow_log() -> None:
        size = 0
        while True:
            time.sleep(_LOG_SECONDS)
            if size != (size := os.fstat(2).st_size):
                with copy_lock:
                    copy_slurm_lines(context, note)

    runner.add_service(follow_log)
    status = exit_status(lambda: _run_script(runner, task))
    with copy_lock:
        copy_slurm_lines(context, note)
    if status == 0:
        note.unlink(missing_ok=True)
    with suppress(OSError):  # a full or purged scratch must not turn a success into a failure
        (runner.spool / f"{job_id}.status").write_text(str(status))
    if task:  # Slurm ends us once the task exits, so it has waited until now
        task.refuse("")  # this fails it only if its script never started
    return status


def _run_script(runner: NodeRunner, task: TaskConnection | None) -> int:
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
    append = runner.request.append or requeued
    try:
        with runner.open_workbench([Mount(runner.spool / SCRIPT, _SCRIPT_INSIDE)]), contextlib.ExitStack() as stack:
            if task is None:
                return runner.run_alone(argv, append)
            with suppress(OSError):  # another user has taken the name, so each step gets its own workbench
                listener = stack.enter_context(listening(job_address(runner.context)))
                runner.add_service(lambda: accept_forever(listener, functools.partial(_serve_step_task, runner)))
            runner.start_services()
            return runner.run_joined(task, runner.request, argv, append)
    finally:
        meter.tick()


def _hand_over_to_task(runner: NodeRunner) -> TaskConnection:
    """Fork. The process that Slurm started becomes task.c, and its child goes on as the holder."""
    argv, (ours, theirs) = task_argv(runner.context, runner.spool), socket.socketpair()
    if os.fork():
        theirs.set_inheritable(True)
        os.execve(argv[0], argv, {**os.environ, "OFA_HOLDER_FD": str(theirs.fileno())})
    theirs.close()
    become_holder()
    return TaskConnection(ours)


def _serve_step_task(runner: NodeRunner, connection: socket.socket) -> None:
    """Let a task of one of this job's steps share our workbench, so that /tmp and localhost are shared as usual."""
    with connection, suppress(OSError, OfaError):
        task = TaskConnection(connection)
        request = _load_step(task.spool, runner.context.paths)
        has_network = request.may_have_network and job_nodes(task.environ) > 1
        is_alike = (request.project, has_network) == (runner.request.project, runner.has_network)
        # A step's own folders can be bound only in a new workbench.
        if is_alike and not request.is_job and not runner.step_folders(task.environ):
            runner.serve_task(task, request)


def _load_step(spool: Path, paths: Paths) -> JobRequest:
    """Read a step's request once for all of its tasks."""
    with _loading:
        return _load_checked(spool, paths)


@functools.lru_cache(maxsize=16)
def _load_checked(spool: Path, paths: Paths) -> JobRequest:
    check_spool(spool, paths)
    return JobRequest.load(spool)


def _check_limits_again(runner: NodeRunner) -> None:
    """Apply the site's limits to a requeued job, since Slurm requeues it without asking the broker."""
    ledger = Ledger(runner.context, Slurm.for_context(runner.context))
    queue = [job for job in ledger.queue() if job.spool]
    for job in (job for job in queue if job.own_id == os.environ["SLURM_JOB_ID"]):
        try:
            check_limits(runner.context.settings.limits, [(job, {})], queue, ledger.usage())
        except SlurmError as error:
            raise SlurmError(f"The requeued job does not run again: {error}") from None
