"""Waiting for a job's end while sparing the controller."""

from __future__ import annotations

import time
from collections.abc import Callable
from pathlib import Path

from ofa.common.errors import SlurmError
from ofa.sandbox.context import Context
from ofa.slurm.ledger import Ledger
from ofa.slurm.logs import deliver_late_lines

_SHORTEST_SECONDS, _LONGEST_SECONDS = 0.2, 60.0
_MAX_FAILURES = 5


def wait_for_job(context: Context, ledger: Ledger, job_id: str, give_up: Callable[[float], bool]) -> bool:
    """False if `give_up`, which also does the sleeping, says so first.

    Slurm is asked ever more rarely, and soon again when the job's spool shows that something has happened.
    """
    pause, failures, spool, seen = _SHORTEST_SECONDS, 0, None, 0
    max_age = 0.0
    while True:
        try:
            tasks = [job for job in ledger.queue(max_age) if job_id in (job.id, job.own_id)]
        except SlurmError:  # never taken for an empty queue
            if (failures := failures + 1) == _MAX_FAILURES:
                raise
        else:
            if not tasks:
                deliver_late_lines(context, ledger)
                return True
            failures, spool = 0, tasks[0].spool
        next_question = time.monotonic() + pause
        pause = min(pause * 1.5, _LONGEST_SECONDS)
        started = time.monotonic()
        while time.monotonic() < next_question:
            if give_up(min(max(pause / 10, 0.05), 1)):
                return False
            if spool and (changed := _last_change(spool)) != seen:
                seen, pause = changed, _SHORTEST_SECONDS
                next_question = min(next_question, started + _SHORTEST_SECONDS)
        max_age = (time.monotonic() - started) / 2


def _last_change(spool: Path) -> int:
    try:
        return spool.stat().st_mtime_ns
    except OSError:  # purged, which does not end a running job
        return 0
