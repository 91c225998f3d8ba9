"""Generate the reply to one chat request. This runs on a thread of its own."""

from __future__ import annotations

import json
import logging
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

log = logging.getLogger(__name__)

ServedModel = OllamaBackend | EndpointBackend
_RETRY_PAUSE_SECONDS = 1.0  # The model daemon may not have noticed yet that an allocation has ended.


class Generation:
    """One request's work with the model. It is also a Backend, which applies the request's sampling."""

    def __init__(self, request: ChatRequest, mode: ServedMode, model: ServedModel) -> None:
        self.cancellation = Cancellation()
        self.usage = Usage(0, 0)
        self._call_count = 0
        self._is_truncated = False
        self._has_emitted = False
        self._request = request
        self._messages = request.conversation()
        self._tools = request.callable_tools()
        self._mode = mode
        self._model = model

    @property
    def finish_reason(self) -> str:
        return "length" if self._is_truncated else "tool_calls" if self._call_count else "stop"

    def run(self, emit: Callable[[Delta], None]) -> None:
        """Emit the reply, and retry once after a transient failure. Each delta has text, thinking or a call."""
        try:
            self._attempt(emit)
        except TransientModelError:
            if self._has_emitted or self.cancellation.is_cancelled:
                raise
            log.warning("Retrying a request after a transient failure", exc_info=True)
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
        """Ask the model, noting its usage. A tool call through SchemaFallback takes two such requests."""
        for delta in self._model.chat(
            messages, tools, schema, {**self._request.sampling(), **sampling}, self.cancellation
        ):
            self.usage = delta.usage or self.usage
            self._is_truncated |= delta.truncated
            yield delta

    def _attempt(self, emit: Callable[[Delta], None]) -> None:
        """Try prompts with fewer and fewer passages until one fits the context window."""
        for prompt in self._mode.prompts(self._messages, self._model.window(), len(json.dumps(self._tools))):
            try:
                return self._forward(self._reply(prompt), emit)
            except ContextFullError:
                log.debug("The prompt did not fit the context window")
                if self._has_emitted:
                    break
            except TransientModelError:
                if self._is_truncated:  # max_tokens cut a tool call short, and finish_reason reports that.
                    return None
                raise
        raise ContextFullError

    def _forward(self, deltas: Iterator[Delta], emit: Callable[[Delta], None]) -> None:
        """Emit the deltas that the client should see, and give each tool call an id."""
        for delta in deltas:
            if delta.call and (self._request.parallel_tool_calls or not self._call_count):
                self._call_count += 1
                delta = Delta(call=delta.call._replace(id=f"call_{secrets.token_hex(12)}"))
            elif delta.call or not (delta.text or delta.thinking):
                continue
            self._has_emitted = True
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
        instruction = Message(
            "user", f"Call one of these tools now: {json.dumps([tool._asdict() for tool in self._tools])}"
        )
        text = "".join(delta.text for delta in self.chat([*prompt, instruction], schema=call_schema(self._tools)))
        try:
            chosen = json.loads(text)
            call = ToolCall(chosen["action"], chosen["arguments"])
        except (ValueError, LookupError, TypeError):
            raise TransientModelError("The model's tool call does not parse.") from None
        yield Delta(call=call)
