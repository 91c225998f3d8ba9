"""Answering a workbench's Slurm commands. Each is parsed, judged and written anew."""

from __future__ import annotations

import contextlib
import os
import re
import socket
import threading
from collections.abc import Sequence

from ofa.config.paths import user_name
from ofa.errors import OfaError, SlurmError
from ofa.sandbox.context import Context
from ofa.slurm import grammar
from ofa.slurm.caller import Caller
from ofa.slurm.ledger import queued_jobs
from ofa.slurm.options import OPTIONS
from ofa.slurm.programs import Slurm
from ofa.slurm.submit import Approver, Submitter
from ofa.wire import accept_forever, in_background

_MAX_CALLS_AT_ONCE = 100
_JOB_ID = re.compile(r"([0-9]+)(_[0-9]+|_\[[0-9,-]+\])?")
_SCANCEL_FILTERS = {"me", "user", "name", "state", "partition", "account", "qos"}


class Broker:
    def __init__(self, context: Context, approve: Approver | None = None) -> None:
        self._context = context
        self._slurm = Slurm(context)
        self._submitter = Submitter(context, self._slurm, approve)
        self._places = threading.Semaphore(_MAX_CALLS_AT_ONCE)

    def serve_in_background(self, listener: socket.socket) -> None:
        in_background(accept_forever, listener, self._answer)

    def _answer(self, connection: socket.socket) -> None:
        with contextlib.closing(Caller(connection)) as caller, contextlib.suppress(OSError):
            admitted = self._places.acquire(blocking=False)
            try:
                if not admitted:
                    raise SlurmError("too many Slurm commands are running at once. Try again.")
                caller.read_request()
                status = self._run(caller)
            except (OfaError, OSError) as error:
                caller.write(stderr=f"{caller.command[:20]}: error: {error}\n")
                status = 1
            finally:
                if admitted:
                    self._places.release()
            caller.finish(status)

    def _run(self, caller: Caller) -> int:
        command = caller.command
        if command not in OPTIONS:
            raise SlurmError(
                f"not available in ofa's sandbox, which has {', '.join(OPTIONS)}. "
                "Put the work in a script for sbatch, and start programs there directly."
            )
        if self._context.settings.scheduler.kind == "none":
            raise SlurmError('the site file says that there is no Slurm here (scheduler.kind = "none").')
        options, operands = grammar.parse(command, caller.arguments)
        if "help" in options:
            names = " ".join(f"--{option.name}" for option in OPTIONS[command])
            caller.write(
                f"In ofa's sandbox, {command} takes these options, and their short forms:\n{names}\n"
            )
            return 0
        if "version" in options:
            arguments = ["--version"]
        elif command == "sbatch":
            return self._submitter.sbatch(caller, options, operands)
        elif command == "scancel":
            job_ids = self._own_jobs(options, operands)
            if not job_ids:
                return 0
            arguments = [*grammar.command_line(command, options), *job_ids]
        elif operands:
            raise SlurmError(f"unexpected word {operands[0][:60]!r}. Give job ids with --jobs.")
        else:
            arguments = grammar.command_line(command, options)
        result = self._slurm.run(command, arguments)
        caller.write(os.fsdecode(result.stdout), os.fsdecode(result.stderr))
        return result.returncode

    def _own_jobs(self, options: grammar.Options, operands: Sequence[str]) -> list[str]:
        """The ids to hand to scancel. Its filters can only narrow them."""
        if options.get("user", user_name()) not in (user_name(), str(os.getuid())):
            raise SlurmError("only your own jobs can be cancelled.")
        spools = self._context.project_state("jobs")
        own = {job.id for job in queued_jobs(self._context, self._slurm) if job.spool.parent == spools}
        if not operands:
            if not _SCANCEL_FILTERS & options.keys():
                raise SlurmError("No job identification provided")
            return sorted(own)
        job_ids = [part for operand in operands for part in re.split(r",(?![^\[]*\])", operand)]
        for job_id in job_ids:
            match = _JOB_ID.fullmatch(job_id)
            if not match or match[1] not in own:
                raise SlurmError(
                    f"{job_id[:60]} is not an active job that ofa submitted for this project. "
                    "Cancel other jobs yourself, outside ofa."
                )
        return job_ids
