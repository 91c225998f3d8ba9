"""Which actions need the user's approval, in each mode of --approve."""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum
from typing import NamedTuple


class Action(Enum):
    """A kind of action that may need approval."""

    EDIT = "edit"
    COMMAND = "command"
    GRANT = "grant"  # a command with the network, or with a writable .git
    UNRECORDED = "unrecorded"  # a command on a kernel that cannot report what it deletes
    JOB = "job"
    WEB = "web"
    MEMORY = "memory"


class Request(NamedTuple):
    """A question that asks the user to approve one action."""

    action: Action
    question: str
    detail: str  # shown in full: the command, the diff or the script
    phrase: str = ""  # if set, the user must type this to approve, in every mode

    @property
    def always_scope(self) -> str:
        """Return what an answer of "always" would allow, or "" if the user is asked each time."""
        return "" if self.phrase else _ALWAYS_SCOPES.get(self.action, "")


class Answer(NamedTuple):
    """The user's answer to a request."""

    allowed: bool
    always: bool = False
    reason: str = ""


_ALWAYS_SCOPES = {
    Action.EDIT: "this file",
    Action.COMMAND: "this command",
    Action.GRANT: "this command",
    Action.UNRECORDED: "this command",
    Action.JOB: "this job",
}
_AUTO_APPROVED = {
    "read-only": (),
    "ask": (),
    "auto": (Action.EDIT, Action.COMMAND),
    "all": (Action.EDIT, Action.COMMAND, Action.GRANT, Action.JOB, Action.WEB),
}
_NEVER_WHEN_READ_ONLY = (Action.EDIT, Action.GRANT, Action.JOB)


class Approvals:
    """Decides on each request from the approval mode, and asks the user where the mode does not settle it."""

    def __init__(self, mode: str, ask: Callable[[Request], Answer] | None) -> None:
        """`ask` puts a request to the user. It is None where there is no terminal."""
        self.mode = mode
        self._ask = ask
        self._always_allowed: set[Request] = set()
        self.refusal_count = 0  # how many requests have been declined

    def refusal(self, request: Request) -> str | None:
        """Return None if the action is approved, or else the reason that the model is told."""
        refusal = self._decide(request)
        self.refusal_count += refusal is not None
        return refusal

    def _decide(self, request: Request) -> str | None:
        key = request._replace(detail="") if request.action is Action.EDIT else request
        if not request.phrase and (request.action in _AUTO_APPROVED[self.mode] or key in self._always_allowed):
            return None
        if self.mode == "read-only" and request.action in _NEVER_WHEN_READ_ONLY:
            return "this chat is read-only."
        if self._ask is None:
            sufficient_modes = [
                mode for mode, approved in _AUTO_APPROVED.items() if request.action in approved and not request.phrase
            ]
            advice = (
                f"The user can pass --approve {sufficient_modes[0]}." if sufficient_modes else "Leave it to the user."
            )
            return f"it needs approval and there is no terminal to ask on. {advice}"
        answer = self._ask(request)
        if answer.always and request.always_scope:
            self._always_allowed.add(key)
        return None if answer.allowed else f"the user said no{f': {answer.reason}' if answer.reason else '.'}"
