"""What Slurm knows of the user's jobs: from the controller, and from accounting where the site has it."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import NamedTuple

from ofa.common.errors import SlurmError
from ofa.slurm.broker.step_fit import megabytes
from ofa.slurm.commands import Slurm

_SEPARATOR = "\x1f"
_QUEUE_FORMAT = ("%i", "%A", "%T", "%r", "%S", "%M", "%l", "%C", "%D", "%Z", "%j")
_ACCOUNTING_FORMAT = (
    *("JobID", "JobIDRaw", "State", "ExitCode", "Elapsed", "Timelimit", "AllocCPUS", "NNodes"),
    *("TotalCPU", "ReqMem", "MaxRSS", "WorkDir", "JobName"),
)


class JobRecord(NamedTuple):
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
    """Of the last week, or of one job or array."""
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


def seconds(duration: str) -> float:
    """Of [DAYS-][HOURS:]MINUTES:SECONDS, as Slurm prints it; 0 for anything else."""
    match = re.fullmatch(r"(?:([0-9]+)-)?(?:([0-9]+):)?([0-9]+):([0-9.]+)", duration)
    return sum(float(part or 0) * unit for part, unit in zip(match.groups(), (86400, 3600, 60, 1))) if match else 0


def _from_queue(slurm: Slurm, job_id: str | None) -> list[JobRecord]:
    arguments = [f"--user={os.getuid()}", "--all", "--states=all", "--noheader", "--noconvert"]
    records = []
    for row in _rows(
        slurm.output("squeue", [*arguments, f"--format={_SEPARATOR.join(_QUEUE_FORMAT)}"]), len(_QUEUE_FORMAT)
    ):
        shown, own_id, state, reason, start, elapsed, limit, cpus, nodes, folder, name = row
        if job_id in (None, shown, own_id, shown.partition("_")[0]):
            size = (_number(cpus), _number(nodes))
            records.append(JobRecord(shown, own_id, name, state, Path(folder), elapsed, limit, *size, reason, start))
    return records


def _with_exit_code(slurm: Slurm, record: JobRecord) -> JobRecord:
    if record.state != "FAILED":
        return record
    found = re.search(rb"\bExitCode=([0-9]+:[0-9]+)", slurm.run("scontrol", ["show", "job", record.own_id]).stdout)
    return record._replace(exit_code=found[1].decode()) if found else record


def _from_accounting(slurm: Slurm, job_id: str | None) -> list[JobRecord]:
    which = [f"--jobs={job_id}"] if job_id else ["--allocations", "--starttime=now-7days"]
    layout = ["--noheader", "--parsable2", f"--delimiter={_SEPARATOR}", f"--format={','.join(_ACCOUNTING_FORMAT)}"]
    try:
        listing = slurm.output("sacct", [f"--user={os.getuid()}", *which, *layout])
    except SlurmError as error:
        if "disabled" not in str(error):
            raise
        return []
    records: list[JobRecord] = []
    for row in _rows(listing, len(_ACCOUNTING_FORMAT)):
        shown, own_id, state, code, elapsed, limit, cpus, nodes, used, memory, peak, folder, name = row
        if "." not in shown:
            size = (_number(cpus), _number(nodes))
            record = JobRecord(shown, own_id, name, state.split()[0], Path(folder), elapsed, limit, *size)
            records.append(record._replace(exit_code=code, cpu_seconds=seconds(used), memory_mb=megabytes(memory)))
        elif records and peak:
            highest = max(records[-1].peak_memory_mb or 0, megabytes(peak if peak[-1].isalpha() else "0"))
            records[-1] = records[-1]._replace(peak_memory_mb=highest)
    return records


def _rows(listing: str, width: int) -> list[list[str]]:
    return [row for line in listing.split("\n") if len(row := line.split(_SEPARATOR)) == width]


def _number(text: str) -> int:
    digits = re.match("[0-9]+", text)
    return int(digits[0]) * (1024 if text.endswith("K") else 1) if digits else 0
