"""Which actions need the person's yes."""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum
from typing import NamedTuple


class Action(Enum):
    EDIT = "edit"
    COMMAND = "command"
    GRANT = "grant"  # a command with the network, or with a writable .git
    UNRECORDED = "unrecorded"  # a command on a kernel that cannot report what it deletes
    JOB = "job"
    WEB = "web"
    MEMORY = "memory"


class Request(NamedTuple):
    action: Action
    question: str
    detail: str  # shown in full: the command, the diff or the script
    phrase: str = ""  # what the person must type, in every mode

    @property
    def always_scope(self) -> str:
        """What an answer of "always" would allow; empty where each time is asked."""
        return "" if self.phrase else _ALWAYS_COVERS.get(self.action, "")


class Answer(NamedTuple):
    allowed: bool
    always: bool = False
    reason: str = ""


_ALWAYS_COVERS = {
    Action.EDIT: "this file",
    Action.COMMAND: "this command",
    Action.GRANT: "this command",
    Action.UNRECORDED: "this command",
    Action.JOB: "this job",
}
_UNASKED = {
    "read-only": (),
    "ask": (),
    "auto": (Action.EDIT, Action.COMMAND),
    "all": (Action.EDIT, Action.COMMAND, Action.GRANT, Action.JOB, Action.WEB),
}
_NEVER_WHEN_READ_ONLY = (Action.EDIT, Action.GRANT, Action.JOB)


class Approvals:
    def __init__(self, mode: str, ask: Callable[[Request], Answer] | None) -> None:
        """`ask` is None where there is no terminal."""
        self.mode = mode
        self._ask = ask
        self._always: set[Request] = set()
        self.refusal_count = 0  # how many requests have been declined

    def refusal(self, request: Request) -> str | None:
        """None for yes; otherwise what the model is told."""
        refusal = self._decide(request)
        self.refusal_count += refusal is not None
        return refusal

    def _decide(self, request: Request) -> str | None:
        key = request._replace(detail="") if request.action is Action.EDIT else request
        if not request.phrase and (request.action in _UNASKED[self.mode] or key in self._always):
            return None
        if self.mode == "read-only" and request.action in _NEVER_WHEN_READ_ONLY:
            return "this chat is read-only."
        if self._ask is None:
            enough = [mode for mode, unasked in _UNASKED.items() if request.action in unasked and not request.phrase]
            way_out = f"The user can pass --approve {enough[0]}." if enough else "Leave it to the user."
            return f"it needs approval and there is no terminal to ask on. {way_out}"
        answer = self._ask(request)
        if answer.always and request.always_scope:
            self._always.add(key)
        return None if answer.allowed else f"the user said no{f': {answer.reason}' if answer.reason else '.'}"
