"""What the loop reports. The terminal and --json are two renderings of these."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple


class Status(NamedTuple):
    """What is being waited for; empty when the wait is over."""

    text: str


class Notice(NamedTuple):
    text: str


class Text(NamedTuple):
    text: str


class Thinking(NamedTuple):
    text: str


class ToolStarted(NamedTuple):
    name: str
    arguments: Mapping[str, Any]


class ToolOutput(NamedTuple):
    text: str


class ToolFinished(NamedTuple):
    name: str
    ok: bool
    summary: str


class Plan(NamedTuple):
    steps: list[str]
    done: int  # how many of them


class Step(NamedTuple):
    """The model has replied once."""

    prompt_tokens: int
    reply_tokens: int


class Sources(NamedTuple):
    sources: list[dict[str, str]]  # each has source, place and url


class Checked(NamedTuple):
    check: str
    subject: str
    state: str  # passed, failed or not checked
    reason: str  # why it was not
    findings: list[dict[str, Any]]  # each has path, line, level and message
    text: str  # all of that, for a person


class Summary(NamedTuple):
    """What a turn really did, as ofa saw it and not as the model tells it."""

    changed: list[str]
    ran: list[dict[str, str]]  # each has command and ending
    unchecked: list[str]
    problem: str  # why the task does not count as done


class Failure(NamedTuple):
    text: str


class Done(NamedTuple):
    ok: bool


Event = (
    Status
    | Notice
    | Text
    | Thinking
    | ToolStarted
    | ToolOutput
    | ToolFinished
    | Plan
    | Step
    | Sources
    | Checked
    | Summary
    | Failure
    | Done
)
Emit = Callable[[Event], None]
