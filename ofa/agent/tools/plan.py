"""The plan tool, which lists a task's steps. They stay on screen and survive compaction."""

from __future__ import annotations

from pydantic import Field

from ofa.agent.events import Plan
from ofa.agent.tools.base import Arguments, Tool, ToolResult
from ofa.agent.tools.registry import ToolContext, provides_tools

_DESCRIPTION = "Show the user your plan. Call it again as steps get done."
_KEYWORDS = r"\b(plan|step by step|stages?|campaign|sweep|study)\b|\n\s*3[.)] "


class PlanArguments(Arguments):
    steps: list[str] = Field(max_length=20)
    done: int = Field(default=0, ge=0, description="how many of them are finished")


@provides_tools(order=110)
def plan_tool(context: ToolContext) -> list[Tool]:
    def run(arguments: PlanArguments) -> ToolResult:
        steps = [" ".join(step.split())[:200] for step in arguments.steps]
        plan = Plan(steps, min(arguments.done, len(steps)))
        context.set_plan(plan)
        context.emit(plan)
        following = f"Next: {steps[plan.done]}" if plan.done < len(steps) else "Nothing is left."
        return ToolResult(following, f"{plan.done} of {len(steps)} done")

    return [Tool("plan", _DESCRIPTION, PlanArguments, run, keywords=_KEYWORDS)]
