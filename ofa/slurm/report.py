"""Explaining a job in plain words: why it waits, why it failed, and what it used."""

from __future__ import annotations

import collections
import os
import re
import signal
from pathlib import Path
from typing import Any

from ofa.common.errors import PURGED, SlurmError, suppress
from ofa.config.paths import within
from ofa.sandbox.context import Context
from ofa.sandbox.mounts import Mount
from ofa.sandbox.workbench import run_in_workbench
from ofa.slurm.commands import Slurm, parse_seconds
from ofa.slurm.job_log import copy_late_lines
from ofa.slurm.ledger import Ledger
from ofa.slurm.records import JobRecord, job_records
from ofa.slurm.spool import JobRequest, expand_filename, is_purged

_PENDING_REASONS = {
    "Resources": "it is next, and waits for nodes to become free",
    "Priority": "other jobs are ahead of it. A shorter --time or fewer nodes lets it fill a gap",
    "DependencyNeverSatisfied": "a job that it depends on has failed, so it will never start. Cancel it",
    "Dependency": "a job that it depends on has not ended",
    "JobHeld": "it is held. `scontrol release` lets it go",
    "BeginTime": "its --begin time has not come",
    "JobArrayTaskLimit": "the array's own % limit is reached",
    "PartitionTimeLimit": "its --time is over the partition's limit, so it will never start. Submit it with less",
    "PartitionNodeLimit": "the partition does not allow that many nodes, so it will never start",
    "ReqNodeNotAvail": "nodes that it needs are down or reserved, often for maintenance. A shorter --time may help",
    "QOS": "it is at a limit of its QOS. It starts when your other jobs end, or with a smaller request",
    "Assoc": "it is at a limit of your account. Check the balance, or ask for less",
    "None": "the scheduler has not looked at it yet",
}
_END_REASONS = {
    "TIMEOUT": "it reached its time limit. Raise --time, or save checkpoints",
    "OUT_OF_MEMORY": "it ran out of memory. Raise --mem",
    "NODE_FAIL": "a node failed. Submit it again",
    "PREEMPTED": "a job of higher priority took its place",
    "CANCELLED": "it was cancelled",
}
_EXIT_STATUSES = {126: "a file could not be run", 127: "a command was not found"}
_OUT_OF_MEMORY = re.compile(r"oom[-_]kill|out of memory|exceeded .{0,20}memory limit", re.IGNORECASE)
_ERROR_LINE = re.compile(
    r"error|fatal|fail|abort|killed|denied|not found|no such|cannot|segmentation|exception|cancelled|\bnan\b",
    re.IGNORECASE,
)
_ACTIVE = ("PENDING", "RUNNING", "COMPLETING", "CONFIGURING", "SUSPENDED", "REQUEUED")
_MAX_LINES, _MAX_LISTED = 10, 50


class JobReporter:
    """Reports on the user's jobs, as dictionaries that `ofa jobs --json` prints.

    A log outside the bound folders is read only `for_user`, so that the model cannot read other files through a job's
    report.
    """

    def __init__(self, context: Context, for_user: bool) -> None:
        self._context = context
        self._slurm = Slurm.for_context(context)
        self._for_user = for_user
        self.ledger = Ledger(context, self._slurm)

    def listing(self) -> list[dict[str, Any]]:
        """Return a summary of each of this project's jobs of the last week."""
        copy_late_lines(self._context, self.ledger)
        project, spools = self._context.view.project, self._context.project_state("jobs")
        return [
            {**_summary(record), "by_ofa": record.folder.parent == spools}
            for record in job_records(self._slurm)
            if record.folder.parent == spools or (project and within(record.folder, project))
        ]

    def report(self, job_id: str) -> dict[str, Any]:
        """Return a job's state, the reason for it, its usage, and the log lines that matter most."""
        if not re.fullmatch(r"[0-9]{1,10}(_[0-9]{1,10})?", job_id):
            raise SlurmError(f"{job_id[:60]!r} is not a job id. Give one like 1234 or 1234_5.")
        copy_late_lines(self._context, self.ledger)
        records = job_records(self._slurm, job_id)
        if not records:
            raise SlurmError(f"Slurm knows no job {job_id} of yours. `ofa jobs` lists this project's.")
        # For an array, report on a failed task if there is one, and else on an active one.
        record = min(records, key=lambda task: (task.state == "COMPLETED", task.state in _ACTIVE))
        has_failed = record.state not in (*_ACTIVE, "COMPLETED")
        log, lines = self._read_log(record, has_failed)
        error_lines = [
            line for line in lines if has_failed and (_ERROR_LINE.search(line) or _OUT_OF_MEMORY.search(line))
        ]
        return {
            **_summary(record),
            "why": _explain_state(record, lines) + self._purge_note(record),
            "used": _describe_usage(record),
            "tasks": dict(collections.Counter(task.state for task in records)) if len(records) > 1 else None,
            "log": log,
            "lines": [line[:300] for line in (error_lines or lines)[-_MAX_LINES:]],
        }

    def _purge_note(self, record: JobRecord) -> str:
        is_ours = within(record.folder, self._context.paths.state)
        if record.state == "FAILED" and is_ours and is_purged(record.folder):
            return f". ofa's files for it are gone: if {PURGED} before it started, submit it again"
        return ""

    def _read_log(self, record: JobRecord, has_failed: bool) -> tuple[str | None, list[str]]:
        """Return a log's path and last lines. Prefer the error log after a failure, and skip an empty log."""
        logs = list(dict.fromkeys(self._log_paths(record)))
        if has_failed:
            logs.reverse()
        for log in logs if record.state != "PENDING" else ():
            if lines := self._last_lines(log):
                return log, lines
        return next(iter(logs), None), []

    def _log_paths(self, record: JobRecord) -> list[str]:
        """Return the paths of the job's output log and error log."""
        array_id, _, task = record.id.partition("_")
        variables = {"SLURM_JOB_ID": record.own_id, "SLURM_JOB_NAME": record.name, "SLURM_ARRAY_JOB_ID": array_id}
        if task:
            variables["SLURM_ARRAY_TASK_ID"] = task
        if within(record.folder, self._context.paths.state):
            with suppress(SlurmError):
                request = JobRequest.load(record.folder)
                patterns = [pattern for pattern in (request.output, request.error) if pattern]
                return [os.path.join(request.folder, expand_filename(pattern, variables)) for pattern in patterns]
            return []
        jobs = self._slurm.show("job", record.own_id, check=False)
        patterns = [job[key] for key in ("StdOut", "StdErr") for job in jobs if key in job]
        expanded = [expand_filename(pattern, variables) for pattern in patterns] or [f"slurm-{record.id}.out"]
        return [os.path.normpath(record.folder / name) for name in expanded]

    def _last_lines(self, log: str) -> list[str]:
        """Read the log inside a workbench, since a job may have replaced it with a link to a private file."""
        path, mounts = Path(log), []
        is_unbound = not any(within(path, folder.target) for folder in self._context.view.folders)
        if self._for_user and is_unbound and path.is_file() and path.resolve() == path:
            mounts = [Mount.in_place(path)]
        tail = run_in_workbench(self._context, 'tail -c 200000 "$1" | head -c 200000', log, extra_mounts=mounts)
        return [line for line in tail.decode(errors="replace").splitlines() if line.strip()]


