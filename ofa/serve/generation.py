"""One request's work with the model, on a thread of its own."""

from __future__ import annotations

import json
import secrets
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from ofa.model.backend import (
    Abilities,
    ContextFullError,
    Delta,
    Message,
    ToolCall,
    ToolSpec,
    TransientModelError,
    Usage,
)
from ofa.model.cancellation import Cancellation
from ofa.model.ollama.backend import OllamaBackend
from ofa.model.openai.backend import EndpointBackend
from ofa.model.schema_fallback import SchemaFallback, call_schema
from ofa.serve.prompts import ServedMode
from ofa.serve.request import ChatRequest

ServedModel = OllamaBackend | EndpointBackend
_RETRY_PAUSE_SECONDS = 1.0  # the keeper may not have noticed yet that an allocation has ended


class Generation:
    def __init__(self, request: ChatRequest, persona: ServedMode, model: ServedModel) -> None:
        self.cancellation = Cancellation()
        self.usage = Usage(0, 0)
        self.calls = 0
        self._is_truncated = False
        self._has_begun = False
        self._request = request
        self._messages = request.conversation()
        self._tools = request.callable_tools()
        self._persona = persona
        self._model = model

    @property
    def finish_reason(self) -> str:
        return "length" if self._is_truncated else "tool_calls" if self.calls else "stop"

    def run(self, emit: Callable[[Delta], None]) -> None:
        """Each delta has text, thinking or a call."""
        try:
            self._attempt(emit)
        except TransientModelError:
            if self._has_begun or self.cancellation.is_cancelled:
                raise
            time.sleep(_RETRY_PAUSE_SECONDS)
            self._attempt(emit)

    def abilities(self) -> Abilities:
        return self._model.abilities()

    def chat(
        self,
        messages: Sequence[Message],
        tools: Sequence[ToolSpec] = (),
        schema: dict[str, Any] | None = None,
        sampling: Mapping[str, Any] = {},
    ) -> Iterator[Delta]:
        """The model as a back end, with this request's sampling. A call by schema takes two of these."""
        for delta in self._model.chat(
            messages, tools, schema, {**self._request.sampling(), **sampling}, self.cancellation
        ):
            self.usage = delta.usage or self.usage
            self._is_truncated |= delta.truncated
            yield delta

    def _attempt(self, emit: Callable[[Delta], None]) -> None:
        for prompt in self._persona.prompts(self._messages, self._model.window(), len(json.dumps(self._tools))):
            try:
                return self._pass_on(self._reply(prompt), emit)
            except ContextFullError:
                if self._has_begun:
                    break
            except TransientModelError:
                if self._is_truncated:  # max_tokens ended a call, which finish_reason says
                    return None
                raise
        raise ContextFullError

    def _pass_on(self, deltas: Iterator[Delta], emit: Callable[[Delta], None]) -> None:
        for delta in deltas:
            if delta.call and (self._request.parallel_tool_calls or not self.calls):
                self.calls += 1
                delta = Delta(call=delta.call._replace(id=f"call_{secrets.token_hex(12)}"))
            elif delta.call or not (delta.text or delta.thinking):
                continue
            self._has_begun = True
            emit(delta)

    def _reply(self, prompt: list[Message]) -> Iterator[Delta]:
        if not self._request.must_call():
            model, schema = SchemaFallback(self), self._request.reply_schema()
            if not (schema and self._tools):
                yield from model.chat(prompt, self._tools, schema)
                return
            # The schema's grammar would forbid every call, so it applies only once the model has chosen to answer.
            calls = [delta for delta in model.chat(prompt, self._tools) if delta.call or delta.thinking]
            if any(delta.call for delta in calls):
                yield from (delta._replace(text="") for delta in calls)
            else:
                self._is_truncated = False
                yield from model.chat(prompt, schema=schema)
            return
        # Ollama has no tool_choice, so a grammar leaves the model nothing but a call.
        demand = Message("user", f"Call one of these tools now: {json.dumps([each._asdict() for each in self._tools])}")
        text = "".join(delta.text for delta in self.chat([*prompt, demand], schema=call_schema(self._tools)))
        try:
            chosen = json.loads(text)
            call = ToolCall(chosen["action"], chosen["arguments"])
        except (ValueError, LookupError, TypeError):
            raise TransientModelError("The model's tool call does not parse.") from None
        yield Delta(call=call)
