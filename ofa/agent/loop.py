"""One turn: ask the model, run the tools that it calls, and go round until it answers."""

from __future__ import annotations

import contextlib
import json
import time
from collections.abc import Callable, Sequence
from typing import Protocol

from ofa.agent import events
from ofa.agent.context import ContextWindow
from ofa.agent.conversation import NO_PLAN, Conversation
from ofa.agent.slips import call_in_text, looks_like_a_call
from ofa.agent.tools.base import Outcome, Tool, failed
from ofa.agent.tools.docs import Documentation
from ofa.errors import ModelError, OfaError, did_you_mean
from ofa.model.backend import Backend, ContextFullError, Message, PassingModelError, ToolCall, Usage

MAX_STEPS = 100
MAX_SETBACKS = 3  # failed or repeated calls in a row
RETRY_PAUSES = (0.5, 3.0)  # in seconds: the keeper may not have noticed yet that a model has gone
_REPEATED = "\n[You made this call before, with this result. Do something else.]"


class Supervisor(Protocol):
    """Has its say on the model's work. An empty text means that it has nothing to say."""

    is_satisfied: bool

    def after_call(self) -> str: ...
    def after_reply(self, reply: str, /) -> str: ...


class Agent:
    def __init__(
        self,
        backend: Backend,
        window: Callable[[], int],
        conversation: Conversation,
        tools: Sequence[Tool],
        documentation: Documentation | None,
        emit: events.Emit,
        supervisors: Sequence[Supervisor] = (),
    ) -> None:
        self.conversation = conversation
        self._backend = backend
        self._tools = {tool.name: tool for tool in tools}
        self._specs = [tool.spec() for tool in tools]
        self._documentation = documentation
        self._emit = emit
        self._supervisors = supervisors
        self.context = ContextWindow(backend, self._specs, window, emit)

    def prime(self) -> None:
        """Have the server read the rules, the tools and the conversation so far while the person types."""
        with contextlib.suppress(ModelError):  # the first question meets it again
            self.context.measure()
            for delta in self._backend.chat([*self.conversation.messages(), Message("user", "Say OK.")], self._specs):
                if delta.text or delta.thinking or delta.call:
                    return

    def turn(self, question: str, attached: str = "", images: Sequence[bytes] = ()) -> bool:
        """Whether the model got to the end. Ctrl-C leaves the conversation fit to go on."""
        ok = False
        try:
            plan = self.conversation.plan
            if plan.steps and plan.done == len(plan.steps):
                self.conversation.set_plan(NO_PLAN)
            found = self._documentation.context_for(question) if self._documentation else ""
            self.conversation.ask(question, "\n\n".join(filter(None, [found, attached])), images)
            ok = self._work()
        except OfaError as error:
            self._emit(events.Failure(str(error)))
        finally:
            citations = self._documentation.take_citations() if self._documentation else []
            if ok and citations:
                self._emit(events.Sources(citations))
            self._emit(events.Done(ok))
        return ok

    def _work(self) -> bool:
        setbacks = 0
        attempts: set[str] = set()  # all of them, since a small model also goes round in longer circles
        for _step in range(MAX_STEPS):
            reply = self._reply(may_call=True)
            if reply.calls:
                for progress in self._run_calls(reply.calls, attempts):
                    setbacks = 0 if progress else setbacks + 1
            elif looks_like_a_call(reply.content, self._tools):
                self._emit(events.Notice("The model wrote a call as text. Asking again."))
                self.conversation.note("That call came as text, so nothing ran. Make it again, as a tool call.")
                setbacks += 1
            elif demand := next(filter(None, (each.after_reply(reply.content) for each in self._supervisors)), ""):
                self._emit(events.Text("\n\n"))
                self.conversation.note(demand)
            else:
                return all(each.is_satisfied for each in self._supervisors)
            if setbacks >= MAX_SETBACKS:
                break
        cause = f"{setbacks} failed or repeated calls in a row" if setbacks >= MAX_SETBACKS else f"{MAX_STEPS} steps"
        self._emit(events.Notice(f"Stopping after {cause}."))
        self.conversation.note("Use no more tools for now. Answer as far as you can, and say what is not done.")
        self._reply(may_call=False)
        return False

    def _run_calls(self, calls: Sequence[ToolCall], attempts: set[str]) -> list[bool]:
        """Whether each got somewhere."""
        progress: list[bool] = []
        images: list[bytes] = []
        try:
            for call in calls:
                self._emit(events.ToolStarted(call.name, call.arguments))
                outcome = self._run(call)
                attempt = json.dumps([call.name, call.arguments, outcome.for_model], sort_keys=True)
                is_repeated = attempt in attempts
                attempts.add(attempt)
                images += outcome.images
                self._emit(events.ToolFinished(call.name, outcome.ok, outcome.for_person))
                result = outcome.for_model + _REPEATED * (is_repeated and not outcome.ok)
                try:
                    result += "".join(each.after_call() for each in self._supervisors)
                finally:  # the call has been made, even if its check is interrupted
                    progress.append(outcome.ok and not is_repeated)
                    self._answer(call, result)
        finally:
            for call in calls[len(progress) :]:  # every call needs its result, or the server rejects the next request
                self._answer(call, "The user interrupted this call.")
        if images:  # OpenAI's protocol has none in a tool's result
            self.conversation.note("The images that you read.", "[Images were dropped to make room.]", images)
        return progress

    def _run(self, call: ToolCall) -> Outcome:
        if call.name not in self._tools:
            return failed(f"No such tool. {did_you_mean(call.name, self._tools)}")
        return self._tools[call.name].run(call.arguments)

    def _answer(self, call: ToolCall, text: str) -> None:
        self.conversation.add(Message("tool", text.encode(errors="replace").decode(), answers=call))

    def _reply(self, may_call: bool) -> Message:
        pauses = list(RETRY_PAUSES)
        while True:
            try:
                self.context.keep_room(self.conversation)
                reply = self._stream(may_call)
            except ContextFullError:
                if not self.context.make_room(self.conversation):
                    self.conversation.drop_last_turn()
                    raise ModelError(
                        "This request does not fit the model's context. Shorten it, or raise OFA_NUM_CTX."
                    ) from None
            except ModelError as error:
                if isinstance(error, PassingModelError) and pauses:
                    self._emit(events.Notice(f"{str(error).rstrip('.')}. Asking again."))
                    time.sleep(pauses.pop(0))
                elif not self._drop_images(error):
                    raise
            else:
                self.conversation.add(reply)
                return reply

    def _drop_images(self, error: ModelError) -> bool:
        """Or a model that cannot see would fail on every later message."""
        entries = self.conversation.entries
        if not any(entry.message.images for entry in entries):
            return False
        self._emit(events.Notice(f"{str(error).rstrip('.')}. Asking again without the images."))
        self.conversation.rewrite([entry._replace(message=entry.message._replace(images=())) for entry in entries])
        self.conversation.note("The images could not be given to you. Say so, and do not guess at them.")
        return True

    def _stream(self, may_call: bool) -> Message:
        text, thinking, calls, cut_short = "", "", [], False
        usage = Usage(0, 0)
        # The tools are sent even when none may be called: they come first in the prompt, which is cached.
        for delta in self._backend.chat(self.conversation.messages(), self._specs):
            if delta.thinking:
                self._emit(events.Thinking(delta.thinking))
            if delta.text:
                self._emit(events.Text(delta.text))
            if delta.call:
                calls.append(delta.call)
            if delta.usage:
                self.context.learn(self.conversation, delta.usage)
                usage = delta.usage
            text, thinking, cut_short = (text + delta.text, thinking + delta.thinking, cut_short or delta.cut_short)
        self._emit(events.Step(*usage))
        if cut_short:
            unused = " Its calls were not run." * bool(calls)
            self._emit(events.Notice(f"The reply reached the limit of OFA_NUM_PREDICT or OFA_NUM_CTX.{unused}"))
        elif not text.strip() and not calls:
            raise PassingModelError("The model's reply was empty.")
        if cut_short or not may_call:
            return Message("assistant", text or "[I was stopped here.]", thinking=thinking)
        if not calls and (recovered := call_in_text(text, self._tools)):
            text, calls = "", [recovered]
        return Message("assistant", text, tuple(calls), thinking=thinking)
