"""Telling ofa's jobs from the user's own, so that a workbench can change only the former.

Slurm knows the job's spool as the working directory of each job of ofa's. No workbench can choose that directory, so
reading it back from the queue proves whose a job is, with no registry to keep in step.
"""

from __future__ import annotations

import math
import os
import threading
import time
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from ofa.common import walltime
from ofa.common.errors import SlurmError
from ofa.config.paths import within
from ofa.sandbox.context import Context
from ofa.slurm.commands import Slurm
from ofa.slurm.usage import Usage, read_usage

_COLUMNS = ("%F", "%A", "%P", "%D", "%l", "%L", "%t", "%Z")  # in the order that Ledger._parse_job unpacks


class QueuedJob(NamedTuple):
    """One pending or running job, or one task of an array."""

    id: str  # for an array task, the id of the whole array
    own_id: str  # for an array task, its own id once Slurm has given it one
    partitions: list[str]
    nodes: int
    minutes: float
    minutes_left: float
    is_pending: bool
    spool: Path | None  # None for a job that is not ofa's


class Ledger:
    """The user's queue and recent usage."""

    def __init__(self, context: Context, slurm: Slurm) -> None:
        self._context = context
        self._slurm = slurm
        self._lock = threading.Lock()
        self._fetched_at = -math.inf
        self._jobs: list[QueuedJob] = []

    def queue(self, max_age: float = 0, polling: bool = False) -> list[QueuedJob]:
        """Return all of this user's jobs, as of at most `max_age` seconds ago. Concurrent callers share one squeue."""
        oldest = time.monotonic() - max_age
        with self._lock:
            if self._fetched_at < oldest:
                fetched_at = time.monotonic()
                arguments = [f"--user={os.getuid()}", "--all", "--array", "--noconvert"]
                rows = self._slurm.table("squeue", arguments, _COLUMNS, polling=polling)
                self._jobs, self._fetched_at = [self._parse_job(row) for row in rows], fetched_at
            return self._jobs

    def project_jobs(self, max_age: float = 0, polling: bool = False) -> list[QueuedJob]:
        """Return the jobs that ofa submitted for this project."""
        spools = self._context.project_state("jobs")
        return [job for job in self.queue(max_age, polling) if job.spool and job.spool.parent == spools]

    def knows_cluster(self, cluster: str) -> bool:
        return (self._context.paths.state / "clusters" / cluster).exists()

    def note_cluster(self, cluster: str) -> None:
        """Record that ofa is about to have a job on this cluster, so that its jobs there count on the others too."""
        (self._context.paths.state_folder("clusters") / cluster).touch()

    def other_clusters_jobs(self, known: Sequence[QueuedJob]) -> list[QueuedJob]:
        """Return ofa's jobs on the recorded clusters, but for the known ones. Their ids start with the cluster."""
        spools = {None, *(job.spool for job in known)}
        found = []
        for record in sorted((self._context.paths.state / "clusters").glob("*")):
            if record.name == self._slurm.cluster:
                continue
            try:
                queue = Ledger(self._context, self._slurm.on_cluster(record.name)).queue()
            except SlurmError as error:
                raise SlurmError(
                    f"ofa's jobs on {record.name} cannot be counted: {str(error).rstrip('.')}. "
                    f"Try again later, or remove {record} if it has none there."
                ) from None
            found += [job._replace(id=f"{record.name}:{job.id}") for job in queue if job.spool not in spools]
        return found

    def ids_of(self, spools: Collection[Path], polling: bool = False) -> list[str]:
        """Return the ids of the jobs that have these spools. For a heterogeneous job, that is its components' order."""
        return sorted({job.id for job in self.queue(polling=polling) if job.spool in spools}, key=int)

    def usage(self) -> Usage:
        return read_usage(self._context)

    def _parse_job(self, row: list[str]) -> QueuedJob:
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
