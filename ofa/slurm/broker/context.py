"""What the broker's commands share."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ofa.sandbox.context import Context
from ofa.slurm.broker.admission import Admission, Approver
from ofa.slurm.broker.caller import Caller
from ofa.slurm.commands import Slurm
from ofa.slurm.grammar import Options
from ofa.slurm.ledger import Ledger
from ofa.slurm.spool import Request, new_request


class ModelJob(NamedTuple):
    id: str
    gpus: int


class ChatHooks(NamedTuple):
    """What a launcher with a chat adds to its broker."""

    approve: Approver | None = None
    on_submission: Callable[[str], object] = str
    # Gives the model's job, if it is running, and keeps the model from being released as idle.
    borrow_model_job: Callable[[], contextlib.AbstractContextManager[ModelJob | None]] = contextlib.nullcontext


class BrokerContext:
    def __init__(self, context: Context, chat: ChatHooks, may_give_network: bool) -> None:
        self.context = context
        self.chat = chat
        self.slurm = Slurm.for_context(context)
        self.ledger = Ledger(context, self.slurm)
        self.admission = Admission(context, self.slurm, self.ledger, chat.approve, may_give_network)
        self.changes = 0  # how many commands have changed the queue

    def relay(self, caller: Caller, command: str, arguments: Sequence[str], stdin: bytes = b"") -> int:
        result = self.slurm.run(command, arguments, stdin)
        self.changes += 1
        caller.write(os.fsdecode(result.stdout), os.fsdecode(result.stderr))
        return result.returncode

    def new_request(self, caller: Caller, options: Options, words: Sequence[str]) -> Request:
        request = new_request(self.context, caller, options, words)
        if self.context.settings.sandbox.software == "host":
            return request._replace(slurm_temporary_folder=self._temporary_folder)
        return request

    @functools.cached_property
    def _temporary_folder(self) -> str:
        settings = self.slurm.configuration()
        folders = (settings.get(name, "") for name in ("PMIxCliTmpDirBase", "TmpFS"))
        return next((folder for folder in folders if folder.startswith("/")), "/tmp")

    def submitted(self, caller: Caller, job_id: str) -> None:
        caller.job_id = job_id
        self.changes += 1
        self.chat.on_submission(job_id)
