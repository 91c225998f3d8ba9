"""ofa jobs, and the same for a chat, which can also wait for a job and hear of its end."""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import select
import socket
import time

from ofa.common.errors import OfaError, SlurmError, printable, suppress
from ofa.common.ipc import Channel, in_background
from ofa.sandbox.context import Context
from ofa.slurm.commands import Slurm
from ofa.slurm.report import JobReporter, format_headline, format_listing, format_report
from ofa.slurm.waiting import wait_for_job


def jobs(arguments: argparse.Namespace) -> int:
    context = Context(os.environ)
    _need_slurm(context)
    reporter = JobReporter(context, for_user=True)
    if arguments.json:
        print(json.dumps(reporter.report(arguments.id) if arguments.id else reporter.listing()))
    else:
        print(printable(_as_text(reporter, arguments.id)))
    return 0


def _need_slurm(context: Context) -> None:
    if not Slurm.for_context(context).is_configured():
        raise SlurmError("This machine has no Slurm cluster, so there are no jobs. Use a cluster's login node.")


def _as_text(reporter: JobReporter, job_id: str | None) -> str:
    return format_report(reporter.report(job_id)) if job_id else format_listing(reporter.listing())


class ChatJobs:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._reporter = JobReporter(context, for_user=False)
        self._listener: Channel | None = None

    def answer(self, connection: socket.socket) -> None:
        with contextlib.closing(Channel(connection)) as agent, suppress(OSError):
            request = agent.receive() or {}
            deadline = time.monotonic() + request.get("wait_seconds", 0)

            def give_up(pause: float) -> bool:
                hung_up = select.poll()
                hung_up.register(connection, select.POLLIN)
                return bool(hung_up.poll(pause * 1000)) or time.monotonic() > deadline

            try:
                _need_slurm(self._context)
                if (job_id := request.get("id")) and request.get("wait_seconds"):
                    wait_for_job(self._context, self._reporter.ledger, job_id.partition("_")[0], give_up)
                agent.send(text=_as_text(self._reporter, job_id))
            except OfaError as error:
                agent.send(error=str(error))

    def announce_to(self, connection: socket.socket) -> None:
        """From now on, and also of the jobs that earlier chats left running."""
        self._listener = Channel(connection)
        if any(self._context.project_state("jobs").iterdir()):
            with suppress(OfaError):
                for job_id in {job.id for job in self._reporter.ledger.project_jobs()}:
                    self.watch(job_id)

    def watch(self, job_id: str) -> None:
        if self._listener:
            in_background(self._announce_end, self._listener, job_id)

    def _announce_end(self, listener: Channel, job_id: str) -> None:
        def never(pause: float) -> bool:
            time.sleep(pause)
            return False

        with suppress(OSError):
            try:
                wait_for_job(self._context, self._reporter.ledger, job_id, never)
                listener.send(text=format_headline(self._reporter.report(job_id)))
            except OfaError as error:
                listener.send(text=f"Lost track of job {job_id}: {error}")
