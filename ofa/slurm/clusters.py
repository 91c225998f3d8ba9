"""Choosing among the clusters that share one accounting database.

Job ids repeat between clusters. So ofa settles on one cluster before it submits or changes a job, and checks and
acts there, where Slurm would choose for itself.
"""

from __future__ import annotations

import re

from ofa.common.errors import SlurmError
from ofa.slurm.commands import Slurm
from ofa.slurm.grammar import Grammar, Options

_MAX_CLUSTERS = 32
_NEVER = "never"  # sorts after any date


def cluster_names(slurm: Slurm, value: str) -> list[str]:
    """Return the names in a value of --clusters. `all` stands for each cluster whose controller is registered."""
    names = list(dict.fromkeys(filter(None, value.lower().split(","))))
    if "all" in names or "-1" in names:
        listing = slurm.output(
            "sacctmgr", ["--noheader", "--parsable2", "show", "clusters", "format=Cluster,ControlPort"]
        )
        return re.findall(r"(?m)^([\w-]+)\|[1-9][0-9]*$", listing)
    if len(names) > _MAX_CLUSTERS:
        raise SlurmError(f"--clusters names over {_MAX_CLUSTERS} clusters. Use --clusters=all.")
    return names


def earliest_start(slurm: Slurm, options: Options) -> str:
    """Return when such a job would start on the runner's cluster, as text that sorts by time."""
    arguments = [*Grammar("sbatch").command_line(options), "--test-only"]
    start = re.search(rb" to start at (\S+)", slurm.run("sbatch", arguments, b"#!/bin/sh\n").stderr)
    return start[1].decode(errors="replace") if start else _NEVER
