"""How many threads a pool may have here."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

_ON_A_LOGIN_NODE = 4


def usable_cores(environ: Mapping[str, str]) -> int:
    """Return the CPUs that our affinity and Slurm allow, which may be far fewer than the machine has."""
    allowed = len(os.sched_getaffinity(0))
    return min(allowed, int(environ.get("SLURM_CPUS_ON_NODE", allowed)))


def physical_cores(environ: Mapping[str, str]) -> int:
    """Return the usable cores, without counting hardware threads."""
    siblings = [Path(f"/sys/devices/system/cpu/cpu{n}/topology/thread_siblings_list") for n in os.sched_getaffinity(0)]
    cores = {path.read_text() if path.exists() else str(path) for path in siblings}
    return min(len(cores), usable_cores(environ))


def polite_cores(environ: Mapping[str, str]) -> int:
    """Return all usable cores in a job, and only a few on a login node, which is shared."""
    cores = usable_cores(environ)
    return cores if "SLURMD_NODENAME" in environ else min(cores, _ON_A_LOGIN_NODE)
