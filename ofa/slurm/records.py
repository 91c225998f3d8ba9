"""What Slurm knows of the user's jobs: from the controller, and from accounting where the site has it."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import NamedTuple

from ofa.common.errors import SlurmError
from ofa.slurm.commands import Slurm, parse_count, parse_megabytes, parse_seconds

_QUEUE_COLUMNS = ("%i", "%A", "%T", "%r", "%S", "%M", "%l", "%C", "%D", "%Z", "%j")
_ACCOUNTING_COLUMNS = (
    *("JobID", "JobIDRaw", "State", "ExitCode", "Elapsed", "Timelimit", "AllocCPUS", "NNodes"),
    *("TotalCPU", "ReqMem", "MaxRSS", "WorkDir", "JobName"),
)


class JobRecord(NamedTuple):
    """One job or array task, running or ended."""

    id: str  # as Slurm shows it, such as 12 or 12_3
    own_id: str
    name: str
    state: str
    folder: Path
    elapsed: str
    time_limit: str
    cpus: int
    nodes: int
    reason: str = ""
    start: str = ""
    exit_code: str = ""
    cpu_seconds: float | None = None
    memory_mb: float | None = None
    peak_memory_mb: float | None = None  # of its largest task


def job_records(slurm: Slurm, job_id: str | None = None) -> list[JobRecord]:
    """Return the records of one job or array, or without an id those of the last week."""
    records = {record.id: record for record in _from_accounting(slurm, job_id)}
    live = _from_queue(slurm, job_id)
    if job_id and len(live) == 1:
        live = [_with_exit_code(slurm, live[0])]
    # Accounting lags, and names a range of waiting array tasks in its own way.
    records = {key: record for key, record in records.items() if "[" not in key}
    for record in live:
        known = records.get(record.id)
        if known and known.state == record.state:
            records[record.id] = known._replace(reason=record.reason, start=record.start)
        elif not known or known.state in ("PENDING", "RUNNING") or record.state in ("PENDING", "RUNNING"):
            records[record.id] = record
    return sorted(records.values(), key=lambda record: list(map(int, re.findall("[0-9]+", record.id))))


def _from_queue(slurm: Slurm, job_id: str | None) -> list[JobRecord]:
    arguments = [f"--user={os.getuid()}", "--all", "--states=all", "--noconvert"]
    records = []
    for row in slurm.table("squeue", arguments, _QUEUE_COLUMNS):
        shown_id, own_id, state, reason, start, elapsed, limit, cpus, nodes, folder, name = row
        if job_id in (None, shown_id, own_id, shown_id.partition("_")[0]):
            size = (parse_count(cpus), parse_count(nodes))
            records.append(JobRecord(shown_id, own_id, name, state, Path(folder), elapsed, limit, *size, reason, start))
    return records


def _with_exit_code(slurm: Slurm, record: JobRecord) -> JobRecord:
    if record.state != "FAILED":
        return record
    codes = [job["ExitCode"] for job in slurm.show("job", record.own_id, check=False) if "ExitCode" in job]
    return record._replace(exit_code=codes[0]) if codes else record


def _from_accounting(slurm: Slurm, job_id: str | None) -> list[JobRecord]:
    """Return what sacct knows, which is nothing where the site has no accounting."""
    selection = [f"--jobs={job_id}"] if job_id else ["--allocations", "--starttime=now-7days"]
    try:
        rows = slurm.table("sacct", [f"--user={os.getuid()}", *selection], _ACCOUNTING_COLUMNS)
    except SlurmError as error:
        if "disabled" not in str(error):
            raise
        return []
    records: list[JobRecord] = []
    for row in rows:
        shown_id, own_id, state, code, elapsed, limit, cpus, nodes, used, memory, peak, folder, name = row
        if "." not in shown_id:
            size = (parse_count(cpus), parse_count(nodes))
            record = JobRecord(shown_id, own_id, name, state.split()[0], Path(folder), elapsed, limit, *size)
            records.append(
                record._replace(exit_code=code, cpu_seconds=parse_seconds(used), memory_mb=parse_megabytes(memory))
            )
        elif records and peak:  # a step, which follows its job
            highest = max(records[-1].peak_memory_mb or 0, parse_megabytes(peak if peak[-1].isalpha() else "0"))
            records[-1] = records[-1]._replace(peak_memory_mb=highest)
    return records
