"""Reporting on Slurm jobs: /jobs."""

from __future__ import annotations

from ofa.app.session import Session
from ofa.app.slash_commands.registry import slash_command


@slash_command("/jobs", "list this project's jobs, or say why one waits or failed", "[ID]", order=60)
def jobs(session: Session, job_id: str) -> str:
    return session.environment.describe_jobs(job_id, 0)
