"""Describing jobs for `ofa jobs` and for a chat, which can also wait for a job and hear of its end."""

from __future__ import annotations

import select
import time

from ofa.common.errors import OfaError, SlurmError, suppress
from ofa.common.ipc import Channel, in_background
from ofa.common.protocol import DescribeJobs, Notice, Result, WatchJobs
from ofa.sandbox.context import Context
from ofa.slurm.commands import Slurm
from ofa.slurm.report import JobReporter, format_headline, format_listing, format_report
from ofa.slurm.waiting import wait_for_job


def require_slurm(context: Context) -> None:
    if not Slurm.for_context(context).is_configured():
        raise SlurmError("This machine has no Slurm cluster, so there are no jobs. Use a cluster's login node.")


def describe_jobs(reporter: JobReporter, job_id: str | None) -> str:
    return format_report(reporter.report(job_id)) if job_id else format_listing(reporter.listing())


class JobService:
    """Answers the agent's requests about jobs."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._reporter = JobReporter(context, for_user=False)
        self._subscriber: Channel | None = None

    def describe(self, request: DescribeJobs, agent: Channel) -> None:
        deadline = time.monotonic() + request.wait_seconds

        def give_up(pause: float) -> bool:
            hung_up = select.poll()
            hung_up.register(agent.connection, select.POLLIN)
            return bool(hung_up.poll(pause * 1000)) or time.monotonic() > deadline

        require_slurm(self._context)
        if request.job_id and request.wait_seconds:
            wait_for_job(self._context, self._reporter.ledger, request.job_id.partition("_")[0], give_up)
        agent.send(Result(value=describe_jobs(self._reporter, request.job_id)))

    def subscribe(self, request: WatchJobs, agent: Channel) -> None:
        """Announce each job's end until the agent hangs up, also for jobs that earlier chats left running."""
        self._subscriber = agent
        if any(self._context.project_state("jobs").iterdir()):
            with suppress(OfaError):
                for job_id in {job.id for job in self._reporter.ledger.project_jobs()}:
                    self.watch(job_id)
        agent.receive(())

    def watch(self, job_id: str) -> None:
        if self._subscriber:
            in_background(self._announce_end, self._subscriber, job_id)

    def _announce_end(self, agent: Channel, job_id: str) -> None:
        def never_give_up(pause: float) -> bool:
            time.sleep(pause)
            return False

        with suppress(OSError):
            try:
                wait_for_job(self._context, self._reporter.ledger, job_id, never_give_up)
                agent.send(Notice(text=format_headline(self._reporter.report(job_id))))
            except OfaError as error:
                agent.send(Notice(text=f"Lost track of job {job_id}: {error}"))
