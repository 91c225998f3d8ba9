"""sbatch. Slurm runs its batch script unconfined, so it gets a wrapper of ours and never the caller's script.

The wrapper (job.py) runs that script in a workbench. The job is submitted on hold, and released once it has passed the
site's limits.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from ofa.common.errors import SlurmError, suppress
from ofa.slurm.broker.admission import Component
from ofa.slurm.broker.caller import Caller
from ofa.slurm.broker.context import BrokerContext
from ofa.slurm.broker.hints import script_hints
from ofa.slurm.cancel_guard import CancelGuard
from ofa.slurm.commands import parse_job_id
from ofa.slurm.grammar import USAGE_STATUS, Grammar, Options, UsageError, merge_options
from ofa.slurm.heterogeneous import carried_on, joined, split_directives, split_options
from ofa.slurm.records import job_records
from ofa.slurm.spool import SCRIPT, JobRequest
from ofa.slurm.waiting import wait_for_job

_FOR_THE_CALL = ("parsable", "quiet", "wait", "hold", "test-only")


def sbatch(
    broker: BrokerContext, caller: Caller, grammar: Grammar, given_options: Options, operands: Sequence[str]
) -> int:
    """Carry out a caller's sbatch, and return its exit status."""
    given, operands = split_options(grammar, given_options, operands)
    script, name = _read_script(caller, merge_options(*given), operands)
    directives = [] if "wrap" in merge_options(*given) else split_directives(grammar, script)
    variables, no_options = grammar.variables(caller.environment), Options()
    sources = itertools.zip_longest(directives, given, fillvalue=no_options)
    components = carried_on(merge_options(in_script, variables, in_call) for in_script, in_call in sources)
    components = [merge_options({"job-name": name}, each) for each in components]
    # The script runs in the first component. What sbatch itself is to do can be said in any.
    options = {**{key: None for each in components for key in _FOR_THE_CALL if key in each}, **components[0]}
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
        trials = (grammar.command_line({**each, "test-only": None}) for each in components)
        return broker.forward(caller, "sbatch", joined(trials), b"#!/bin/sh\n")
    shown_script = script if len(operands) < 2 else f"# arguments: {shlex.join(operands[1:])}\n{script}"
    network = broker.admission.approve_job(grammar, components, shown_script, notes)
    if caller.has_disconnected(0):
        return 1
    raised, asked_memory = zip(*map(broker.memory.for_job, [options, *components[1:]]))
    request = request._replace(may_have_network=network, slurm_overrides=asked_memory[0])
    job_id, spool = _submit(broker, caller, grammar, raised, script, request)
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
    broker: BrokerContext,
    caller: Caller,
    grammar: Grammar,
    components: Sequence[Options],
    script: str,
    request: JobRequest,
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
        arguments = joined([*grammar.command_line(options), *own_arguments] for options in components)
        reply = broker.slurm.run("sbatch", arguments, os.fsencode(wrapper), pass_fds=[guard.pipe])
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
        job_ids = broker.ledger.ids_of([spool]) if components[1:] else [job_id]
        if len(job_ids) != len(components) or job_ids[0] != job_id:
            raise SlurmError(f"Slurm does not show all the components of job {job_id} as ofa's, so it is cancelled.")
        asked = [Component(spool, options) for options in components]
        if broker.admission.admit(job_ids, asked, request.may_have_network) and "hold" not in components[0]:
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
