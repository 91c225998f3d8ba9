"""srun. The real one runs on the host with the caller's streams, and never gets the caller's command.

Each task that it starts is a wrapper (node/task.c), which runs that command in a workbench. A step may run only in the
broker's own job, in another job of this project, or in the model's allocation.
"""

from __future__ import annotations

import contextlib
import os
import re
import shlex
import shutil
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from ofa.common.errors import SlurmError
from ofa.common.ipc import in_background
from ofa.sandbox.gpu import GPU_VARIABLES
from ofa.slurm.broker.caller import Caller
from ofa.slurm.broker.context import BrokerContext
from ofa.slurm.broker.parent_death import terminate_with_parent
from ofa.slurm.broker.sbatch import job_name
from ofa.slurm.broker.step_fit import fits_in_job
from ofa.slurm.commands import log_call
from ofa.slurm.grammar import Grammar, Options, merge_options
from ofa.slurm.node.addresses import task_argv, task_variables
from ofa.slurm.options import HETEROGENEOUS, VARIABLES
from ofa.slurm.spool import JobRequest, expand_filename
from ofa.slurm.submit_filters import refuse_moved_allocation

_USUAL_SUBMISSION_SECONDS, _SUBMISSION_SECONDS = 0.5, 120
# The values of --input, --output and --error that do not name a file.
_KEYWORDS = {"input": r"(?i:all|none)|[0-9]+", "output": r"(?i:all|none)", "error": r"(?i:all|none)"}


def srun(
    broker: BrokerContext, caller: Caller, grammar: Grammar, given_options: Options, operands: Sequence[str]
) -> int:
    """Carry out a caller's srun, as a step of an existing job or as a new job, and return its exit status."""
    if ":" in operands:
        raise SlurmError(f"{HETEROGENEOUS}.")
    inherited = grammar.variables(caller.environment)
    if "test-only" in given_options:
        return broker.forward(caller, "srun", grammar.command_line(merge_options(inherited, given_options)))
    if not operands:
        raise SlurmError("No command given to execute.")
    options = merge_options({"job-name": job_name(operands[0])}, given_options)
    files = merge_options(inherited, given_options)
    keywords = [name for name, pattern in _KEYWORDS.items() if re.fullmatch(pattern, files.get(name) or "")]
    stream_arguments = [f"--{name}={files.pop(name)}" for name in keywords]
    request = broker.build_request(caller, files, operands)
    if "pty" in options and "TERM" in caller.environment:
        request.environment["TERM"] = caller.environment["TERM"]
    step, environ = _Step(broker, caller, grammar, stream_arguments), broker.context.environ
    job_id = given_options.get("jobid") or environ.get("SLURM_JOB_ID")
    if job_id and job_id == environ.get("SLURM_JOB_ID"):
        nodes = int(environ.get("SLURM_JOB_NUM_NODES", 1))
        allowed = broker.admission.approve_step(nodes, job_id, shlex.join(operands))
        origin = caller.environment.get("SLURM_SUBMIT_DIR", caller.folder)
        request = request._replace(is_job=False, may_have_network=allowed, submit_folder=origin)
        if nodes > 1:  # on the batch script's node, the tasks share its wrapper
            options = {**options, **broker.memory.for_step(merge_options(inherited, options), environ)}
        return step.run(request, options, _job_variables(environ, caller.environment))
    options = merge_options(inherited, options)
    if job_id:
        job = next((job for job in broker.ledger.project_jobs() if job.own_id == job_id), None)
        if job is None:
            raise SlurmError(f"--jobid={job_id} is not a job that ofa submitted for this project.")
        allowed = broker.admission.approve_step(job.nodes, job_id, shlex.join(operands))
        return step.run(request._replace(is_job=False, may_have_network=allowed), options, {}, job_id)
    with broker.hooks.borrow_model_job() as model:
        as_step = {**options, **broker.memory.for_step(options)}
        if model and fits_in_job(broker.slurm, model.id, model.gpus, as_step):
            return step.run(request._replace(is_job=False), {**as_step, "overlap": None}, {}, model.id)
    allowed = broker.admission.approve_job(grammar, options, shlex.join(operands))
    options, asked_memory = broker.memory.for_job(options)
    return step.run(request._replace(may_have_network=allowed, slurm_overrides=asked_memory), options, {})


