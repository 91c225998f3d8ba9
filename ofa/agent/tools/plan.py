"""plan: the steps of a task, which stay on screen and survive compaction."""

from __future__ import annotations

from collections.abc import Callable

from pydantic import Field

from ofa.agent.events import Plan
from ofa.agent.tools.base import Arguments, Tool, ToolResult


class PlanArguments(Arguments):
    steps: list[str] = Field(max_length=20)
    done: int = Field(default=0, ge=0, description="how many of them are finished")


def plan_as_text(plan: Plan) -> str:
    return "\n".join(f"[{'x' if index < plan.done else ' '}] {step}" for index, step in enumerate(plan.steps))


def plan_tool(on_plan: Callable[[Plan], None]) -> Tool:
    def run(arguments: PlanArguments) -> ToolResult:
        steps = [" ".join(step.split())[:200] for step in arguments.steps]
        plan = Plan(steps, min(arguments.done, len(steps)))
        on_plan(plan)
        following = f"Next: {steps[plan.done]}" if plan.done < len(steps) else "Nothing is left."
        return ToolResult(following, f"{plan.done} of {len(steps)} done")

    return Tool("plan", "Show the user your plan. Call it again as steps get done.", PlanArguments, run)
