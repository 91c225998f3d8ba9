"""Slurm's own lines about a job, such as those on its time limit.

slurmstepd writes them to the spool, since it would follow any link in a path of the workbench's. The job
copies them to its real log. Lines that come after the job's last breath are copied by the next ofa
that asks about the project's jobs.
"""

from __future__ import annotations

import json
import os
from pathlib import Path

from ofa.common.errors import suppress
from ofa.common.state_files import read_state
from ofa.sandbox.context import Context
from ofa.sandbox.workbench import run_in_workbench
from ofa.slurm.ledger import Ledger

_APPEND = 'cat >>"$1" || cat >>"$2"'
_MAX_BYTES = 1 << 20


def expect_lines(context: Context, job_id: str, spool: Path, log: str) -> Path:
    """A note of where the job's lines belong, which stays until the last of them has been copied."""
    note = context.project_state("open-logs") / job_id
    with suppress(OSError):  # on a full scratch Slurm can write no lines either, but the job can run
        (spool / f"{job_id}.note").write_text(json.dumps({"spool": str(spool), "log": log}))
        (spool / f"{job_id}.note").replace(note)
    return note


def deliver_lines(context: Context, note: Path) -> None:
    job_id = note.name
    fields = read_state(note, {"spool": str, "log": str})
    if fields is None:
        return
    with suppress(OSError):  # another has claimed them, or scratch is full or purged
        spool, start = Path(fields["spool"]), 0
        while (claim := spool / f"{job_id}.from{start}").is_symlink():
            start = int(os.readlink(claim))
        with (spool / f"{job_id}.log").open("rb") as lines:
            lines.seek(start)
            new = lines.read(_MAX_BYTES)
        if new:
            claim.symlink_to(str(start + len(new)))  # atomic on any file system, so no line is copied twice
            spare = f"{context.view.project}/slurm-{job_id}.out"
            run_in_workbench(context, _APPEND, fields["log"], spare, stdin=new, for_job="SLURMD_NODENAME" in os.environ)


def deliver_late_lines(context: Context, ledger: Ledger) -> None:
    notes = [] if context.read_only else list(context.project_state("open-logs").iterdir())
    if notes:
        running = {job.own_id for job in ledger.queue()}
        for note in (note for note in notes if note.name not in running):
            deliver_lines(context, note)
            for door in context.project_state("doors").glob(f"{note.name}-*"):  # of a job that was killed
                door.unlink(missing_ok=True)
            note.unlink(missing_ok=True)
