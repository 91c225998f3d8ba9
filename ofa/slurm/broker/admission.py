"""Letting a new job in: the person's yes beforehand, then the site's limits on the job as Slurm took it."""

from __future__ import annotations

import math
import re
import shlex
import shutil
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from ofa.common import walltime
from ofa.common.errors import SlurmError, suppress
from ofa.sandbox.context import Context
from ofa.slurm.commands import Slurm
from ofa.slurm.grammar import Grammar, Options, array_size, most_nodes
from ofa.slurm.ledger import DAY_SECONDS, Ledger, QueuedJob
from ofa.slurm.limits import check_limits, check_request, gpu_count, gpus_in_gres
from ofa.slurm.spool import ADMITTED

# Given what is to be submitted and what it will run; returns the reason for a no.
Approver = Callable[[str, str], "str | None"]
NETWORK_NOTE = "On more than one node, it and any job that it submits can use the nodes' network."
_KEEP_SPOOL_DAYS = 7


class Admission:
    def __init__(
        self, context: Context, slurm: Slurm, ledger: Ledger, approve: Approver | None, may_give_network: bool
    ) -> None:
        self._context = context
        self._slurm = slurm
        self._ledger = ledger
        self._approve = approve
        self._may_give_network = may_give_network
        self._tidied = False

    def ask(self, grammar: Grammar, options: Options, script: str, hints: Sequence[str] = ()) -> bool:
        """Whether the job may have a network."""
        check_request(self._context.settings.limits, options)
        several_tasks = options.get("ntasks", "1") != "1" or options.get("gpus", "1") != "1"
        may_span = most_nodes(options) > 1 or (several_tasks and not most_nodes(options))
        if self._approve is None:
            if most_nodes(options) > 1 and not self._may_give_network:
                raise SlurmError(
                    "a job on several nodes has a network, and this job was approved as having none. "
                    "Submit it from the chat."
                )
            return self._may_give_network
        network = may_span or "sbatch" in script.replace("#SBATCH", "")
        request = shlex.join([grammar.command, *grammar.command_line(options)])
        self.confirm("\n".join([request, self._cost(options), *[NETWORK_NOTE] * network, *hints]), script)
        return network

    def ask_for_step(self, nodes: int, job_id: str, command: str) -> bool:
        """A step costs nothing more, so only its network needs a yes."""
        if self._approve and nodes > 1:
            self.confirm(f"srun in job {job_id}, which has {nodes} nodes\n{NETWORK_NOTE}", command)
            return True
        return self._approve is None and self._may_give_network

    def confirm(self, request: str, script: str) -> None:
        if self._approve and (reason := self._approve(request, script)):
            raise SlurmError(f"not submitted: {reason}")

    def admit(self, job_id: str, spool: Path, options: Options) -> None:
        """The job is queued but runs nothing yet, so simultaneous requests see each other. The lower id goes first."""
        limits = self._context.settings.limits
        ours = [job for job in self._ledger.queue() if job.spool]
        job = next((job for job in ours if job.id == job_id), None)
        if job is None:
            raise SlurmError(f"job {job_id} left the queue before it could be checked. Try again.")
        if "time" not in options and job.minutes > limits.max_minutes:
            self._slurm.output("scontrol", ["update", f"JobId={job_id}", f"TimeLimit={limits.max_time}"])
            job = job._replace(minutes=limits.max_minutes)
        earlier = [other for other in ours if int(other.id) <= int(job_id) or _is_admitted(other)]
        check_limits(limits, job, self._with_whole_nodes_gpus(job, options), earlier, self._ledger.usage())
        (spool / ADMITTED).touch()
        if not self._tidied:
            self._tidied = True
            self._remove_old_spools(ours)

    def _with_whole_nodes_gpus(self, job: QueuedJob, options: Options) -> Options:
        """--exclusive takes all of a node's GPUs, whatever the job asks for."""
        if options.get("exclusive", "") is not None:
            return options
        listing = self._slurm.output("sinfo", [f"--partition={','.join(job.partitions)}", "--noheader", "--format=%G"])
        counts = list(map(gpus_in_gres, listing.split()))
        likely = max if gpu_count(options, 1) else min
        nodes = max(job.nodes, most_nodes(options))
        return {"nodes": str(nodes), "gpus": str(max(likely(counts, default=0) * nodes, gpu_count(options, nodes)))}

    def _cost(self, options: Options) -> str:
        """As Slurm would place the job now, where it will say."""
        trial = self._slurm.run("sbatch", [*Grammar("sbatch").command_line(options), "--test-only"], b"#!/bin/sh\n")
        placed = re.search(r"on nodes (\S+) in partition (\S+)", trial.stderr.decode(errors="replace"))
        nodes, partition = most_nodes(options), options.get("partition") or "the default partition"
        minutes = walltime.minutes(options.get("time") or "")
        if placed:
            nodes = nodes or len(self._slurm.output("scontrol", ["show", "hostnames", placed[1]]).split())
            partition = placed[2]
            times = self._slurm.output("sinfo", [f"--partition={partition}", "--noheader", "--format=%L %l"])
            minutes = minutes or next(filter(None, map(walltime.minutes, times.split())), None)
        if "time" not in options:
            minutes = min(minutes or math.inf, self._context.settings.limits.max_minutes)
        nodes, minutes, count = nodes or 1, minutes or math.inf, array_size(options.get("array"))
        gpus = gpu_count(options, nodes)
        parts = [
            f"{nodes} node{'s' * (nodes > 1)}",
            *[f"{gpus} GPU{'s' * (gpus > 1)}"] * (gpus > 0),
            f"{minutes:g} min",
        ]
        each = f"{count} array tasks, each " if "array" in options else ""
        return f"{each}{', '.join(parts)} in {partition}: up to {count * nodes * minutes / 60:.2f} node-hours."

    def _remove_old_spools(self, queue: Sequence[QueuedJob]) -> None:
        spools = {spool for kind in ("jobs", "steps") for spool in self._context.project_state(kind).iterdir()}
        for spool in spools - {job.spool for job in queue}:
            with suppress(OSError):
                if spool.stat().st_mtime < time.time() - _KEEP_SPOOL_DAYS * DAY_SECONDS:
                    shutil.rmtree(spool)


def _is_admitted(job: QueuedJob) -> bool:
    return job.spool is not None and (job.spool / ADMITTED).exists()