def format_listing(jobs: list[dict[str, Any]]) -> str:
    rows = [
        f"{job['id']:12} {job['state']:13} {job['elapsed']:>11}  {job['name']}"
        + (f" ({job['reason']})" if job["reason"] else "")
        for job in jobs[-_MAX_LISTED:]
    ]
    older = [f"[{len(jobs) - len(rows)} older ones are left out]"] if len(jobs) > len(rows) else []
    heading = f"{'JOB':12} {'STATE':13} {'TIME':>11}  NAME"
    return "\n".join([heading, *older, *rows]) if rows else "This project has had no jobs in the last week."


def format_headline(report: dict[str, Any]) -> str:
    """Return a report's first line, which gives the job's state and the reason for it."""
    why = f": {report['why']}" if report["why"] else ""
    tasks = ", ".join(f"{count} {state}" for state, count in (report["tasks"] or {}).items())
    return f"Job {report['id']} ({report['name']}) {report['state']}{why}." + (f" Its array: {tasks}." if tasks else "")


def format_report(report: dict[str, Any]) -> str:
    lines = [format_headline(report), *([f"It used {report['used']}."] if report["used"] else [])]
    if report["log"]:
        lines += [f"Log: {report['log']}", *(f"  | {line}" for line in report["lines"])]
    return "\n".join(lines)


def _summary(record: JobRecord) -> dict[str, Any]:
    facts = {key: getattr(record, key) for key in ("id", "name", "state", "elapsed", "time_limit", "exit_code")}
    return {**facts, "reason": record.reason if record.state == "PENDING" else None}


def _explain_state(record: JobRecord, lines: list[str]) -> str:
    if record.state == "PENDING":
        meaning = next(
            (text for start, text in _PENDING_REASONS.items() if record.reason.startswith(start)), "it waits"
        )
        expected = f"; expected start {record.start}" if record.start[:1].isdigit() else ""
        return f"{meaning} ({record.reason}){expected}"
    if record.state in (*_ACTIVE, "COMPLETED"):
        return ""
    if record.state != "TIMEOUT" and any(map(_OUT_OF_MEMORY.search, lines)):
        return _END_REASONS["OUT_OF_MEMORY"]
    if record.state in _END_REASONS or not record.exit_code:
        return _END_REASONS.get(record.state, "")
    status, number = map(int, record.exit_code.split(":"))
    number = number or (status - 128 if 128 < status < 160 else 0)
    if 0 < number < 32:
        return f"it was killed by {signal.Signals(number).name} ({signal.strsignal(number)})"
    return f"exit status {status}" + (
        f", which means that {_EXIT_STATUSES[status]}" if status in _EXIT_STATUSES else ""
    )


def _describe_usage(record: JobRecord) -> str:
    if record.state == "PENDING":
        return ""
    elapsed = parse_seconds(record.elapsed)
    parts = [f"{record.elapsed} of {record.time_limit}"]
    if record.cpu_seconds is not None and elapsed and record.cpus and record.state not in _ACTIVE:
        share = record.cpu_seconds / elapsed / record.cpus
        parts.append(f"{share:.0%} of {record.cpus} CPU{'s' if record.cpus > 1 else ''}")
    if record.peak_memory_mb and record.memory_mb:
        parts.append(f"{record.peak_memory_mb:.0f} MB in its largest task, of {record.memory_mb:.0f} MB in all")
    return ", ".join(parts)
