"""sbatch. Slurm runs its batch script unconfined, so it gets a wrapper of ours and never the caller's script.

The wrapper (job.py) runs that script in a workbench. The job is submitted on hold, and released once it has passed the
site's limits.
"""

from __future__ import annotations

import contextlib
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from ofa.common.errors import SlurmError, suppress
from ofa.slurm.broker.caller import Caller
from ofa.slurm.broker.context import BrokerContext
from ofa.slurm.broker.hints import script_hints
from ofa.slurm.cancel_guard import CancelGuard
from ofa.slurm.commands import parse_job_id
from ofa.slurm.grammar import USAGE_STATUS, Grammar, Options, UsageError, merge_options
from ofa.slurm.options import HETEROGENEOUS
from ofa.slurm.records import job_records
from ofa.slurm.spool import SCRIPT, JobRequest
from ofa.slurm.waiting import wait_for_job


def sbatch(
    broker: BrokerContext, caller: Caller, grammar: Grammar, given_options: Options, operands: Sequence[str]
) -> int:
    """Carry out a caller's sbatch, and return its exit status."""
    script, name = _read_script(caller, given_options, operands)
    directives = {} if "wrap" in given_options else grammar.directives(script)
    options = merge_options({"job-name": name}, directives, grammar.variables(caller.environment), given_options)
    broker = broker.for_new_job(options)
    output = options.get("output") or ("slurm-%A_%a.out" if "array" in options else "slurm-%j.out")
    files = {"input": os.devnull, "error": output, **options, "output": output}
    for stream in ("input", "output", "error"):
        files[stream] = os.devnull if files[stream] == "none" else files[stream]
    request = broker.build_request(caller, files, operands or [name])
    notes = script_hints(broker.context, script)
    for log in dict.fromkeys(name for name in (request.output, request.error) if "$" in name):
        notes.append(f"Slurm expands no variable in {log}, so that is the log's name. Write %j for the job's id.")
    if "mail-user" in options:
        notes.append("--mail-user is left out, since it could send text off the cluster. Mail goes to your account.")
    caller.write(stderr="".join(f"sbatch: ofa: {note}\n" for note in notes))
    if "test-only" in options:
        return broker.forward(caller, "sbatch", grammar.command_line(options), b"#!/bin/sh\n")
    shown_script = script if len(operands) < 2 else f"# arguments: {shlex.join(operands[1:])}\n{script}"
    request = request._replace(may_have_network=broker.admission.approve_job(grammar, options, shown_script, notes))
    if caller.has_disconnected(0):
        return 1
    options, asked_memory = broker.memory.for_job(options)
    request = request._replace(slurm_overrides=asked_memory)
    job_id, spool = _submit(broker, caller, grammar.command_line(options), options, script, request)
    broker.note_submission(caller, job_id)
    cluster = broker.slurm.cluster
    if "parsable" in options:
        caller.write(f"{job_id};{cluster}\n" if cluster else f"{job_id}\n")
    elif "quiet" not in options:
        caller.write(f"Submitted batch job {job_id}{cluster and f' on cluster {cluster}'}\n")
    if "wait" not in options:
        return 0
    if not wait_for_job(broker.context, broker.ledger, job_id, caller.has_disconnected):
        return 1
    return _exit_status(broker, job_id, spool)


def _exit_status(broker: BrokerContext, job_id: str, spool: Path) -> int:
    """Return the highest status of the job's tasks, with 1 for a task that did not finish, as Slurm does."""
    with suppress(OSError, ValueError):  # there are no status files if scratch was full or purged
        return max(status if (status := int(path.read_text())) >= 0 else 1 for path in spool.glob("*.status"))
    return int({record.state for record in job_records(broker.slurm, job_id)} != {"COMPLETED"})


def _read_script(caller: Caller, options: Options, operands: Sequence[str]) -> tuple[str, str]:
    """Return the script and the job's default name."""
    if operands[:1] == [":"]:
        raise SlurmError(f"{HETEROGENEOUS}.")
    if "wrap" in options:
        if operands:
            raise SlurmError("Script arguments not permitted with --wrap option")
        return f"#!/bin/sh\n{options['wrap']}\n", "wrap"
    # Editors on Windows add a byte order mark and carriage returns, which no script can want.
    script = caller.read_file(operands[0] if operands else None).removeprefix("\ufeff")
    if script.partition("\n")[0].endswith("\r"):
        script = script.replace("\r\n", "\n")
    if not re.match(r"#![ \t]*\S", script):
        raise SlurmError("This does not look like a batch script. The first line must be like #!/bin/bash")
    return script, job_name(operands[0]) if operands else "sbatch"


def job_name(program: str) -> str:
    """Return the default name of a job that runs this program."""
    return re.sub(r"[\x00-\x1f\x7f]", "_", os.path.basename(program))[:200] or "job"


def _submit(
    broker: BrokerContext, caller: Caller, arguments: list[str], options: Options, script: str, request: JobRequest
) -> tuple[str, Path]:
    """Submit and admit the job, and return its id and its spool. After any failure, the job is cancelled."""
    spool = request.write_spool(broker.context)
    with contextlib.closing(CancelGuard(broker.slurm.environment)) as guard, contextlib.ExitStack() as undo:
        undo.callback(shutil.rmtree, spool, ignore_errors=True)
        (spool / SCRIPT).write_bytes(os.fsencode(script))
        (spool / SCRIPT).chmod(0o500)
        wrapper = f"#!/bin/sh\nexec {shlex.quote(sys.executable)} -I -m ofa.slurm.job {shlex.quote(str(spool))}\n"
        own_arguments = ["--hold", "--parsable", "--export=ALL", f"--chdir={spool}"]
        # slurmstepd opens the log outside any container, so it must be where no workbench can write.
        own_arguments += ["--output=%j.log", "--open-mode=append"]
        # Slurm may take the job and its answer be lost. sbatch holds the guard's pipe, since it outlives a killed ofa.
        guard.watch(str(spool))
        reply = broker.slurm.run("sbatch", [*arguments, *own_arguments], os.fsencode(wrapper), pass_fds=[guard.pipe])
        job_id, messages = _read_reply(broker, reply, spool)
        if not job_id:
            if "(connect failure)" in messages:
                guard.disarm()
            *earlier, last = messages.strip().splitlines(keepends=True) or ["Slurm's reply has no job id."]
            caller.write(stderr="".join(earlier))
            failure = UsageError if reply.returncode == USAGE_STATUS else SlurmError
            raise failure(last.removeprefix("sbatch: error: "))
        guard.watch(job_id)  # a submit filter may have changed its working directory
        caller.write(stderr=messages)
        undo.callback(broker.slurm.run, "scancel", [job_id])
        if broker.admission.admit(job_id, spool, options) and "hold" not in options:
            broker.slurm.output("scontrol", ["release", job_id])
        undo.pop_all()
        guard.disarm()
    return job_id, spool


def _read_reply(
    broker: BrokerContext, reply: subprocess.CompletedProcess[bytes], spool: Path
) -> tuple[str | None, str]:
    """Return the new job's id, if there is one, and all else that sbatch printed."""
    lines = os.fsdecode(reply.stdout).splitlines()
    job_id = None if reply.returncode else parse_job_id("\n".join(lines))
    if len(lines) > 1 or (not job_id and (lines or not reply.returncode)):
        # A site's wrapper has spoken, and a number in its text need not be the job's.
        job_id = next((job.id for job in broker.ledger.queue() if job.spool == spool), job_id)
    others = [f"{line}\n" for line in lines if not job_id or parse_job_id(line) != job_id]
    return job_id, "".join(others) + os.fsdecode(reply.stderr)
