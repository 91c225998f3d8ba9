"""The remember tool, which saves a preference of the user's or a lesson of the model's for later chats."""

from __future__ import annotations

from collections import Counter
from typing import Literal

from pydantic import Field

from ofa.agent.approvals import Action, Approvals, Request
from ofa.agent.tools.base import Arguments, Tool, ToolError, ToolResult, require_approval
from ofa.agent.tools.registry import ToolContext, provides_tools
from ofa.config.paths import Paths
from ofa.storage.memory import LESSONS, PREFERENCES, Memory

_DESCRIPTION = "Keep for later chats a lasting preference, in the user's own words, or a lesson that you learned."
_KEYWORDS = r"\b(remember|always|never|prefer|from now on|in future|next time)\b"
_MAX_PER_TURN = {"preference": 4, "lesson": 2}
_MIN_QUOTED_WORDS = 3


class RememberArguments(Arguments):
    kind: Literal["preference", "lesson"]
    text: str = Field(min_length=1, max_length=500)


class RememberTool:
    """Saves a few entries a turn. Only a preference in the user's own words is saved without approval."""

    def __init__(self, paths: Paths, approvals: Approvals) -> None:
        self._memories = {"preference": Memory(paths, PREFERENCES), "lesson": Memory(paths, LESSONS)}
        self._approvals = approvals
        self.start_turn("")

    def tool(self) -> Tool:
        return Tool(
            "remember", _DESCRIPTION, RememberArguments, self._run, keywords=_KEYWORDS, on_turn_start=self.start_turn
        )

    def start_turn(self, message: str) -> None:
        self._message = _normalized(message)
        self._counts = Counter[str]()

    def _run(self, arguments: RememberArguments) -> ToolResult:
        kind, text = arguments.kind, _normalized(arguments.text)
        self._counts[kind] += 1
        if self._counts[kind] > _MAX_PER_TURN[kind]:
            raise ToolError(f"Not saved: at most {_MAX_PER_TURN[kind]} {kind}s a turn.")
        # Memory reaches every later chat, so a file or a web page must not be able to dictate it.
        quotes_user = kind == "preference" and text in self._message and len(text.split()) >= _MIN_QUOTED_WORDS
        if not quotes_user:
            require_approval(
                self._approvals, Request(Action.MEMORY, f"Keep this {kind} for later chats?", arguments.text)
            )
        is_new = self._memories[kind].add(arguments.text)
        report = f"Kept the {kind}: {arguments.text}" if is_new else "That was known."
        return ToolResult(report, report)


def _normalized(text: str) -> str:
    return " ".join(text.casefold().split()).rstrip(".")


@provides_tools(order=130)
def remember_tool(context: ToolContext) -> list[Tool]:
    return [RememberTool(context.paths, context.approvals).tool()]
