"""The skill tool, with which the model reads a skill that the user has not turned on."""

from __future__ import annotations

from ofa.agent.tools.base import Arguments, Tool, ToolResult
from ofa.agent.tools.registry import ToolContext, provides_tools

_KEYWORDS = r"\b(skills?|sweep|scaling|speed (it )?up|venv|conda)\b"


class SkillArguments(Arguments):
    name: str


@provides_tools(order=120)
def skill_tool(context: ToolContext) -> list[Tool]:
    skills = context.skills

    def run(arguments: SkillArguments) -> ToolResult:
        return ToolResult(skills.text(arguments.name), skills.summary(arguments.name))

    description = f"Read how to do a task of one of these kinds: {', '.join(skills.names())}."
    return [Tool("skill", description, SkillArguments, run, keywords=_KEYWORDS)]
