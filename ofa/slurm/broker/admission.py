"""Admitting a new job: first the user's approval, then the site's limits on the job as Slurm took it.

This keeps the assistant from spending the user's allocation unasked, and from gaining a network through a job on
several nodes. A job's wrapper runs nothing until `admit` has marked its spool.
"""

from __future__ import annotations

import math
import re
import shlex
import shutil
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from ofa.common import walltime
from ofa.common.errors import SlurmError, suppress
from ofa.sandbox.context import Context
from ofa.slurm.broker.network import NETWORK_NOTE, NOT_APPROVED, keep_to_one_node, may_span_nodes, submits_jobs
from ofa.slurm.commands import Slurm
from ofa.slurm.grammar import Grammar, Options, array_size, max_nodes
from ofa.slurm.heterogeneous import joined
from ofa.slurm.ledger import Ledger, QueuedJob
from ofa.slurm.limits import check_limits, check_request, gpu_count, gpus_in_gres
from ofa.slurm.spool import ADMITTED, UPDATING
from ofa.slurm.submit_filters import read_back
from ofa.slurm.usage import DAY_SECONDS

# Asks the user, given a description of the job and its script. Returns the reason for a refusal, or None for a yes.
Approver = Callable[[str, str], "str | None"]
_KEEP_SPOOL_DAYS = 7
_NO_SUCH_NODES = re.compile("node configuration is not available|Invalid generic resource")


class Component(NamedTuple):
    """A job, or one component of a heterogeneous job, as it was asked for."""

    spool: Path
    options: Options


