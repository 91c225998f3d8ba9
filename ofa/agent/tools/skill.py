"""skill: the model's own way to a skill's text."""

from __future__ import annotations

from ofa.agent.prompt.skills import Skills
from ofa.agent.tools.base import Arguments, Tool, ToolResult


class SkillArguments(Arguments):
    name: str


def skill_tool(skills: Skills) -> Tool:
    def run(arguments: SkillArguments) -> ToolResult:
        return ToolResult(skills.text(arguments.name), skills.summary(arguments.name))

    return Tool(
        "skill", f"Read how to do a task of one of these kinds: {', '.join(skills.names())}.", SkillArguments, run
    )
