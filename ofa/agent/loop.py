"""One turn: ask the model, run the tools that it calls, and go round until it answers."""

from __future__ import annotations

import time
from collections.abc import Sequence

from ofa.agent import events
from ofa.agent.conversation import Conversation
from ofa.agent.tools.base import Outcome, Tool, failed
from ofa.agent.tools.docs import Documentation
from ofa.errors import ModelError, OfaError
from ofa.model.backend import Backend, ContextFullError, Message, PassingModelError, ToolCall, ToolSpec

MAX_STEPS = 50
MAX_SETBACKS = 3  # failed or repeated calls in a row
RETRY_PAUSES = (0.5, 3.0)  # in seconds: the keeper may not have noticed yet that a model has gone


class Agent:
    def __init__(
        self,
        backend: Backend,
        conversation: Conversation,
        tools: Sequence[Tool],
        documentation: Documentation | None,
        emit: events.Emit,
    ) -> None:
        self.conversation = conversation
        self._backend = backend
        self._tools = {tool.name: tool for tool in tools}
        self._specs = [tool.spec() for tool in tools]
        self._documentation = documentation
        self._emit = emit

    def turn(self, question: str) -> bool:
        """Whether the model got to the end. Ctrl-C leaves the conversation fit to go on."""
        ok = False
        try:
            self.conversation.ask(question, self._documentation.context_for(question) if self._documentation else "")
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
        attempts: list[object] = []  # all of them, since a small model also goes round in longer circles
        for _step in range(MAX_STEPS):
            reply = self._reply(self._specs)
            if not reply.calls:
                return True
            for call, outcome in zip(reply.calls, self._run_calls(reply.calls), strict=True):
                attempt = (call.name, call.arguments, outcome.for_model)
                setbacks = setbacks + 1 if not outcome.ok or attempt in attempts else 0
                attempts.append(attempt)
            if setbacks >= MAX_SETBACKS:
                break
        cause = f"{setbacks} failed or repeated calls in a row" if setbacks >= MAX_SETBACKS else f"{MAX_STEPS} steps"
        self._emit(events.Notice(f"Stopping after {cause}."))
        self.conversation.add(Message("user", "Use no more tools. Answer as far as you can, and say what is not done."))
        self._reply(())
        return False

    def _run_calls(self, calls: Sequence[ToolCall]) -> list[Outcome]:
        outcomes: list[Outcome] = []
        try:
            for call in calls:
                self._emit(events.ToolStarted(call.name, call.arguments))
                tool = self._tools.get(call.name)
                outcomes.append(
                    tool.run(call.arguments) if tool else failed(f"No such tool. Use: {', '.join(self._tools)}.")
                )
                self._emit(events.ToolFinished(call.name, outcomes[-1].ok, outcomes[-1].for_person))
        finally:
            # Every call needs its result, or the server rejects the next request.
            interrupted = [failed("The user interrupted this call.")] * (len(calls) - len(outcomes))
            for call, outcome in zip(calls, outcomes + interrupted, strict=True):
                self.conversation.add(
                    Message("tool", outcome.for_model.encode(errors="replace").decode(), answers=call)
                )
        return outcomes

    def _reply(self, tools: Sequence[ToolSpec]) -> Message:
        pauses = list(RETRY_PAUSES)
        while True:
            try:
                reply = self._stream(tools)
            except ContextFullError:
                given_up = self.conversation.make_room()
                if given_up is None:
                    self.conversation.drop_last_turn()
                    raise ModelError(
                        "This request does not fit the model's context. Shorten it, or raise OFA_NUM_CTX."
                    ) from None
                self._emit(events.Notice(f"The model's context is full, so {given_up} had to go."))
            except PassingModelError as error:
                if not pauses:
                    raise
                self._emit(events.Notice(f"{str(error).rstrip('.')}. Asking again."))
                time.sleep(pauses.pop(0))
            else:
                self.conversation.add(reply)
                return reply

    def _stream(self, tools: Sequence[ToolSpec]) -> Message:
        text, thinking, calls, cut_short = "", "", [], False
        for delta in self._backend.chat(self.conversation.messages(), tools):
            if delta.thinking:
                self._emit(events.Thinking(delta.thinking))
            if delta.text:
                self._emit(events.Text(delta.text))
            if delta.call and tools:
                calls.append(delta.call)
            text, thinking, cut_short = (text + delta.text, thinking + delta.thinking, cut_short or delta.cut_short)
        if cut_short:
            self._emit(events.Notice("The reply reached the limit of OFA_NUM_PREDICT or OFA_NUM_CTX."))
        elif not text.strip() and not calls:
            raise PassingModelError("The model's reply was empty.")
        return Message("assistant", text, tuple(calls), thinking=thinking)
