"""jobs: what `ofa jobs` tells a person, and waiting for a job without polling."""

from __future__ import annotations

from collections.abc import Callable

from pydantic import Field

from ofa.agent.tools.base import Arguments, Tool, ToolResult

_DESCRIPTION = "List Slurm jobs, or wait for one and explain it."


class JobsArguments(Arguments):
    id: str = ""
    wait_minutes: float = Field(default=0, ge=0, le=1440)


def jobs_tool(describe_jobs: Callable[[str, float], str]) -> Tool:
    def run(arguments: JobsArguments) -> ToolResult:
        text = describe_jobs(arguments.id, arguments.wait_minutes * 60)
        return ToolResult(text, text.partition("\n")[0] if arguments.id else "listed")

    return Tool("jobs", _DESCRIPTION, JobsArguments, run)
