"""sbatch: Slurm gets a wrapper of ours, and the caller's script runs in a workbench."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from ofa.common.errors import SlurmError, suppress
from ofa.slurm.broker.caller import Caller
from ofa.slurm.broker.context import BrokerContext
from ofa.slurm.broker.hints import hints
from ofa.slurm.cancel_guard import CancelGuard
from ofa.slurm.grammar import Grammar, Options, merged
from ofa.slurm.options import HETEROGENEOUS
from ofa.slurm.records import job_records
from ofa.slurm.spool import SCRIPT, Request
from ofa.slurm.waiting import wait_for_job


def sbatch(desk: BrokerContext, caller: Caller, grammar: Grammar, given: Options, operands: Sequence[str]) -> int:
    script, name = _read_script(caller, given, operands)
    written = {} if "wrap" in given else grammar.directives(script)
    options = merged({"job-name": name}, written, grammar.variables(caller.environment), given)
    output = options.get("output") or ("slurm-%A_%a.out" if "array" in options else "slurm-%j.out")
    files = {"input": os.devnull, "error": output, **options, "output": output}
    for stream in ("input", "output", "error"):
        files[stream] = os.devnull if files[stream] == "none" else files[stream]
    request = desk.new_request(caller, files, operands or [name])
    notes = hints(desk.context, script)
    for log in dict.fromkeys(name for name in (request.output, request.error) if "$" in name):
        notes.append(f"Slurm expands no variable in {log}, so that is the log's name. Write %j for the job's id.")
    if "mail-user" in options:
        notes.append("--mail-user is left out, since it could send text off the cluster. Mail goes to your account.")
    caller.write(stderr="".join(f"sbatch: ofa: {note}\n" for note in notes))
    if "test-only" in options:
        return desk.relay(caller, "sbatch", grammar.command_line(options), b"#!/bin/sh\n")
    shown = script if len(operands) < 2 else f"# arguments: {shlex.join(operands[1:])}\n{script}"
    request = request._replace(may_have_network=desk.admission.ask(grammar, options, shown, notes))
    if caller.has_left(0):
        return 1
    job_id, spool = _submit(desk, caller, grammar.command_line(options), options, script, request)
    desk.submitted(caller, job_id)
    if "parsable" in options:
        caller.write(f"{job_id}\n")
    elif "quiet" not in options:
        caller.write(f"Submitted batch job {job_id}\n")
    if "wait" not in options:
        return 0
    if not wait_for_job(desk.context, desk.ledger, job_id, caller.has_left):
        return 1
    return _status(desk, job_id, spool)


def _status(desk: BrokerContext, job_id: str, spool: Path) -> int:
    """As in Slurm: the highest status of the job's tasks, and 1 for one that did not run to its end."""
    with suppress(OSError, ValueError):  # none is there if scratch was full or purged
        return max(status if (status := int(path.read_text())) >= 0 else 1 for path in spool.glob("*.status"))
    return int({record.state for record in job_records(desk.slurm, job_id)} != {"COMPLETED"})


def _read_script(caller: Caller, options: Options, operands: Sequence[str]) -> tuple[str, str]:
    """The script, and the job's default name."""
    if operands[:1] == [":"]:
        raise SlurmError(f"{HETEROGENEOUS}.")
    if "wrap" in options:
        if operands:
            raise SlurmError("Script arguments not permitted with --wrap option")
        return f"#!/bin/sh\n{options['wrap']}\n", "wrap"
    # Editors on Windows add these; neither can be meant.
    script = caller.read_file(operands[0] if operands else None).removeprefix("\ufeff")
    if script.partition("\n")[0].endswith("\r"):
        script = script.replace("\r\n", "\n")
    if not re.match(r"#![ \t]*\S", script):
        raise SlurmError("This does not look like a batch script. The first line must be like #!/bin/bash")
    return script, job_name(operands[0]) if operands else "sbatch"


def job_name(program: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f]", "_", os.path.basename(program))[:200] or "job"


def _submit(
    desk: BrokerContext, caller: Caller, arguments: list[str], options: Options, script: str, request: Request
) -> tuple[str, Path]:
    spool = request.spool(desk.context)
    with contextlib.closing(CancelGuard(desk.slurm.environment)) as guard, contextlib.ExitStack() as undo:
        undo.callback(shutil.rmtree, spool, ignore_errors=True)
        (spool / SCRIPT).write_bytes(os.fsencode(script))
        (spool / SCRIPT).chmod(0o500)
        wrapper = f"#!/bin/sh\nexec {shlex.quote(sys.executable)} -I -m ofa.slurm.job {shlex.quote(str(spool))}\n"
        # slurmstepd opens the log outside any container, so it must be where no workbench can write.
        ours = ["--hold", "--parsable", "--export=ALL", f"--chdir={spool}", "--output=%j.log", "--open-mode=append"]
        # Slurm may take the job and its answer be lost. sbatch holds the guard's pipe, since it outlives a killed ofa.
        guard.watch(str(spool))
        reply = desk.slurm.run("sbatch", [*arguments, *ours], os.fsencode(wrapper), kept_open=[guard.pipe])
        found = re.search(rb"^([0-9]+)(;.*)?$", reply.stdout, re.MULTILINE)
        said = os.fsdecode(reply.stderr)
        if not found:
            if "(connect failure)" in said:
                guard.stand_down()
            raise SlurmError(said.strip().removeprefix("sbatch: error: ") or "Slurm's reply has no job id.")
        caller.write(stderr=said)
        job_id = found[1].decode()
        undo.callback(desk.slurm.run, "scancel", [job_id])
        desk.admission.admit(job_id, spool, options)
        if "hold" not in options:
            desk.slurm.output("scontrol", ["release", job_id])
        undo.pop_all()
        guard.stand_down()
    return job_id, spool
