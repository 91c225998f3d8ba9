"""remember: a preference of the user's, or a lesson of the model's."""

from __future__ import annotations

from collections import Counter
from typing import Literal

from pydantic import Field

from ofa.agent.approvals import Action, Approvals, Request
from ofa.agent.tools.base import Arguments, Tool, ToolError, ToolResult, require
from ofa.config.paths import Paths
from ofa.storage.memory import LESSONS, PREFERENCES, Memory

_DESCRIPTION = "Keep for later chats a lasting preference, in the user's own words, or a lesson that you learned."
_MOST_A_TURN = {"preference": 4, "lesson": 2}
_LEAST_QUOTED_WORDS = 3


class RememberArguments(Arguments):
    kind: Literal["preference", "lesson"]
    text: str = Field(min_length=1, max_length=500)


class Remember:
    def __init__(self, paths: Paths, approvals: Approvals) -> None:
        self._memories = {"preference": Memory(paths, PREFERENCES), "lesson": Memory(paths, LESSONS)}
        self._approvals = approvals
        self.start_turn("")

    def tool(self) -> Tool:
        return Tool("remember", _DESCRIPTION, RememberArguments, self._run)

    def start_turn(self, typed: str) -> None:
        self._typed = _plain(typed)
        self._counts = Counter[str]()

    def _run(self, arguments: RememberArguments) -> ToolResult:
        kind, text = arguments.kind, _plain(arguments.text)
        self._counts[kind] += 1
        if self._counts[kind] > _MOST_A_TURN[kind]:
            raise ToolError(f"Not saved: at most {_MOST_A_TURN[kind]} {kind}s a turn.")
        # Memory reaches every later chat, so a file or a web page must not be able to dictate it.
        is_the_users = kind == "preference" and text in self._typed and len(text.split()) >= _LEAST_QUOTED_WORDS
        if not is_the_users:
            require(self._approvals, Request(Action.MEMORY, f"Keep this {kind} for later chats?", arguments.text))
        is_new = self._memories[kind].add(arguments.text)
        report = f"Kept the {kind}: {arguments.text}" if is_new else "That was known."
        return ToolResult(report, report)


def _plain(text: str) -> str:
    return " ".join(text.casefold().split()).rstrip(".")