def _job_variables(job_environment: Mapping[str, str], caller_environment: Mapping[str, str]) -> dict[str, str]:
    """Return the variables for an srun inside a job: the job's own, as Slurm gave them to us.

    The caller's values are used only for the input variables of options.py, which the grammar has checked.
    """
    settable = VARIABLES["srun"]
    fixed = {
        name: value
        for name, value in job_environment.items()
        if (name.startswith("SLURM") or name in GPU_VARIABLES) and name not in settable
    }
    table = Grammar("srun").options
    chosen = {
        name: caller_environment[name]
        for name, option in settable.items()
        if name in caller_environment and not table[option].handled_by_ofa
    }
    return {**fixed, **chosen}


class _Step:
    """One run of the real srun."""

    def __init__(
        self, broker: BrokerContext, caller: Caller, grammar: Grammar, stream_arguments: Sequence[str]
    ) -> None:
        self._broker = broker
        self._caller = caller
        self._grammar = grammar
        self._stream_arguments = stream_arguments

    def run(self, request: JobRequest, options: Options, variables: Mapping[str, str], job_id: str = "") -> int:
        streams, request = self._open_streams(request, variables)
        spool = request.write_spool(self._broker.context)
        placement = [f"--jobid={job_id}"] if job_id else []
        argv = [self._broker.slurm.path("srun"), *self._grammar.command_line(options)]
        argv += [*self._stream_arguments, *placement]
        argv += ["--export=ALL", f"--chdir={spool}", *task_argv(self._broker.context, spool)]
        with contextlib.ExitStack() as stack:
            if not request.is_job:
                stack.callback(shutil.rmtree, spool, ignore_errors=True)
            started = time.monotonic()
            process = subprocess.Popen(
                argv,
                stdin=streams[0],
                stdout=streams[1],
                stderr=streams[2],
                cwd=spool,
                env={**variables, **self._broker.slurm.environment, **task_variables(self._broker.context)},
                start_new_session=True,
            )
            stack.callback(lambda: log_call(argv, process.wait(), started))
            stack.callback(process.terminate)
            stack.enter_context(terminate_with_parent(process.pid))
            in_background(self._forward_signals, process)
            if request.is_job:
                self._admit(process, spool, options)
            return process.wait()

    def _open_streams(self, request: JobRequest, variables: Mapping[str, str]) -> tuple[list[int], JobRequest]:
        """Have the caller open the files whose names are known now. Each task opens the others."""
        known_letters = r"[jxuAa%]" if "SLURM_JOB_ID" in variables else "(?!)"
        names, for_each_task = [], {}
        for stream, pattern in (("input", request.input), ("output", request.output), ("error", request.error)):
            pattern = pattern or (request.output if stream == "error" else "")
            for_tasks = "%" in re.sub(rf"%[0-9]*{known_letters}", "", pattern)
            for_each_task[stream] = pattern if for_tasks else ""
            name = expand_filename(pattern, {"SLURM_JOB_ID": "", **variables})
            names.append(os.path.join(request.folder, name) if pattern and not for_tasks else "")
        request = request._replace(
            input=for_each_task["input"], output=for_each_task["output"], error=for_each_task["error"]
        )
        return self._caller.open_streams(names, request.append), request

    def _forward_signals(self, process: subprocess.Popen[bytes]) -> None:
        while number := self._caller.next_signal():
            process.send_signal(number)
        process.send_signal(signal.SIGTERM)

    def _admit(self, process: subprocess.Popen[bytes], spool: Path, options: Options) -> None:
        """Admit the new job. Its tasks wait for the verdict, since a hold would cost a scheduling cycle."""
        started = time.monotonic()
        while process.poll() is None:
            waited = time.monotonic() - started
            if waited > _SUBMISSION_SECONDS:
                raise SlurmError(f"Slurm did not take the job in {_SUBMISSION_SECONDS} s. Try again later.")
            time.sleep(max(0.02, waited / 4))
            for job in self._broker.ledger.project_jobs(polling=True):
                if job.spool == spool:
                    self._caller.job_id = job.id
                    self._broker.admission.admit(job.id, spool, options)
                    return
            if waited > _USUAL_SUBMISSION_SECONDS:
                refuse_moved_allocation(self._broker.slurm, process.pid, spool)
