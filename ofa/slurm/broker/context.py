"""The objects that all of the broker's commands share."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from ofa.sandbox.context import Context
from ofa.slurm.broker.admission import Admission, Approver
from ofa.slurm.broker.caller import Caller
from ofa.slurm.broker.memory import MemoryAllowance
from ofa.slurm.broker.request import build_request
from ofa.slurm.clusters import cluster_names, earliest_start
from ofa.slurm.commands import Slurm, home_cluster
from ofa.slurm.grammar import Options
from ofa.slurm.ledger import Ledger
from ofa.slurm.spool import JobRequest

_MAX_KEPT_CLUSTERS = 100


class ModelJob(NamedTuple):
    """The Slurm job in which the model runs."""

    id: str
    gpus: int


class Allocation(NamedTuple):
    """A job that a workbench's salloc holds."""

    variables: Mapping[str, str]
    may_have_network: bool
    release: Callable[[], object]


class ChatHooks(NamedTuple):
    """The callbacks that a chat gives its broker. A broker in a job, or under `ofa exec`, has none."""

    approve: Approver | None = None
    on_submission: Callable[[str], object] = str
    # Yields the model's job, if it is running, and meanwhile keeps the model from being released as idle.
    borrow_model_job: Callable[[], contextlib.AbstractContextManager[ModelJob | None]] = contextlib.nullcontext


class BrokerContext:
    """One broker's runner, ledger and admission, for one cluster. With no name, that is this machine's own."""

    def __init__(self, context: Context, hooks: ChatHooks, may_give_network: bool, cluster: str = "") -> None:
        self.context = context
        self._chat_hooks = hooks
        self._may_give_network = may_give_network
        self._named: dict[str, BrokerContext] = {}
        self.slurm = Slurm.for_context(context).on_cluster(cluster)
        self.ledger = Ledger(context, self.slurm)
        self.admission = Admission(context, self.slurm, self.ledger, hooks.approve, may_give_network)
        self.memory = MemoryAllowance(self.slurm, context.settings.scheduler.wrapper_mb)
        self.allocations: dict[str, Allocation] = {}  # by job id
        self.kept_temporary: dict[str, str] = {}  # by job id, the name of the /tmp to which sbcast has copied
        self.queue_changes = 0  # how many commands have changed the queue

    @functools.cached_property
    def hooks(self) -> ChatHooks:
        """Return the chat's callbacks. Those that deal in job ids hold only on the cluster that the chat watches."""
        cluster, home = self.slurm.cluster, home_cluster(self.context.environ)
        if cluster == home or (cluster or self._local_cluster) == (home or self._local_cluster):
            return self._chat_hooks
        return ChatHooks(self._chat_hooks.approve)

    @functools.cached_property
    def _local_cluster(self) -> str:
        return self.slurm.on_cluster("").configuration()["ClusterName"]

    def on_clusters(self, options: Options) -> list[BrokerContext]:
        """Return a context for each cluster that --clusters names, or this one if it names none."""
        names = cluster_names(self.slurm, options.get("clusters") or "")
        if len(self._named) > _MAX_KEPT_CLUSTERS:
            self._named = {}
        kept = self._named
        for name in names:
            if name not in kept:
                kept[name] = BrokerContext(self.context, self._chat_hooks, self._may_give_network, name)
        return [kept[name] for name in names] or [self]

    def all_clusters(self) -> list[BrokerContext]:
        """Return this context, and that of each cluster that has been named."""
        return [self, *self._named.values()]

    def all_queue_changes(self) -> int:
        return sum(broker.queue_changes for broker in self.all_clusters())

    def for_new_job(self, options: Options) -> BrokerContext:
        """Return the context of the cluster that is to have a job: of those named, the one that can start it first."""
        chosen, *others = candidates = self.on_clusters(options)
        if others:
            chosen = min(candidates, key=lambda broker: earliest_start(broker.slurm, options))
        if chosen.slurm.cluster and not self.ledger.knows_cluster(chosen.slurm.cluster):
            chosen.slurm.output("scontrol", ["show", "config"])  # a mistyped name must not be recorded
            for cluster in (self._local_cluster, chosen.slurm.cluster):
                self.ledger.note_cluster(cluster)
        return chosen

    def forward(self, caller: Caller, command: str, arguments: Sequence[str], stdin: bytes = b"") -> int:
        """Run a command whose arguments have been checked, pass its output to the caller, and return its status."""
        result = self.slurm.run(command, arguments, stdin)
        self.queue_changes += 1
        caller.write(os.fsdecode(result.stdout), os.fsdecode(result.stderr))
        return result.returncode

    def build_request(self, caller: Caller, options: Options, argv: Sequence[str]) -> JobRequest:
        request = build_request(self.context, caller, options, argv)
        if self.context.settings.sandbox.software == "host":
            return request._replace(slurm_temporary_folder=self._temporary_folder)
        return request

    @functools.cached_property
    def _temporary_folder(self) -> str:
        """Return the folder where Slurm's PMIx tells MPI to keep its files."""
        settings = self.slurm.configuration()
        folders = (settings.get(name, "") for name in ("PMIxCliTmpDirBase", "TmpFS"))
        return next((folder for folder in folders if folder.startswith("/")), "/tmp")

    def note_submission(self, caller: Caller, job_id: str) -> None:
        caller.job_id = job_id
        self.queue_changes += 1
        self.hooks.on_submission(job_id)
