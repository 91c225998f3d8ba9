"""The agent's loop: ask the model, run the tools that it calls, and repeat until it answers."""

from __future__ import annotations

import json
import logging
import time
from collections.abc import Callable, Sequence
from typing import Protocol

from ofa.agent import events
from ofa.agent.evidence import Evidence
from ofa.agent.history.context_window import ContextWindow
from ofa.agent.history.conversation import NO_PLAN, Conversation
from ofa.agent.reply_strategy import ReplyStrategy, ToolChoice
from ofa.agent.tools.base import ToolResult
from ofa.agent.tools.toolbox import Toolbox
from ofa.common.errors import ImagesRefusedError, ModelError, OfaError, suppress
from ofa.model.backend import ContextFullError, Message, ToolCall, TransientModelError, Usage
from ofa.model.output_repair.text_calls import calls_in_text, looks_like_a_call

log = logging.getLogger(__name__)

MAX_STEPS = 100
MAX_STALLED_REPLIES = 3  # replies in a row in which no call ran, or none gave a new result
RETRY_PAUSES = (0.5, 3.0)  # in seconds: the model daemon may not have noticed yet that a model has died
_REPEATED_CALL_NOTE = "\n[You made this call before, with this result. Do something else.]"


class Supervisor(Protocol):
    """Watches the model's work and can ask for more. Each hook returns "" when it has nothing to add."""

    is_satisfied: bool

    def after_call(self, call: ToolCall, result: ToolResult, /) -> str:
        """Return text to append to the tool's result."""

    def after_reply(self, reply: str, /) -> str:
        """Return feedback on a reply that would otherwise end the turn."""


class _TokenLimitError(Exception):
    """A reply reached a token limit."""


