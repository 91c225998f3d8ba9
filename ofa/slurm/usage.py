"""Counting the jobs and node-hours of the last 24 hours, for the site's daily limits.

Each running job keeps a meter: an empty file whose name holds its start and its nodes, and whose modification time is
its end. No workbench can write these files, and they need no accounting database.
"""

from __future__ import annotations

import itertools
import re
import time
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from ofa.common.errors import SlurmError, suppress
from ofa.sandbox.context import Context

FORMAT = 1  # it is part of a meter's file name, which a full disk cannot cut short
DAY_SECONDS = 86400
METER_SECONDS = 30


class Usage(NamedTuple):
    """What ofa's jobs have used in the last 24 hours."""

    jobs: int
    node_hours: float


def read_usage(context: Context) -> Usage:
    """Add up the meters of all of the user's projects, and delete those that have expired."""
    since = time.time() - DAY_SECONDS
    jobs, seconds = 0, 0.0
    for meter in context.paths.state_folder("usage").glob("*_*_*"):
        with suppress(FileNotFoundError):
            end = meter.stat().st_mtime
            if end < since:
                meter.unlink()
                continue
            start, nodes = _parse_name(meter)
            jobs += start >= since
            seconds += max(0.0, end - max(since, start)) * nodes
    return Usage(jobs, seconds / 3600)


def _parse_name(meter: Path) -> tuple[int, int]:
    """Return a meter's start and nodes. An unknown name is an error, since skipping it would undercount."""
    match = re.fullmatch(rf"([0-9]+)_([0-9]+)_[0-9]+_[0-9]+(\.v{FORMAT})?", meter.name)  # no suffix means 1
    if not match:
        raise SlurmError(
            f"{meter} is not in format {FORMAT}, so today's use cannot be counted. "
            "Use the newer ofa that wrote it, or wait a day."
        )
    return int(match[1]), int(match[2])


def job_nodes(environ: Mapping[str, str]) -> int:
    """Return the job's number of nodes. A step that was started with --jobid is told only its own."""
    return sum(component_nodes(environ))


def component_nodes(environ: Mapping[str, str]) -> list[int]:
    """Return the number of nodes in each component of the job. Only a heterogeneous job has several."""
    counts = (environ.get(f"SLURM_JOB_NUM_NODES_HET_GROUP_{group}", "") for group in itertools.count())
    whole = environ.get("SLURM_JOB_NUM_NODES") or environ.get("SLURM_STEP_NUM_NODES") or 1
    return list(map(int, itertools.takewhile(bool, counts))) or [int(whole)]


class UsageMeter:
    """The running job's meter. It is touched every 30 seconds, so that even a killed job is counted."""

    def __init__(self, context: Context, environ: Mapping[str, str] | None = None) -> None:
        environ = environ or context.environ
        run = f"{environ['SLURM_JOB_ID']}_{environ.get('SLURM_RESTART_COUNT', 0)}"
        name = f"{time.time():.0f}_{job_nodes(environ)}_{run}.v{FORMAT}"
        self._file = context.paths.state_folder("usage") / name
        self._file.touch()

    def tick(self) -> None:
        with suppress(OSError):
            self._file.touch()

    def keep_ticking(self) -> None:
        while True:
            time.sleep(METER_SECONDS)
            self.tick()
