"""srun: the real one runs on the host, on the caller's streams, and each task it starts is ofa.slurm.node.task."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from ofa.common.errors import SlurmError
from ofa.common.ipc import in_background
from ofa.sandbox import syscalls
from ofa.sandbox.gpu import GPU_VARIABLES
from ofa.slurm.broker.caller import Caller
from ofa.slurm.broker.context import BrokerContext
from ofa.slurm.broker.sbatch import job_name
from ofa.slurm.broker.step_fit import fits_in_job
from ofa.slurm.grammar import Grammar, Options, merged
from ofa.slurm.options import HETEROGENEOUS, VARIABLES
from ofa.slurm.spool import Request, expand_name

_SUBMISSION_SECONDS = 120
# Slurm's words for streams that are not files.
_KEYWORDS = {"input": r"(?i:all|none)|[0-9]+", "output": r"(?i:all|none)", "error": r"(?i:all|none)"}


def srun(desk: BrokerContext, caller: Caller, grammar: Grammar, given: Options, operands: Sequence[str]) -> int:
    if ":" in operands:
        raise SlurmError(f"{HETEROGENEOUS}.")
    inherited = grammar.variables(caller.environment)
    if "test-only" in given:
        return desk.relay(caller, "srun", grammar.command_line(merged(inherited, given)))
    if not operands:
        raise SlurmError("No command given to execute.")
    options = merged({"job-name": job_name(operands[0])}, given)
    files = merged(inherited, given)
    keywords = [name for name, words in _KEYWORDS.items() if re.fullmatch(words, files.get(name) or "")]
    extra = [f"--{name}={files.pop(name)}" for name in keywords]
    request = desk.new_request(caller, files, operands)
    if "pty" in options and "TERM" in caller.environment:
        request.environment["TERM"] = caller.environment["TERM"]
    step, environ = _Step(desk, caller, grammar, extra), desk.context.environ
    job_id = given.get("jobid") or environ.get("SLURM_JOB_ID")
    if job_id and job_id == environ.get("SLURM_JOB_ID"):
        allowed = desk.admission.ask_for_step(int(environ.get("SLURM_JOB_NUM_NODES", 1)), job_id, shlex.join(operands))
        origin = caller.environment.get("SLURM_SUBMIT_DIR", caller.folder)
        request = request._replace(is_job=False, may_have_network=allowed, submit_folder=origin)
        return step.run(request, options, _job_variables(environ, caller.environment))
    options = merged(inherited, options)
    if job_id:
        job = next((job for job in desk.ledger.project_jobs() if job.own_id == job_id), None)
        if job is None:
            raise SlurmError(f"--jobid={job_id} is not a job that ofa submitted for this project.")
        allowed = desk.admission.ask_for_step(job.nodes, job_id, shlex.join(operands))
        return step.run(request._replace(is_job=False, may_have_network=allowed), options, {}, job_id)
    with desk.chat.borrow_model_job() as model:
        if model and fits_in_job(desk.slurm, model.id, model.gpus, options):
            return step.run(request._replace(is_job=False), {**options, "overlap": None}, {}, model.id)
    allowed = desk.admission.ask(grammar, options, shlex.join(operands))
    return step.run(request._replace(may_have_network=allowed), options, {})


def _job_variables(ours: Mapping[str, str], callers: Mapping[str, str]) -> dict[str, str]:
    """The job's, as Slurm gave them to us. Only those in the option table, and so checked, are the caller's."""
    settable = VARIABLES["srun"]
    fixed = {
        name: value
        for name, value in ours.items()
        if (name.startswith("SLURM") or name in GPU_VARIABLES) and name not in settable
    }
    table = Grammar("srun").options
    chosen = {name: callers[name] for name, option in settable.items() if name in callers and not table[option].local}
    return {**fixed, **chosen}


class _Step:
    def __init__(self, desk: BrokerContext, caller: Caller, grammar: Grammar, extra: Sequence[str]) -> None:
        self._desk = desk
        self._caller = caller
        self._grammar = grammar
        self._extra = extra

    def run(self, request: Request, options: Options, variables: Mapping[str, str], job_id: str = "") -> int:
        streams, request = self._open_streams(request, variables)
        spool = request.spool(self._desk.context)
        placement = [f"--jobid={job_id}"] * bool(job_id)
        command = [self._desk.slurm.path("srun"), *self._grammar.command_line(options), *self._extra, *placement]
        command += ["--export=ALL", f"--chdir={spool}", sys.executable, "-I", "-m", "ofa.slurm.node.task", str(spool)]
        with contextlib.ExitStack() as stack:
            if not request.is_job:
                stack.callback(shutil.rmtree, spool, ignore_errors=True)
            process = subprocess.Popen(
                command,
                stdin=streams[0],
                stdout=streams[1],
                stderr=streams[2],
                cwd=spool,
                env={**variables, **self._desk.slurm.environment},
                start_new_session=True,
                preexec_fn=syscalls.end_with_parent,
            )
            stack.callback(process.wait)
            stack.callback(process.terminate)
            in_background(self._forward_signals, process)
            if request.is_job:
                self._admit(process, spool, options)
            return process.wait()

    def _open_streams(self, request: Request, variables: Mapping[str, str]) -> tuple[list[int], Request]:
        """The caller opens the files whose names are known now; each task opens the others."""
        known = r"[jxuAa%]" if "SLURM_JOB_ID" in variables else "(?!)"
        names, left = [], {}
        for stream, pattern in (("input", request.input), ("output", request.output), ("error", request.error)):
            pattern = pattern or (request.output if stream == "error" else "")
            for_tasks = "%" in re.sub(rf"%[0-9]*{known}", "", pattern)
            left[stream] = pattern if for_tasks else ""
            name = expand_name(pattern, {"SLURM_JOB_ID": "", **variables})
            names.append(os.path.join(request.folder, name) if pattern and not for_tasks else "")
        request = request._replace(input=left["input"], output=left["output"], error=left["error"])
        return self._caller.open_streams(names, request.append), request

    def _forward_signals(self, process: subprocess.Popen[bytes]) -> None:
        while number := self._caller.next_signal():
            process.send_signal(number)
        process.send_signal(signal.SIGTERM)

    def _admit(self, process: subprocess.Popen[bytes], spool: Path, options: Options) -> None:
        """The job is not held, which would cost a scheduling cycle. Its tasks wait for the verdict instead."""
        started = time.monotonic()
        while process.poll() is None:
            waited = time.monotonic() - started
            if waited > _SUBMISSION_SECONDS:
                raise SlurmError(f"Slurm did not take the job in {_SUBMISSION_SECONDS} s. Try again later.")
            time.sleep(max(0.02, waited / 4))
            for job in self._desk.ledger.project_jobs():
                if job.spool == spool:
                    self._caller.job_id = job.id
                    return self._desk.admission.admit(job.id, spool, options)
        return None
