"""Copying Slurm's own lines about a job, such as those on its time limit, to the job's log.

slurmstepd runs unconfined and would follow a link in a path that a workbench chose. So it writes to the spool, and the
job's wrapper appends those lines to the real log from inside a workbench. Lines that come after the wrapper has ended
are copied by the next ofa that asks about the project's jobs.
"""

from __future__ import annotations

import json
import os
from pathlib import Path

from ofa.common.errors import SlurmError, suppress
from ofa.common.state_files import read_state
from ofa.sandbox.context import Context
from ofa.sandbox.workbench import run_in_workbench
from ofa.slurm.ledger import Ledger

_APPEND = 'cat >>"$1" || cat >>"$2"'
_MAX_BYTES = 1 << 20


def register_log(context: Context, job_id: str, spool: Path, log: str) -> Path:
    """Write and return a note of where the job's lines belong. It stays until the last of them is copied."""
    note = context.project_state("open-logs") / f"{job_id}.{spool.name}"  # two clusters can give the same id
    with suppress(OSError):  # on a full scratch Slurm can write no lines either, but the job can run
        (spool / f"{job_id}.note").write_text(json.dumps({"spool": str(spool), "log": log}))
        (spool / f"{job_id}.note").replace(note)
    return note


def copy_slurm_lines(context: Context, note: Path) -> None:
    """Append the lines that nobody has copied yet to the log that the note names."""
    job_id = note.stem
    fields = read_state(note, {"spool": str, "log": str})
    if fields is None:
        return
    with suppress(OSError):  # another process has claimed the lines, or scratch is full or purged
        spool, start = Path(fields["spool"]), 0
        while (claim := spool / f"{job_id}.from{start}").is_symlink():
            start = int(os.readlink(claim))
        with (spool / f"{job_id}.log").open("rb") as lines:
            lines.seek(start)
            new_lines = lines.read(_MAX_BYTES)
        if new_lines:
            claim.symlink_to(str(start + len(new_lines)))  # atomic on any file system, so no line is copied twice
            fallback = f"{context.view.project}/slurm-{job_id}.out"
            run_in_workbench(
                context, _APPEND, fields["log"], fallback, stdin=new_lines, for_job="SLURMD_NODENAME" in os.environ
            )


def copy_late_lines(context: Context, ledger: Ledger) -> None:
    """Copy the remaining lines of the project's ended jobs, and remove what those jobs left behind."""
    notes = [] if context.read_only else list(context.project_state("open-logs").iterdir())
    if notes:
        queue = ledger.queue()
        try:
            running = {job.own_id for job in (*queue, *ledger.other_clusters_jobs(queue))}
        except SlurmError:  # the lines can wait until that cluster answers
            return
        for note in (note for note in notes if note.stem not in running):
            copy_slurm_lines(context, note)
            note.unlink(missing_ok=True)
