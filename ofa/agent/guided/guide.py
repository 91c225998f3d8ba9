"""The reply strategy for a small model: a fixed procedure for a task, and a plain reply to anything else."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence

from ofa.agent.guided.procedures import run_procedure
from ofa.agent.guided.request_parsing import implies_change
from ofa.agent.guided.turn import GiveUpError, Request, Resources, Steps, Turn, truncate_middle
from ofa.agent.prompt.briefing import Briefing
from ofa.agent.prompt.intent import Goal, asks_for_slurm_state, intent_for_goal
from ofa.agent.reply_strategy import ToolChoice
from ofa.agent.tools.base import ToolResult
from ofa.model.backend import Delta, Message, ToolCall, ToolSpec
from ofa.model.schema_fallback import SchemaFallback

# The procedures use these. Any other tool is the model's to call, when the message has asked for it.
_PROCEDURE_TOOLS = re.compile("read|write|edit|bash|grep|find|jobs|search_docs|read_doc|plan|skill|more_tools")
_GOALS = {"a change to a file": Goal.CHANGE, "to run something": Goal.RUN, "an explanation": Goal.INSPECT}
_MAX_FOLLOW_UP_WORDS = 12
_ANSWER_BRIEFLY = "\n\nAnswer briefly."  # a small model heeds only what comes last


class Guide:
    """Produces the loop's replies by running a procedure. It is also a supervisor, to learn each call's outcome."""

    def __init__(self, resources: Resources, wants_text: Callable[[], bool]) -> None:
        """`wants_text` is true while something else leads the model, and needs its plain replies."""
        self._resources = resources
        self._wants_text = wants_text
        self._request = Request("", Briefing())
        self._reply_text = ""
        self._steps: Steps[None] | None = None
        self._outcome: ToolResult | None = None
        self.is_satisfied = True

    @property
    def accepts_feedback(self) -> bool:
        """Whether the model may be asked to try again. It may not after a procedure, which makes its own retries."""
        return self._wants_text()

    def start_turn(self, message: str, briefing: Briefing, piped: str) -> None:
        last = self._request
        files = (*last.briefing.named_files, *last.briefing.whole_files) or last.earlier_files
        follows_up = self._reply_text and not briefing.named_files and len(message.split()) <= _MAX_FOLLOW_UP_WORDS
        earlier = (
            f"Earlier request: {truncate_middle(last.message)}\nReply: {truncate_middle(self._reply_text)}"
            if follows_up
            else ""
        )
        self._request = Request(message, briefing, truncate_middle(piped), earlier, files if follows_up else ())
        self._steps, self._outcome, self._reply_text, self.is_satisfied = None, None, "", True

    def forget(self) -> None:
        """Drop the last exchange, so that the next message is not taken as its follow-up."""
        self._request, self._reply_text = Request("", Briefing()), ""

    def reply(self, messages: Sequence[Message], tools: Sequence[ToolSpec], choice: ToolChoice) -> Iterator[Delta]:
        """Advance the procedure to its next tool call or to its end."""
        if self._wants_text():
            yield from self._resources.model.chat(_without_tool_calls(messages))
            return
        # A procedure that has ended, or that a server's error broke, starts again.
        steps, outcome = self._steps, self._outcome
        if steps is None or outcome is None:
            steps, outcome = self._respond(messages, tools), None
        self._steps = self._outcome = None
        if choice is ToolChoice.NONE:
            yield Delta("I stopped, since my last steps changed nothing.")
            return
        try:
            while not (delta := steps.send(outcome)).call:
                self._reply_text, outcome = self._reply_text + delta.text, None
                yield delta
        except StopIteration:
            return
        self._steps = steps
        yield delta

    def warm_cache(self, messages: Sequence[Message], _: Sequence[ToolSpec]) -> Iterator[Delta]:
        return self._resources.model.chat(_without_tool_calls(messages, _ANSWER_BRIEFLY))

    def after_call(self, _: ToolCall, outcome: ToolResult) -> str:
        self._outcome = outcome
        return ""

    def after_reply(self, _: str) -> str:
        return ""

    def _respond(self, messages: Sequence[Message], tools: Sequence[ToolSpec]) -> Steps[None]:
        turn = Turn(self._request, self._resources, can_run=any(tool.name == "bash" for tool in tools))
        evidence, briefing = turn.evidence, turn.briefing
        extra_tools = [tool for tool in tools if not _PROCEDURE_TOOLS.fullmatch(tool.name)]
        if evidence.intent.goal is Goal.OPEN and briefing.is_about_files and not extra_tools:
            choices = [name for name, goal in _GOALS.items() if goal is Goal.CHANGE or not implies_change(turn.message)]
            goal = _GOALS[(yield from turn.choose([turn.request_text, "What does this ask for?"], choices))]
            evidence.intent = intent_for_goal(turn.message, goal)
        has_other_source = (extra_tools or "<doc " in messages[-1].content) and not briefing.is_about_files
        is_conversation = evidence.intent.goal in (Goal.QUESTION, Goal.OPEN) or (
            has_other_source and not evidence.intent.is_task and not asks_for_slurm_state(turn.message)
        )
        if not is_conversation:
            try:
                yield Delta((yield from run_procedure(turn)))
            except GiveUpError as error:
                self.is_satisfied = False
                yield Delta(str(error).strip())
            return
        model = self._resources.model
        replies = (
            SchemaFallback(model, is_native=False).chat(messages, extra_tools)
            if extra_tools
            else model.chat(_without_tool_calls(messages, _ANSWER_BRIEFLY))
        )
        calls = []
        for delta in replies:
            calls += [delta.call] if delta.call else []
            yield delta._replace(call=None)
        for call in calls[:1]:
            outcome = yield from turn.call_tool(call.name, **call.arguments)
            yield from turn.answer([f"Result of {call.name}:\n{outcome.for_model}"])


def _without_tool_calls(messages: Sequence[Message], user_suffix: str = "") -> list[Message]:
    """Return the messages without earlier tool calls and results, since the replies already tell the outcomes."""
    return [
        Message(message.role, message.content + (user_suffix if message.role == "user" else ""), images=message.images)
        for message in messages
        if not (message.calls or message.answers)
    ]
