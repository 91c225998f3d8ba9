"""The objects that all of the broker's commands share."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ofa.sandbox.context import Context
from ofa.slurm.broker.admission import Admission, Approver
from ofa.slurm.broker.caller import Caller
from ofa.slurm.broker.request import build_request
from ofa.slurm.commands import Slurm
from ofa.slurm.grammar import Options
from ofa.slurm.ledger import Ledger
from ofa.slurm.spool import JobRequest


class ModelJob(NamedTuple):
    """The Slurm job in which the model runs."""

    id: str
    gpus: int


class ChatHooks(NamedTuple):
    """The callbacks that a chat gives its broker. A broker in a job, or under `ofa exec`, has none."""

    approve: Approver | None = None
    on_submission: Callable[[str], object] = str
    # Yields the model's job, if it is running, and meanwhile keeps the model from being released as idle.
    borrow_model_job: Callable[[], contextlib.AbstractContextManager[ModelJob | None]] = contextlib.nullcontext


class BrokerContext:
    """One broker's runner, ledger and admission."""

    def __init__(self, context: Context, hooks: ChatHooks, may_give_network: bool) -> None:
        self.context = context
        self.hooks = hooks
        self.slurm = Slurm.for_context(context)
        self.ledger = Ledger(context, self.slurm)
        self.admission = Admission(context, self.slurm, self.ledger, hooks.approve, may_give_network)
        self.queue_changes = 0  # how many commands have changed the queue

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
