"""Which actions need the person's yes."""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum
from typing import NamedTuple


class Action(Enum):
    EDIT = "edit"
    COMMAND = "command"
    JOB = "job"
    WEB = "web"


class Request(NamedTuple):
    action: Action
    question: str
    detail: str  # shown in full: the command, the diff or the script


class Answer(NamedTuple):
    allowed: bool
    always: bool = False
    reason: str = ""


_UNASKED = {"read-only": (), "ask": (), "auto": (Action.EDIT, Action.COMMAND), "all": tuple(Action)}


class Approvals:
    def __init__(self, mode: str, ask: Callable[[Request], Answer] | None) -> None:
        """`ask` is None where there is no terminal."""
        self._mode = mode
        self._ask = ask
        self._always: set[Request] = set()

    def refusal(self, request: Request) -> str | None:
        """None for yes; otherwise what the model is told."""
        if request.action in _UNASKED[self._mode] or request in self._always:
            return None
        if self._mode == "read-only" and request.action is not Action.COMMAND:
            return "this chat is read-only."
        if self._ask is None:
            needed = "auto" if request.action in _UNASKED["auto"] else "all"
            return f"it needs approval and there is no terminal to ask on. The user can pass --approve {needed}."
        answer = self._ask(request)
        if answer.always:
            self._always.add(request)
        return None if answer.allowed else f"the user said no{f': {answer.reason}' if answer.reason else '.'}"
