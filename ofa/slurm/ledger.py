"""Which jobs are ofa's, and what they have used.

Each job's working directory, as Slurm knows it, is its project's spool. No workbench can choose
that, so reading it back tells our jobs from the user's own, with no registry to keep in step.
"""

from __future__ import annotations

import contextlib
import math
import os
import time
from pathlib import Path
from typing import NamedTuple

from ofa.config import walltime
from ofa.config.paths import within
from ofa.sandbox.context import Context
from ofa.slurm.programs import Slurm

DAY_SECONDS = 86400


class QueuedJob(NamedTuple):
    id: str  # of the whole array, for an array task
    partitions: list[str]
    nodes: int
    minutes: float
    minutes_left: float
    spool: Path


def queued_jobs(context: Context, slurm: Slurm) -> list[QueuedJob]:
    """Pending and running, of all of this user's projects, with one entry for each array task."""
    arguments = [f"--user={os.getuid()}", "--all", "--array", "--noheader", "--noconvert"]
    jobs = []
    for line in slurm.output("squeue", [*arguments, "--format=%F|%P|%D|%l|%L|%Z"]).splitlines():
        fields = line.split("|", 5)
        if len(fields) == 6 and within(Path(fields[5]), context.paths.state):
            job_id, partitions, nodes, limit, left, spool = fields
            minutes = walltime.minutes(limit) or math.inf
            # Slurm prints 0:00 or INVALID for a job that is at its limit.
            minutes_left = min(minutes, walltime.minutes(left) or 0) if left != "0:00" else 0
            if minutes == math.inf:
                minutes_left = math.inf
            count = int(nodes.partition("-")[0])
            jobs.append(QueuedJob(job_id, partitions.split(","), count, minutes, minutes_left, Path(spool)))
    return jobs


def start_meter(context: Context, nodes: int) -> Path:
    """A file named by its start, which a running job touches, so that even a killed job is counted."""
    meter = (
        context.paths.state_folder("usage") / f"{time.time():.0f}_{nodes}_{context.environ['SLURM_JOB_ID']}"
    )
    meter.touch()
    return meter


def node_hours_used(context: Context) -> float:
    """In the last 24 hours."""
    since = time.time() - DAY_SECONDS
    seconds = 0.0
    for meter in context.paths.state_folder("usage").glob("*_*_*"):
        start, nodes, _ = meter.name.split("_")
        with contextlib.suppress(FileNotFoundError):
            end = meter.stat().st_mtime
            if end < since:
                meter.unlink()
            seconds += max(0.0, end - max(since, int(start))) * int(nodes)
    return seconds / 3600
