"""The new_case tool, which hands the turn to the OpenFOAM case writer (ofa/agent/openfoam)."""

from __future__ import annotations

from pydantic import Field

from ofa.agent.tools.base import Arguments, Tool, ToolResult
from ofa.agent.tools.registry import ToolContext, provides_tools


class CaseArguments(Arguments):
    request: str = Field(min_length=1, description="the flow, the geometry and the physics, in a sentence or two")


@provides_tools(order=90)
def new_case_tool(context: ToolContext) -> list[Tool]:
    def run(arguments: CaseArguments) -> ToolResult:
        return ToolResult(context.begin_case(arguments.request), "started")

    return [Tool("new_case", "Start a new OpenFOAM case. You are then led through it.", CaseArguments, run)]
