"""Which jobs are ofa's, and what they have used.

Each job's working directory, as Slurm knows it, is its spool. No workbench can choose that,
so reading it back tells our jobs from the user's own, with no registry to keep in step.
"""

from __future__ import annotations

import math
import os
import re
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from ofa.common import walltime
from ofa.common.errors import SlurmError, suppress
from ofa.config.paths import within
from ofa.sandbox.context import Context
from ofa.slurm.commands import Slurm

FORMAT = 1  # of a meter. It is in the name, which a full disk does not cut short
DAY_SECONDS = 86400
_METER_SECONDS = 30


class QueuedJob(NamedTuple):
    id: str  # of the whole array, for an array task
    own_id: str  # an array task's, once it has one
    partitions: list[str]
    nodes: int
    minutes: float
    minutes_left: float
    waiting: bool
    spool: Path | None  # None for a job that is not ofa's


class Usage(NamedTuple):
    """In the last 24 hours."""

    jobs: int
    node_hours: float


class Ledger:
    def __init__(self, context: Context, slurm: Slurm) -> None:
        self._context = context
        self._slurm = slurm
        self._asking = threading.Lock()
        self._asked = -math.inf
        self._jobs: list[QueuedJob] = []

    def queue(self, max_age: float = 0) -> list[QueuedJob]:
        """All of this user's jobs, one for each array task. Callers that arrive together share one answer."""
        oldest = time.monotonic() - max_age
        with self._asking:
            if self._asked < oldest:
                asked = time.monotonic()
                arguments = [f"--user={os.getuid()}", "--all", "--array", "--noheader", "--noconvert"]
                listing = self._slurm.output("squeue", [*arguments, "--format=%F|%A|%P|%D|%l|%L|%t|%Z"])
                rows = (line.split("|", 7) for line in listing.split("\n"))
                self._jobs, self._asked = [self._job(row) for row in rows if len(row) == 8], asked
            return self._jobs

    def project_jobs(self, max_age: float = 0) -> list[QueuedJob]:
        spools = self._context.project_state("jobs")
        return [job for job in self.queue(max_age) if job.spool and job.spool.parent == spools]

    def usage(self) -> Usage:
        since = time.time() - DAY_SECONDS
        jobs, seconds = 0, 0.0
        for meter in self._context.paths.state_folder("usage").glob("*_*_*"):
            with suppress(FileNotFoundError):
                end = meter.stat().st_mtime
                if end < since:
                    meter.unlink()
                    continue
                start, nodes = _read_name(meter)
                jobs += start >= since
                seconds += max(0.0, end - max(since, start)) * nodes
        return Usage(jobs, seconds / 3600)

    def _job(self, row: list[str]) -> QueuedJob:
        job_id, own_id, partitions, nodes, limit, left, state, folder = row
        minutes = walltime.minutes(limit) or math.inf
        # Slurm prints 0:00 or INVALID for a job that is at its limit.
        minutes_left = 0 if left == "0:00" else min(minutes, walltime.minutes(left) or 0)
        return QueuedJob(
            job_id,
            own_id,
            partitions.split(","),
            int(nodes.partition("-")[0]),
            minutes,
            math.inf if minutes == math.inf else minutes_left,
            state == "PD",
            Path(folder) if within(Path(folder), self._context.paths.state) else None,
        )


def _read_name(meter: Path) -> tuple[int, int]:
    """Its start and its nodes. Leaving out one that cannot be read would let the day's limits be passed."""
    known = re.fullmatch(rf"([0-9]+)_([0-9]+)_[0-9]+_[0-9]+(\.v{FORMAT})?", meter.name)  # at first, 1 was not written
    if not known:
        raise SlurmError(
            f"{meter} is not in format {FORMAT}, so today's use cannot be counted. "
            "Use the newer ofa that wrote it, or wait a day."
        )
    return int(known[1]), int(known[2])


def job_nodes(environ: Mapping[str, str]) -> int:
    """A step that was started with --jobid is told only of its own."""
    return int(environ.get("SLURM_JOB_NUM_NODES") or environ["SLURM_STEP_NUM_NODES"])


class UsageMeter:
    """A file named by its start, which the running job touches, so that even a killed job is counted."""

    def __init__(self, context: Context) -> None:
        environ = context.environ
        run = f"{environ['SLURM_JOB_ID']}_{environ.get('SLURM_RESTART_COUNT', 0)}"
        name = f"{time.time():.0f}_{job_nodes(environ)}_{run}.v{FORMAT}"
        self._file = context.paths.state_folder("usage") / name
        self._file.touch()

    def tick(self) -> None:
        with suppress(OSError):
            self._file.touch()

    def keep_ticking(self) -> None:
        while True:
            time.sleep(_METER_SECONDS)
            self.tick()
