"""The site's [limits], which keep a runaway assistant from filling the queue or spending an allocation.

They are checked twice: on the options, before anything is queued, and then on the job as Slurm took it, since defaults
and submit plug-ins can change its partition, time and size.
"""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

from ofa.common import walltime
from ofa.common.errors import SlurmError
from ofa.config.settings import Limits
from ofa.slurm.grammar import Options, array_size, max_nodes
from ofa.slurm.ledger import QueuedJob
from ofa.slurm.usage import Usage


def check_request(limits: Limits, *components: Options) -> None:
    """Raise SlurmError if the options alone exceed a limit. A heterogeneous job's nodes and GPUs are summed."""
    partitions = [name for options in components for name in (options.get("partition") or "").split(",") if name]
    minutes = max(walltime.minutes(options.get("time") or "1") or 0 for options in components)
    _check_size(limits, partitions, minutes, [(max_nodes(options) or 1, options) for options in components])
    jobs = sum(array_size(options.get("array")) for options in components)
    _check(jobs, limits.max_active_jobs, "active jobs", "max_active_jobs")


def check_limits(
    limits: Limits, components: Sequence[tuple[QueuedJob, Options]], queue: Sequence[QueuedJob], usage: Usage
) -> None:
    """Raise SlurmError if a queued job exceeds a limit, by itself or with the others.

    `queue` holds ofa's jobs, this one included. Each counts with all the time that it may still use.
    """
    nodes = {job.id: max(job.nodes, max_nodes(options)) for job, options in components}
    partitions = [name for job, _ in components for name in job.partitions]
    minutes = max(job.minutes for job, _ in components)
    _check_size(limits, partitions, minutes, [(nodes[job.id], options) for job, options in components])
    _check(len(queue), limits.max_active_jobs, "active jobs", "max_active_jobs")
    hours = usage.node_hours
    for other in queue:
        hours += nodes.get(other.id, other.nodes) * min(other.minutes_left, limits.max_minutes) / 60
    _check(hours, limits.max_node_hours_per_day, "node-hours today", "max_node_hours_per_day")
    unmetered = sum(other.is_pending or other is components[0][0] for other in queue)
    _check(usage.jobs + unmetered, limits.max_jobs_per_day, "jobs today", "max_jobs_per_day")


def _check_size(
    limits: Limits, partitions: Sequence[str], minutes: float, components: Sequence[tuple[int, Options]]
) -> None:
    """Check a job, given each component's nodes and options."""
    if limits.partitions and not set(partitions) <= set(limits.partitions):
        raise SlurmError(
            f"the site allows ofa's jobs only in {', '.join(limits.partitions)} (limits.partitions), "
            f"not in {', '.join(partitions)}. Choose one with --partition."
        )
    _check(sum(nodes for nodes, _ in components), limits.max_nodes, "nodes", "max_nodes")
    _check(minutes, limits.max_minutes, "minutes", "max_time")
    _check(sum(gpu_count(options, nodes) for nodes, options in components), limits.max_gpus, "GPUs", "max_gpus")


def _check(amount: float, limit: float, unit: str, key: str) -> None:
    if amount > limit:
        raise SlurmError(
            f"this would make {amount:.6g} {unit}; the site allows ofa {limit:g} (limits.{key}). "
            "Ask for less, or submit it yourself outside ofa."
        )


def gpu_count(options: Options, nodes: int) -> int:
    """Return how many GPUs the options ask for in all, in whichever of Slurm's ways."""

    def total(name: str) -> int:
        return sum(int(entry.rpartition(":")[2]) for entry in (options.get(name) or "0").split(","))

    by_gres = gpus_in_gres(options.get("gres") or "")
    tasks = max(total("ntasks"), total("ntasks-per-node") * nodes, nodes)
    shared = math.ceil(tasks / total("ntasks-per-gpu")) if total("ntasks-per-gpu") else 0
    per_node = max(by_gres, total("gpus-per-node"), total("gpus-per-socket") * total("sockets-per-node"))
    per_task = max(total("gpus-per-task"), gpus_in_gres((options.get("tres-per-task") or "").replace("=", ":")))
    return max(total("gpus"), per_node * nodes, per_task * tasks, shared)


def gpus_in_gres(gres: str) -> int:
    """Count the GPUs in a value of --gres, or in one that sinfo prints, such as gpu:a100:4(S:0-1),tmp:9."""
    entries = re.sub(r"\(.*?\)", "", gres.lower()).split(",")
    found = [re.fullmatch(r"(?:gres[:/])?gpu(?::.*?)??(?::([0-9]+)([kmgtp]?))?", entry.strip()) for entry in entries]
    return sum(int(match[1] or 1) * (1024 if match[2] else 1) for match in found if match)