class AgentLoop:
    """Runs turns. A turn is one question, with all the replies and tool calls that answer it."""

    def __init__(
        self,
        get_strategy: Callable[[], ReplyStrategy],
        context: ContextWindow,
        conversation: Conversation,
        toolbox: Toolbox,
        evidence: Evidence,
        emit: events.Emit,
        supervisors: Sequence[Supervisor] = (),
    ) -> None:
        """`get_strategy` blocks until the model is loaded, since the strategy depends on the model."""
        self.conversation = conversation
        self.context = context
        self._get_strategy = get_strategy
        self._toolbox = toolbox
        self._evidence = evidence
        self._emit = emit
        self._supervisors = supervisors
        self._sends_images = True

    def warm_cache(self) -> None:
        """Fill the server's prompt cache with the system prompt, tools and conversation while the user types."""
        with suppress(ModelError):  # the first question hits the same error, and reports it
            self.context.refresh_size()
            messages = [*self.conversation.messages(), Message("user", "Say OK.")]
            for delta in self._get_strategy().warm_cache(messages, self._toolbox.specs):
                if delta.text or delta.thinking or delta.call:
                    return

    def run_turn(
        self,
        question: str,
        gather_context: Callable[[], str] = str,
        images: Sequence[bytes] = (),
        take_citations: Callable[[], list[dict[str, str]]] = list,
    ) -> bool:
        """Answer a question, and return whether the turn succeeded. The chat can go on after Ctrl-C.

        `gather_context` returns the files and passages that go in front of the question.
        """
        ok = has_answer = False
        try:
            plan = self.conversation.plan
            if plan.steps and plan.done == len(plan.steps):
                self.conversation.set_plan(NO_PLAN)
            self.conversation.add_question(question, gather_context(), images)
            with suppress(_TokenLimitError):
                ok = self._run_steps()
            has_answer = True
        except OfaError as error:
            log.warning("The turn failed", exc_info=True)
            self._emit(events.Failure(str(error)))
        finally:
            if (citations := take_citations()) and has_answer:
                self._emit(events.Sources(citations))
            if summary := self._evidence.summary(with_problem=has_answer and not ok):
                self._emit(summary)
            self._emit(events.Done(ok))
        return ok

    def _run_steps(self) -> bool:
        stalled, choice = 0, ToolChoice.AUTO
        attempts: set[str] = set()  # the whole turn's, since a small model also repeats longer cycles
        for _step in range(MAX_STEPS):
            reply, choice = self._reply_with_retries(choice), ToolChoice.AUTO
            if reply.calls:
                stalled = 0 if self._run_calls(reply.calls, attempts) else stalled + 1
            elif looks_like_a_call(reply.content, self._toolbox.has_tool):
                log.info("Retrying: the model wrote a tool call as text")
                self._emit(events.Notice("The model wrote a call as text. Asking again."))
                self.conversation.add_note("That call came as text, so nothing ran. Make it again, as a tool call.")
                stalled, choice = stalled + 1, ToolChoice.REQUIRED
            else:
                feedback, choice = self._feedback(reply.content)
                if not (feedback and self._get_strategy().accepts_feedback):
                    is_supported = not feedback and self._evidence.is_satisfied
                    return is_supported and all(supervisor.is_satisfied for supervisor in self._supervisors)
                self._emit(events.Text("\n\n"))
                self.conversation.add_note(feedback)
            if stalled >= MAX_STALLED_REPLIES:
                break
        cause = (
            f"{stalled} replies in a row that got nowhere" if stalled >= MAX_STALLED_REPLIES else f"{MAX_STEPS} steps"
        )
        log.info("Stopping the turn after %s", cause)
        self._emit(events.Notice(f"Stopping after {cause}."))
        self.conversation.add_note("Use no more tools for now. Answer as far as you can, and say what is not done.")
        self._reply_with_retries(ToolChoice.NONE)
        return False

    def _feedback(self, reply: str) -> tuple[str, ToolChoice]:
        """Return what the model must still do before the turn may end, and whether that needs a tool call."""
        if feedback := next(filter(None, (supervisor.after_reply(reply) for supervisor in self._supervisors)), ""):
            return feedback, ToolChoice.AUTO
        feedback = self._evidence.feedback(reply)
        return feedback, ToolChoice.REQUIRED if self._evidence.requires_tool_call else ToolChoice.AUTO

    def _run_calls(self, calls: Sequence[ToolCall], attempts: set[str]) -> bool:
        """Run the calls, and return whether any made progress. A command that fails in a new way counts."""
        progress: list[bool] = []
        images: list[bytes] = []
        try:
            for call in calls:
                self._emit(events.ToolStarted(call.name, call.arguments))
                result = self._toolbox.run(call)
                self._evidence.record(call, result)
                attempt = json.dumps([call.name, call.arguments, result.for_model], sort_keys=True)
                is_repeated = attempt in attempts
                attempts.add(attempt)
                images += result.images
                self._emit(events.ToolFinished(call.name, result.ok, result.for_user))
                text = result.for_model + (_REPEATED_CALL_NOTE if is_repeated and not result.ok else "")
                try:
                    text += "".join(supervisor.after_call(call, result) for supervisor in self._supervisors)
                finally:  # the call has been made, even if its check is interrupted
                    progress.append(not result.is_rejected and not is_repeated)
                    self._add_tool_result(call, text)
        finally:
            for call in calls[len(progress) :]:  # every call needs its result, or the server rejects the next request
                self._add_tool_result(call, "The user interrupted this call.")
        if images:  # OpenAI's protocol allows no image in a tool's result
            self.conversation.add_note("The images that you read.", "[Images were dropped to make room.]", images)
        return any(progress)

    def _add_tool_result(self, call: ToolCall, text: str) -> None:
        self.conversation.add(Message("tool", text.encode(errors="replace").decode(), answers=call))

    def _reply_with_retries(self, choice: ToolChoice) -> Message:
        """Get one reply, recovering from a full context, a transient error or refused images."""
        pauses = list(RETRY_PAUSES)
        while True:
            try:
                self.context.compact_if_full(self.conversation)
                return self._stream_reply(choice)
            except ContextFullError:
                log.info("The request overflowed the context; shrinking it to retry")
                if not self.context.shrink_after_overflow(self.conversation):
                    self.conversation.drop_last_turn()
                    raise ModelError(
                        "This request does not fit the model's context. Shorten it, or raise OFA_NUM_CTX."
                    ) from None
            except TransientModelError as error:
                if not pauses:
                    raise
                log.info("Retrying in %g s after a transient model error", pauses[0], exc_info=True)
                self._emit(events.Notice(f"{str(error).rstrip('.')}. Asking again."))
                time.sleep(pauses.pop(0))
            except ImagesRefusedError as error:
                if not self._sends_images:
                    raise
                log.info("Retrying without the images, which the server refused")
                # The conversation keeps the images, for a model that can see.
                self._sends_images = False
                self._emit(events.Notice(f"{str(error).rstrip('.')}. Asking again without the images."))
                self.conversation.add_note("The images could not be given to you. Say so, and do not guess at them.")

    def _stream_reply(self, choice: ToolChoice) -> Message:
        """Stream one reply as events, and add it to the conversation."""
        texts, thoughts, calls = list[str](), list[str](), list[ToolCall]()
        cut_short, usages = False, list[Usage]()
        messages = self.conversation.messages()
        if not self._sends_images:
            messages = [message._replace(images=()) for message in messages]
        for delta in self._get_strategy().reply(messages, self._toolbox.specs, choice):
            if delta.thinking:
                thoughts.append(delta.thinking)
                self._emit(events.Thinking(delta.thinking))
            if delta.text:
                texts.append(delta.text)
                self._emit(events.Text(delta.text))
            if delta.call:
                calls.append(delta.call)
            if delta.usage:
                usages.append(delta.usage)
                self.context.calibrate(self.conversation, delta.usage)
            cut_short |= delta.truncated
        text, thinking = "".join(texts), "".join(thoughts)
        self._emit(events.Step(sum(usage.prompt for usage in usages), sum(usage.reply for usage in usages)))
        if not (cut_short or text.strip() or calls):
            raise TransientModelError("The model's reply was empty.")
        if cut_short or choice is ToolChoice.NONE:
            text, had_calls, calls = text or "[I was stopped here.]", bool(calls), []
        elif not calls:
            text, calls = calls_in_text(text, self._toolbox.has_tool)
        reply = Message("assistant", text, tuple(map(self._toolbox.normalize_call, calls)), thinking=thinking)
        self.conversation.add(reply)
        if cut_short:
            unused = " Its calls were not run." if had_calls else ""
            self._emit(events.Notice(f"The reply reached the limit of OFA_NUM_PREDICT or OFA_NUM_CTX.{unused}"))
            raise _TokenLimitError
        return reply
