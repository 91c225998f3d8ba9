"""The events that the agent emits. The terminal and --json are two renderings of these."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple


class Status(NamedTuple):
    """What the agent is waiting for. The text is empty when the wait is over."""

    text: str


class Notice(NamedTuple):
    """A remark from ofa itself to the user."""

    text: str


class Text(NamedTuple):
    """A piece of the model's reply."""

    text: str


class Thinking(NamedTuple):
    """A piece of the model's reasoning."""

    text: str


class ToolStarted(NamedTuple):
    """A tool call is about to run."""

    name: str
    arguments: Mapping[str, Any]


class ToolOutput(NamedTuple):
    """A piece of a running command's output."""

    text: str


class ToolFinished(NamedTuple):
    """A tool call has ended."""

    name: str
    ok: bool
    summary: str


class Plan(NamedTuple):
    """The steps of the current task."""

    steps: list[str]
    done: int  # how many steps are finished


class Step(NamedTuple):
    """The model has finished one reply."""

    prompt_tokens: int
    reply_tokens: int


class Sources(NamedTuple):
    """The documents whose passages the model was given in this turn."""

    sources: list[dict[str, str]]  # each has source, place and url


class Checked(NamedTuple):
    """The result of one check."""

    check: str
    subject: str
    state: str  # passed, failed or not checked
    reason: str  # why it was not checked
    findings: list[dict[str, Any]]  # each has path, line, level and message
    text: str  # the same result, formatted for the user


class Summary(NamedTuple):
    """What a turn really did, as ofa observed it and not as the model reports it."""

    changed: list[str]
    ran: list[dict[str, str]]  # each has command and ending
    unchecked: list[str]
    problem: str  # why the task does not count as done


class Failure(NamedTuple):
    """An error ended the turn."""

    text: str


class Done(NamedTuple):
    """The turn is over."""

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
