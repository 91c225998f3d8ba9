"""Asking Slurm for the wrapper's memory on top of the job's own, so that a job that fits natively is not killed.

Slurm counts the holder, Apptainer and squashfuse against the job's limit, once on each node.
"""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Mapping
from datetime import datetime

from ofa.common.errors import SlurmError, suppress
from ofa.slurm.commands import Slurm, parse_count, parse_megabytes
from ofa.slurm.grammar import Grammar, Options

# Each option, and the variable in which a job finds its value.
MEMORY_VARIABLES = {"mem": "SLURM_MEM_PER_NODE", "mem-per-cpu": "SLURM_MEM_PER_CPU", "mem-per-gpu": "SLURM_MEM_PER_GPU"}
_DEFAULTS = {"DefMemPerNode": "mem", "DefMemPerCPU": "mem-per-cpu"}
_MB_PER_TASK = 1
_MAX_DELAY_SECONDS = 60
_NO_EFFECT_ON_SIZE = ("job-name", "comment", "dependency", "begin", "hold")


class MemoryAllowance:
    """Adds `megabytes` for each node to a request."""

    def __init__(self, slurm: Slurm, megabytes: int) -> None:
        self._slurm = slurm
        self._megabytes = megabytes
        self._is_harmless = functools.lru_cache(maxsize=100)(self._compare)  # a workflow repeats a few shapes

    def for_job(self, options: Options) -> tuple[Options, dict[str, str]]:
        """Return a new job's options, and the variable that tells its script what it asked for.

        The options stay as they are if more memory would get the job refused, delayed, or charged for more CPUs.
        """
        if self._megabytes:
            with suppress(SlurmError):
                name, asked = _requested(options) or self._default(options)
                if asked:
                    raised = {**options, name: f"{asked + self._extra(name, options)}M"}
                    if self._is_harmless(_shape(options), _shape(raised)):
                        return raised, {MEMORY_VARIABLES[name]: str(asked)}
        return options, {}

    def for_step(self, options: Options, job: Mapping[str, str] | None = None) -> Options:
        """Return the memory option, if any, for a step with a wrapper of its own. The `job`'s variables cap it."""
        name, asked = _requested(options) or ("", 0)
        if not asked:
            return {}
        raised = asked + self._extra(name, options)
        if job is not None:
            raised = max(asked, min(raised, parse_count(job.get(MEMORY_VARIABLES[name], ""))))
        return {name: f"{raised}M"}

    def _extra(self, name: str, options: Options) -> int:
        """Return what to add to that option. Where Slurm chooses the nodes, assume that it packs the tasks."""

        def count(option: str) -> int:
            return parse_count((options.get(option) or "").rpartition("-")[2])

        tasks = count("ntasks-per-node") or max(1, count("ntasks") // max(1, count("nodes")))
        for_node = self._megabytes + tasks * _MB_PER_TASK if self._megabytes else 0
        return math.ceil(for_node / (tasks * max(1, count("cpus-per-task")))) if name == "mem-per-cpu" else for_node

    def _default(self, options: Options) -> tuple[str, int]:
        """Return the memory that a job gets unasked, or 0 where that is unlimited or not simple to tell."""
        if options.keys() & {"exclusive", "clusters"} or "," in (options.get("partition") or ""):
            return "", 0
        key, value = ("PartitionName", options["partition"]) if options.get("partition") else ("Default", "YES")
        partition = next((fields for fields in self._partitions if fields.get(key) == value), {})
        for settings in (partition, self._configuration):
            if "DefMemPerGPU" in settings.get("JobDefaults", ""):
                break
            for setting, name in _DEFAULTS.items():
                if settings.get(setting, "").isdecimal():
                    return name, int(settings[setting])
        return "", 0

    @functools.cached_property
    def _partitions(self) -> list[dict[str, str]]:
        return self._slurm.show("partition")

    @functools.cached_property
    def _configuration(self) -> dict[str, str]:
        return self._slurm.configuration()

    def _compare(self, asked: tuple[str, ...], raised: tuple[str, ...]) -> bool:
        after = self._predict(raised)
        before = after and self._predict(asked)
        if not (after and before):
            return False
        return after[1:] == before[1:] and (after[0] - before[0]).total_seconds() <= _MAX_DELAY_SECONDS

    def _predict(self, arguments: tuple[str, ...]) -> tuple[datetime, str, str] | None:
        """Return such a job's start, its CPUs and its partition, or None if Slurm would refuse it."""
        reply = self._slurm.run("sbatch", [*arguments, "--test-only"], b"#!/bin/sh\n", polling=True)
        pattern = r"start at ([0-9-]+T[0-9:]+).* using ([0-9]+) processors.* in partition (\S+)"
        match = re.search(pattern, reply.stderr.decode(errors="replace"))
        return (datetime.fromisoformat(match[1]), match[2], match[3]) if match else None


def _requested(options: Options) -> tuple[str, int] | None:
    """Return the memory option that is set, and its megabytes. 0 means all of a node's memory."""
    names = [name for name in MEMORY_VARIABLES if name in options]
    return (names[0], math.ceil(parse_megabytes(options[names[0]]))) if names else None


def _shape(options: Options) -> tuple[str, ...]:
    kept = {name: value for name, value in options.items() if name not in _NO_EFFECT_ON_SIZE}
    return tuple(Grammar("sbatch").command_line(kept))
