"""The jobs tool, which reports what `ofa jobs` does, and waits for a job so that the model need not poll."""

from __future__ import annotations

from pydantic import Field

from ofa.agent.tools.base import Arguments, Tool, ToolResult
from ofa.agent.tools.registry import ToolContext, provides_tools

_DESCRIPTION = "List Slurm jobs, or wait for one and explain it."


class JobsArguments(Arguments):
    id: str = ""
    wait_minutes: float = Field(default=0, ge=0, le=1440)


@provides_tools(order=50)
def jobs_tool(context: ToolContext) -> list[Tool]:
    describe_jobs = context.describe_jobs
    if describe_jobs is None:
        return []

    def run(arguments: JobsArguments) -> ToolResult:
        text = describe_jobs(arguments.id, arguments.wait_minutes * 60)
        return ToolResult(text, text.partition("\n")[0] if arguments.id else "listed")

    return [Tool("jobs", _DESCRIPTION, JobsArguments, run)]
