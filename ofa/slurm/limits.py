"""The site's [limits], judged on a job as Slurm resolved it."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

from ofa.config.site import Limits
from ofa.errors import SlurmError
from ofa.slurm.grammar import Options
from ofa.slurm.ledger import QueuedJob


def check_limits(
    limits: Limits, job: QueuedJob, options: Options, queue: Sequence[QueuedJob], hours_used: float
) -> None:
    """`queue` includes the job itself, which is held, so simultaneous requests see each other."""
    if limits.partitions and not set(job.partitions) <= set(limits.partitions):
        raise SlurmError(
            f"the site allows ofa's jobs only in {', '.join(limits.partitions)} (limits.partitions), "
            f"not in {', '.join(job.partitions)}. Choose one with --partition."
        )
    nodes = max(job.nodes, int((options.get("nodes") or "0").rpartition("-")[2]))
    planned_minutes = sum(other.nodes * min(other.minutes_left, limits.max_minutes) for other in queue)
    measures = [
        (nodes, limits.max_nodes, "nodes", "max_nodes"),
        (job.minutes, limits.max_minutes, "minutes", "max_time"),
        (gpu_count(options, nodes), limits.max_gpus, "GPUs", "max_gpus"),
        (len(queue), limits.max_active_jobs, "active jobs", "max_active_jobs"),
        (
            hours_used + planned_minutes / 60,
            limits.max_node_hours_per_day,
            "node-hours today",
            "max_node_hours_per_day",
        ),
    ]
    for amount, limit, unit, key in measures:
        if amount > limit:
            raise SlurmError(
                f"this would make {amount:g} {unit}; the site allows ofa {limit:g} (limits.{key}). "
                "Ask for less (a short --time helps), or submit it yourself outside ofa."
            )


def gpu_count(options: Options, nodes: int) -> int:
    def total(name: str) -> int:
        return sum(int(entry.rpartition(":")[2]) for entry in (options.get(name) or "0").split(","))

    by_gres = 0
    for entry in (options.get("gres") or "").lower().split(","):
        if match := re.fullmatch(r"(?:gres:)?gpu(?::.*?)??(?::([0-9]+)([kmgtp]?))?", entry.strip()):
            by_gres += int(match[1] or 1) * (1024 if match[2] else 1)
    tasks = max(total("ntasks"), total("ntasks-per-node") * nodes, nodes)
    shared = math.ceil(tasks / total("ntasks-per-gpu")) if total("ntasks-per-gpu") else 0
    return max(
        total("gpus"), max(by_gres, total("gpus-per-node")) * nodes, total("gpus-per-task") * tasks, shared
    )
