"""sbatch: Slurm gets a wrapper of ours, and the caller's script runs in a workbench."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from ofa.errors import SlurmError
from ofa.sandbox.context import Context
from ofa.sandbox.workbench import WORKBENCH_HOME, workbench_environment
from ofa.slurm import grammar
from ofa.slurm.caller import Caller
from ofa.slurm.ledger import DAY_SECONDS, QueuedJob, node_hours_used, queued_jobs
from ofa.slurm.limits import check_limits
from ofa.slurm.programs import Slurm
from ofa.slurm.request import JobRequest, job_request, read_script

# Given what is to be submitted and its script; returns the reason for a no.
Approver = Callable[[str, str], "str | None"]
_LONGEST_POLL_SECONDS = 30


class Submitter:
    def __init__(self, context: Context, slurm: Slurm, approve: Approver | None) -> None:
        self._context = context
        self._slurm = slurm
        self._approve = approve

    def sbatch(self, caller: Caller, given: grammar.Options, operands: Sequence[str]) -> int:
        view = self._context.view
        if view.project is None:
            raise SlurmError("no project is bound. Start ofa in a project's own folder to submit jobs.")
        script, name = read_script(caller, given, operands)
        options: grammar.Options = {"job-name": name, **grammar.directives(script)}
        options.update({**grammar.input_variables(caller.environment), **given})
        request = job_request(
            caller,
            options,
            operands[1:],
            view.project,
            visible=[WORKBENCH_HOME, *(folder.target for folder in view.folders)],
            writable=[WORKBENCH_HOME, *(folder.target for folder in view.folders if folder.writable)],
            base_environment=workbench_environment(self._context),
        )
        arguments = grammar.command_line("sbatch", options)
        if "test-only" in options:
            result = self._slurm.run("sbatch", arguments, b"#!/bin/sh\n")
            caller.write(os.fsdecode(result.stdout), os.fsdecode(result.stderr))
            return result.returncode
        if self._approve and (reason := self._approve(shlex.join(["sbatch", *arguments]), script)):
            raise SlurmError(f"not submitted: {reason}")
        if caller.has_left(0.001):
            return 1
        job_id, spool = self._submit(options, script, request)
        if "parsable" in options:
            caller.write(f"{job_id}\n")
        elif "quiet" not in options:
            caller.write(f"Submitted batch job {job_id}\n")
        return self._wait(caller, job_id, spool) if "wait" in options else 0

    def _submit(self, options: grammar.Options, script: str, request: JobRequest) -> tuple[str, Path]:
        spool = Path(tempfile.mkdtemp(prefix="", dir=self._context.project_state("jobs")))
        with contextlib.ExitStack() as undo:
            undo.callback(shutil.rmtree, spool, ignore_errors=True)
            (spool / "script").write_bytes(os.fsencode(script))
            request.save(spool)
            wrapper = f"#!/bin/sh\nexec {shlex.quote(sys.executable)} -I -m ofa.slurm.job\n"
            # slurmstepd opens the log outside any container, so it must be where no workbench can write.
            ours = ["--hold", "--parsable", "--export=ALL", f"--chdir={spool}", "--output=%j.log"]
            arguments = [*grammar.command_line("sbatch", options), *ours]
            reply = self._slurm.output("sbatch", arguments, os.fsencode(wrapper))
            found = re.search(r"^([0-9]+)(;.*)?$", reply, re.MULTILINE)
            if not found:
                raise SlurmError(f"Slurm's reply has no job id: {reply!r}")
            job_id = found[1]
            undo.callback(self._slurm.run, "scancel", [job_id])
            queue = queued_jobs(self._context, self._slurm)
            self._hold_to_limits(job_id, options, queue)
            self._slurm.output("scontrol", ["release", job_id])
            undo.pop_all()
        _remove_old_spools(spool.parent, queue)
        return job_id, spool

    def _hold_to_limits(self, job_id: str, options: grammar.Options, queue: Sequence[QueuedJob]) -> None:
        limits = self._context.settings.limits
        job = next((job for job in queue if job.id == job_id), None)
        if job is None:
            raise SlurmError(f"job {job_id} is not in the queue, so it could not be checked. Try again.")
        if "time" not in options and job.minutes > limits.max_minutes:
            self._slurm.output("scontrol", ["update", f"JobId={job_id}", f"TimeLimit={limits.max_time}"])
            job = job._replace(minutes=limits.max_minutes)
        check_limits(limits, job, options, queue, node_hours_used(self._context))

    def _wait(self, caller: Caller, job_id: str, spool: Path) -> int:
        """The highest status of the job's tasks; 1 if none ran to its end."""
        pause = 0.25
        while any(job.id == job_id for job in queued_jobs(self._context, self._slurm)):
            if caller.has_left(pause):
                return 1
            pause = min(pause * 1.5, _LONGEST_POLL_SECONDS)
        return max((int(path.read_text() or 1) for path in spool.glob("*.status")), default=1)


def _remove_old_spools(folder: Path, queue: Sequence[QueuedJob]) -> None:
    for spool in set(folder.iterdir()) - {job.spool for job in queue}:
        with contextlib.suppress(OSError):
            if spool.stat().st_mtime < time.time() - 7 * DAY_SECONDS:
                shutil.rmtree(spool)
