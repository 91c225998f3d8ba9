"""The caller for a small model. It runs a procedure for a task, and asks for a plain reply to anything else."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence

from ofa.agent.guided.procedures import carry_out
from ofa.agent.guided.turn import GiveUpError, Request, Resources, Steps, Turn, clipped
from ofa.agent.guided.wording import states_a_change
from ofa.agent.prompt.briefing import Briefing
from ofa.agent.prompt.intent import Goal, asks_for_slurm_state, intent_for_goal
from ofa.agent.reply_strategy import ToolChoice
from ofa.agent.tools.base import ToolResult
from ofa.model.backend import Delta, Message, ToolCall, ToolSpec
from ofa.model.schema_fallback import SchemaFallback

# The procedures use these. Any other tool is the model's to call, when the message has asked for it.
_USUAL_TOOLS = re.compile("read|write|edit|bash|grep|find|jobs|search_docs|read_doc|plan|skill|more_tools")
_GOALS = {"a change to a file": Goal.CHANGE, "to run something": Goal.RUN, "an explanation": Goal.INSPECT}
_FOLLOW_UP_WORDS = 12
_BRIEFLY = "\n\nAnswer briefly."  # such a model heeds only what comes last


class Guide:
    """It is also a supervisor, so that it learns the outcome of each call."""

    def __init__(self, resources: Resources, wants_text: Callable[[], bool]) -> None:
        """`wants_text` is true while something else leads the model, and needs its plain replies."""
        self._resources = resources
        self._wants_text = wants_text
        self._request = Request("", Briefing())
        self._said = ""
        self._steps: Steps[None] | None = None
        self._outcome: ToolResult | None = None
        self.is_satisfied = True

    @property
    def accepts_feedback(self) -> bool:
        """A procedure has had its tries."""
        return self._wants_text()

    def start_turn(self, message: str, briefing: Briefing, piped: str) -> None:
        last = self._request
        files = (*last.briefing.named_files, *last.briefing.whole_files) or last.earlier_files
        follows_up = self._said and not briefing.named_files and len(message.split()) <= _FOLLOW_UP_WORDS
        earlier = f"Earlier request: {clipped(last.message)}\nReply: {clipped(self._said)}" if follows_up else ""
        self._request = Request(message, briefing, clipped(piped), earlier, files if follows_up else ())
        self._steps, self._outcome, self._said, self.is_satisfied = None, None, "", True

    def forget(self) -> None:
        self._request, self._said = Request("", Briefing()), ""

    def reply(self, messages: Sequence[Message], tools: Sequence[ToolSpec], choice: ToolChoice) -> Iterator[Delta]:
        if self._wants_text():
            yield from self._resources.model.chat(_plain(messages))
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
                self._said, outcome = self._said + delta.text, None
                yield delta
        except StopIteration:
            return
        self._steps = steps
        yield delta

    def warm_cache(self, messages: Sequence[Message], _: Sequence[ToolSpec]) -> Iterator[Delta]:
        return self._resources.model.chat(_plain(messages, _BRIEFLY))

    def after_call(self, _: ToolCall, outcome: ToolResult) -> str:
        self._outcome = outcome
        return ""

    def after_reply(self, _: str) -> str:
        return ""

    def _respond(self, messages: Sequence[Message], tools: Sequence[ToolSpec]) -> Steps[None]:
        turn = Turn(self._request, self._resources, can_run=any(tool.name == "bash" for tool in tools))
        evidence, briefing = turn.evidence, turn.briefing
        further = [tool for tool in tools if not _USUAL_TOOLS.fullmatch(tool.name)]
        if evidence.intent.goal is Goal.OPEN and briefing.is_about_files and not further:
            choices = [
                name for name, goal in _GOALS.items() if goal is Goal.CHANGE or not states_a_change(turn.message)
            ]
            goal = _GOALS[(yield from turn.choose([turn.request, "What does this ask for?"], choices))]
            evidence.intent = intent_for_goal(turn.message, goal)
        has_other_source = (further or "<doc " in messages[-1].content) and not briefing.is_about_files
        is_talk = evidence.intent.goal in (Goal.QUESTION, Goal.OPEN) or (
            has_other_source and not evidence.intent.is_task and not asks_for_slurm_state(turn.message)
        )
        if not is_talk:
            try:
                yield Delta((yield from carry_out(turn)))
            except GiveUpError as error:
                self.is_satisfied = False
                yield Delta(str(error).strip())
            return
        model = self._resources.model
        replies = (
            SchemaFallback(model, is_native=False).chat(messages, further)
            if further
            else model.chat(_plain(messages, _BRIEFLY))
        )
        calls = []
        for delta in replies:
            calls += [delta.call] if delta.call else []
            yield delta._replace(call=None)
        for call in calls[:1]:
            outcome = yield from turn.call(call.name, **call.arguments)
            yield from turn.answer([f"Result of {call.name}:\n{outcome.for_model}"])


def _plain(messages: Sequence[Message], after_questions: str = "") -> list[Message]:
    """Without the steps of earlier tasks, whose replies tell what came of them."""
    return [
        Message(each.role, each.content + after_questions * (each.role == "user"), images=each.images)
        for each in messages
        if not (each.calls or each.answers)
    ]
