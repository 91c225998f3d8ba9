"""One turn: ask the model, run the tools that it calls, and go round until it answers."""

from __future__ import annotations

import json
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

MAX_STEPS = 100
MAX_SETBACKS = 3  # replies in a row of which no call was carried out, or brought anything new
RETRY_PAUSES = (0.5, 3.0)  # in seconds: the keeper may not have noticed yet that a model has gone
_REPEATED = "\n[You made this call before, with this result. Do something else.]"


class Supervisor(Protocol):
    """Has its say on the model's work. An empty text means that it has nothing to say."""

    is_satisfied: bool

    def after_call(self, call: ToolCall, outcome: ToolResult, /) -> str: ...
    def after_reply(self, reply: str, /) -> str: ...


class _CutShortError(Exception):
    """A reply reached a token limit."""


class AgentLoop:
    def __init__(
        self,
        caller: Callable[[], ReplyStrategy],
        context: ContextWindow,
        conversation: Conversation,
        toolbox: Toolbox,
        evidence: Evidence,
        emit: events.Emit,
        supervisors: Sequence[Supervisor] = (),
    ) -> None:
        """`caller` waits for the model, since the way to ask depends on it."""
        self.conversation = conversation
        self.context = context
        self._caller = caller
        self._toolbox = toolbox
        self._evidence = evidence
        self._emit = emit
        self._supervisors = supervisors
        self._sends_images = True

    def warm_cache(self) -> None:
        """Have the server read the rules, the tools and the conversation so far while the person types."""
        with suppress(ModelError):  # the first question meets it again
            self.context.measure()
            messages = [*self.conversation.messages(), Message("user", "Say OK.")]
            for delta in self._caller().warm_cache(messages, self._toolbox.specs):
                if delta.text or delta.thinking or delta.call:
                    return

    def run_turn(
        self,
        question: str,
        look: Callable[[], str] = str,
        images: Sequence[bytes] = (),
        take_citations: Callable[[], list[dict[str, str]]] = list,
    ) -> bool:
        """Return whether it succeeded. `look` gives what joins the question. The chat can go on after Ctrl-C."""
        ok = has_answer = False
        try:
            plan = self.conversation.plan
            if plan.steps and plan.done == len(plan.steps):
                self.conversation.set_plan(NO_PLAN)
            self.conversation.add_question(question, look(), images)
            with suppress(_CutShortError):
                ok = self._work()
            has_answer = True
        except OfaError as error:
            self._emit(events.Failure(str(error)))
        finally:
            if (citations := take_citations()) and has_answer:
                self._emit(events.Sources(citations))
            if summary := self._evidence.summary(explains=has_answer and not ok):
                self._emit(summary)
            self._emit(events.Done(ok))
        return ok

    def _work(self) -> bool:
        setbacks, choice = 0, ToolChoice.AUTO
        attempts: set[str] = set()  # all of them, since a small model also goes round in longer circles
        for _step in range(MAX_STEPS):
            reply, choice = self._reply(choice), ToolChoice.AUTO
            if reply.calls:
                setbacks = 0 if self._run_calls(reply.calls, attempts) else setbacks + 1
            elif looks_like_a_call(reply.content, self._toolbox.knows):
                self._emit(events.Notice("The model wrote a call as text. Asking again."))
                self.conversation.add_note("That call came as text, so nothing ran. Make it again, as a tool call.")
                setbacks, choice = setbacks + 1, ToolChoice.REQUIRED
            else:
                demand, choice = self._demand(reply.content)
                if not (demand and self._caller().accepts_feedback):
                    is_supported = not demand and self._evidence.is_satisfied
                    return is_supported and all(each.is_satisfied for each in self._supervisors)
                self._emit(events.Text("\n\n"))
                self.conversation.add_note(demand)
            if setbacks >= MAX_SETBACKS:
                break
        cause = f"{setbacks} replies in a row that got nowhere" if setbacks >= MAX_SETBACKS else f"{MAX_STEPS} steps"
        self._emit(events.Notice(f"Stopping after {cause}."))
        self.conversation.add_note("Use no more tools for now. Answer as far as you can, and say what is not done.")
        self._reply(ToolChoice.NONE)
        return False

    def _demand(self, reply: str) -> tuple[str, ToolChoice]:
        """What the model must still do before the turn may end."""
        if demand := next(filter(None, (each.after_reply(reply) for each in self._supervisors)), ""):
            return demand, ToolChoice.AUTO
        demand = self._evidence.demand(reply)
        return demand, ToolChoice.REQUIRED if self._evidence.demands_a_call else ToolChoice.AUTO

    def _run_calls(self, calls: Sequence[ToolCall], attempts: set[str]) -> bool:
        """Whether any got somewhere. A command that fails in a new way did: that is how debugging goes."""
        progress: list[bool] = []
        images: list[bytes] = []
        try:
            for call in calls:
                self._emit(events.ToolStarted(call.name, call.arguments))
                outcome = self._toolbox.run(call)
                self._evidence.record(call, outcome)
                attempt = json.dumps([call.name, call.arguments, outcome.for_model], sort_keys=True)
                is_repeated = attempt in attempts
                attempts.add(attempt)
                images += outcome.images
                self._emit(events.ToolFinished(call.name, outcome.ok, outcome.for_user))
                result = outcome.for_model + _REPEATED * (is_repeated and not outcome.ok)
                try:
                    result += "".join(each.after_call(call, outcome) for each in self._supervisors)
                finally:  # the call has been made, even if its check is interrupted
                    progress.append(not outcome.is_rejected and not is_repeated)
                    self._answer(call, result)
        finally:
            for call in calls[len(progress) :]:  # every call needs its result, or the server rejects the next request
                self._answer(call, "The user interrupted this call.")
        if images:  # OpenAI's protocol has none in a tool's result
            self.conversation.add_note("The images that you read.", "[Images were dropped to make room.]", images)
        return any(progress)

    def _answer(self, call: ToolCall, text: str) -> None:
        self.conversation.add(Message("tool", text.encode(errors="replace").decode(), answers=call))

    def _reply(self, choice: ToolChoice) -> Message:
        pauses = list(RETRY_PAUSES)
        while True:
            try:
                self.context.keep_room(self.conversation)
                return self._stream(choice)
            except ContextFullError:
                if not self.context.make_room(self.conversation):
                    self.conversation.drop_last_turn()
                    raise ModelError(
                        "This request does not fit the model's context. Shorten it, or raise OFA_NUM_CTX."
                    ) from None
            except TransientModelError as error:
                if not pauses:
                    raise
                self._emit(events.Notice(f"{str(error).rstrip('.')}. Asking again."))
                time.sleep(pauses.pop(0))
            except ImagesRefusedError as error:
                if not self._sends_images:
                    raise
                # The conversation keeps them, for a model that can see.
                self._sends_images = False
                self._emit(events.Notice(f"{str(error).rstrip('.')}. Asking again without the images."))
                self.conversation.add_note("The images could not be given to you. Say so, and do not guess at them.")

    def _stream(self, choice: ToolChoice) -> Message:
        """Get one reply, and add it to the conversation."""
        texts, thoughts, calls = list[str](), list[str](), list[ToolCall]()
        cut_short, usages = False, list[Usage]()
        messages = [each if self._sends_images else each._replace(images=()) for each in self.conversation.messages()]
        for delta in self._caller().reply(messages, self._toolbox.specs, choice):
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
                self.context.learn(self.conversation, delta.usage)
            cut_short |= delta.truncated
        text, thinking = "".join(texts), "".join(thoughts)
        self._emit(events.Step(sum(each.prompt for each in usages), sum(each.reply for each in usages)))
        if not (cut_short or text.strip() or calls):
            raise TransientModelError("The model's reply was empty.")
        if cut_short or choice is ToolChoice.NONE:
            text, dropped, calls = text or "[I was stopped here.]", bool(calls), []
        elif not calls:
            text, calls = calls_in_text(text, self._toolbox.knows)
        reply = Message("assistant", text, tuple(map(self._toolbox.normalize_call, calls)), thinking=thinking)
        self.conversation.add(reply)
        if cut_short:
            unused = " Its calls were not run." * dropped
            self._emit(events.Notice(f"The reply reached the limit of OFA_NUM_PREDICT or OFA_NUM_CTX.{unused}"))
            raise _CutShortError
        return reply