class Admission:
    """The approval and the limits for one broker.

    `approve` is None where there is nobody to ask, as in a job. Then `may_give_network` says whether new jobs may have
    a network.
    """

    def __init__(
        self, context: Context, slurm: Slurm, ledger: Ledger, approve: Approver | None, may_give_network: bool
    ) -> None:
        self._context = context
        self._slurm = slurm
        self._ledger = ledger
        self._approve = approve
        self.may_give_network = may_give_network
        self._has_removed_old_spools = False

    def approve_job(
        self, grammar: Grammar, components: Sequence[Options], script: str, hints: Sequence[str] = ()
    ) -> bool:
        """Ask the user, and return whether the job may have a network. Raise SlurmError for a refusal."""
        check_request(self._context.settings.limits, *components)
        if self._approve is None:
            if (components[1:] or max_nodes(components[0]) > 1) and not self.may_give_network:
                raise SlurmError(f"{NOT_APPROVED} Submit it from the chat.")
            return self.may_give_network
        costs = [self._describe_cost(options) for options in components]
        spans = sum(nodes for nodes, _ in costs) > 1 or may_span_nodes(components[0])
        network = spans or submits_jobs(script)
        cluster = [f"--clusters={self._slurm.cluster}"] if self._slurm.cluster else []
        request = shlex.join([grammar.command, *cluster, *joined(map(grammar.command_line, components))])
        notes = [NETWORK_NOTE, *hints] if network else hints
        self._confirm("\n".join([request, *(cost for _, cost in costs), *notes]), script)
        return network

    def approve_change(self, request: str, may_have_network: bool) -> None:
        """Ask the user about a change that can raise a job's cost. Raise SlurmError for a refusal."""
        self._confirm(f"{request}\n{NETWORK_NOTE}" if may_have_network else request, "")

    def approve_step(self, nodes: int, job_id: str, command: str) -> bool:
        """Return whether a step may have a network. It costs nothing more, so the user is asked only about that."""
        if self._approve and nodes > 1:
            self._confirm(f"srun in job {job_id}, which has {nodes} nodes\n{NETWORK_NOTE}", command)
            return True
        return self._approve is None and self.may_give_network

    def _confirm(self, request: str, script: str) -> None:
        if self._approve and (reason := self._approve(request, script)):
            raise SlurmError(f"not submitted: {reason}")

    def admit(self, job_ids: Sequence[str], components: Sequence[Component], may_have_network: bool) -> bool:
        """Mark a queued job as free to run, and return whether it is held. Raise SlurmError if it exceeds a limit."""
        is_held = self.judge(job_ids, components, may_have_network, is_new=True)
        for component in components:
            (component.spool / ADMITTED).touch()
        return is_held

    def judge(
        self, job_ids: Sequence[str], components: Sequence[Component], may_have_network: bool, is_new: bool
    ) -> bool:
        """Raise SlurmError if a job, with all of its components, exceeds a limit. Return whether it is held.

        The job is in the queue but runs nothing yet, so simultaneous requests see each other without a lock. Of new
        jobs the lower id goes first, and a changed job gives way to all.
        """
        limits = self._context.settings.limits
        submitted = [read_back(self._slurm, job_id, *component) for job_id, component in zip(job_ids, components)]
        ours = [job for job in self._ledger.queue() if job.spool]
        sized = []
        for job_id, (_, options), (_, size) in zip(job_ids, components, submitted):
            tasks = [job for job in ours if job.id == job_id]
            if not tasks:
                raise SlurmError(f"job {job_id} left the queue before it could be checked. Try again.")
            job = max(tasks, key=lambda task: task.minutes)
            if is_new and "time" not in options and job.minutes > limits.max_minutes:
                self._slurm.output("scontrol", ["update", f"JobId={job_id}", f"TimeLimit={limits.max_time}"])
                job = job._replace(minutes=limits.max_minutes)
            sized.append((job, self._with_whole_nodes_gpus(job, size)))
        earlier = [job for job in ours if not is_new or int(job.id) <= int(job_ids[-1]) or _counts_for_all(job)]
        elsewhere = self._ledger.other_clusters_jobs(ours)
        check_limits(limits, sized, [*earlier, *elsewhere], self._ledger.usage())
        if not may_have_network or limits.max_nodes == 1:
            job, size = sized[0]
            keep_to_one_node(self._slurm, job._replace(nodes=max(job.nodes, max_nodes(size))), components[0].options)
        if not self._has_removed_old_spools:
            self._has_removed_old_spools = True
            self._remove_old_spools([*ours, *elsewhere])
        return submitted[0].is_held

    def _with_whole_nodes_gpus(self, job: QueuedJob, options: Options) -> Options:
        """Return options that count all of each node's GPUs if the job is --exclusive, since it takes them all."""
        if "exclusive" not in options or (options["exclusive"] or "").lower() in ("user", "mcs", "oversubscribe"):
            return options
        nodes = max(job.nodes, max_nodes(options))
        gres = self._slurm.column("sinfo", [f"--partition={','.join(job.partitions)}"], "%G", check=False)
        if not gres:
            self._rule_out_too_many_gpus(job, nodes)
        counts = list(map(gpus_in_gres, gres))
        pick = max if gpu_count(options, 1) else min
        return {"nodes": str(nodes), "gpus": str(max(pick(counts, default=0) * nodes, gpu_count(options, nodes)))}

    def _rule_out_too_many_gpus(self, job: QueuedJob, nodes: int) -> None:
        """Raise SlurmError unless Slurm denies having such nodes. With PrivateData, it tells no more than that."""
        limit = self._context.settings.limits.max_gpus
        trial = [f"--partition={','.join(job.partitions)}", f"--gres=gpu:{limit // nodes + 1}", "--test-only"]
        accounts = self._slurm.column("squeue", [f"--jobs={job.id}", "--all"], "%a")
        trial += [f"--account={account}" for account in accounts[:1] if account != "(null)"]
        reply = self._slurm.run("sbatch", [*trial, "--time=1"], b"#!/bin/sh\n").stderr.decode(errors="replace")
        if not _NO_SUCH_NODES.search(reply):
            raise SlurmError(
                f"this job takes whole nodes, which may have more than {limit} GPUs in all (limits.max_gpus), and "
                "sinfo does not show them. Ask for fewer nodes, drop --exclusive, or choose a partition without GPUs."
            )

    def _describe_cost(self, options: Options) -> tuple[int, str]:
        """Return the job's nodes, and a sentence on its size and its most node-hours, as Slurm would place it now."""
        placement = self._slurm.predict_placement(Grammar("sbatch").command_line(options))
        nodes, partition = max_nodes(options), options.get("partition") or "the default partition"
        minutes = walltime.minutes(options.get("time") or "")
        if placement:
            node_list, partition = placement
            nodes = max(nodes, len(self._slurm.hostnames(node_list)) if re.search(r"[,\[]", node_list) else 1)
            # The default time, then the maximum. PrivateData may hide both.
            rows = self._slurm.table("sinfo", [f"--partition={partition}"], ["%L", "%l"], check=False)
            minutes = minutes or next(filter(None, (walltime.minutes(limit) for row in rows for limit in row)), None)
        if "time" not in options:
            minutes = min(minutes or math.inf, self._context.settings.limits.max_minutes)
        nodes, minutes, count = nodes or 1, minutes or math.inf, array_size(options.get("array"))
        gpus = gpu_count(options, nodes)
        parts = [f"{nodes} nodes" if nodes > 1 else "1 node"]
        if gpus:
            parts.append(f"{gpus} GPUs" if gpus > 1 else "1 GPU")
        parts.append(f"{minutes:g} min")
        prefix = f"{count} array tasks, each " if "array" in options else ""
        hours = count * nodes * minutes / 60
        return nodes, f"{prefix}{', '.join(parts)} in {partition}: up to {hours:.2f} node-hours."

    def _remove_old_spools(self, queue: Sequence[QueuedJob]) -> None:
        spools = {spool for kind in ("jobs", "steps") for spool in self._context.project_state(kind).iterdir()}
        for spool in spools - {job.spool for job in queue}:
            with suppress(OSError):
                if spool.stat().st_mtime < time.time() - _KEEP_SPOOL_DAYS * DAY_SECONDS:
                    shutil.rmtree(spool)


def is_admitted(job: QueuedJob) -> bool:
    return job.spool is not None and (job.spool / ADMITTED).exists()


def _counts_for_all(job: QueuedJob) -> bool:
    """Return whether the job has been admitted, even if a change to it is being judged."""
    return is_admitted(job) or bool(job.spool and (job.spool / UPDATING).exists())
