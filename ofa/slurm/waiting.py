"""Waiting for a job to end, with few requests to Slurm's controller."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable
from pathlib import Path

from ofa.common.errors import SlurmError
from ofa.sandbox.context import Context
from ofa.slurm.job_log import copy_late_lines
from ofa.slurm.ledger import Ledger

log = logging.getLogger(__name__)
_SHORTEST_SECONDS, _LONGEST_SECONDS = 0.2, 60.0
_MAX_FAILURES = 5


def wait_for_job(context: Context, ledger: Ledger, job_id: str, sleep_or_give_up: Callable[[float], bool]) -> bool:
    """Return True once the job has left the queue, or False once `sleep_or_give_up(seconds)` returns True.

    Slurm is asked ever more rarely, and soon again when the job's spool shows that something has happened.
    """
    pause, failures, spool, last_change = _SHORTEST_SECONDS, 0, None, 0
    max_age = 0.0
    while True:
        try:
            tasks = [job for job in ledger.queue(max_age, polling=True) if job_id in (job.id, job.own_id)]
        except SlurmError:  # a failed squeue must not pass for an empty queue
            log.debug("Could not poll job %s", job_id, exc_info=True)
            if (failures := failures + 1) == _MAX_FAILURES:
                raise
        else:
            if not tasks:
                copy_late_lines(context, ledger)
                return True
            failures, spool = 0, tasks[0].spool
        next_poll = time.monotonic() + pause
        pause = min(pause * 1.5, _LONGEST_SECONDS)
        started = time.monotonic()
        while time.monotonic() < next_poll:
            if sleep_or_give_up(min(max(pause / 10, 0.05), 1)):
                return False
            if spool and (changed := _last_change(spool)) != last_change:
                last_change, pause = changed, _SHORTEST_SECONDS
                next_poll = min(next_poll, started + _SHORTEST_SECONDS)
        max_age = (time.monotonic() - started) / 2


def _last_change(spool: Path) -> int:
    try:
        return spool.stat().st_mtime_ns
    except OSError:  # the spool was purged, which does not end a running job
        return 0
