"""Tool calls for a model that has none, by decoding to a JSON schema.

The model writes freely, so that an answer streams and its code needs no JSON escapes. As soon as it
starts on a call, it is stopped and asked again under the schema, so that the call is well formed.
"""

from __future__ import annotations

import json
import re
from collections.abc import Generator, Iterator, Sequence
from typing import Any

from ofa.model.backend import Backend, Delta, Message, NoToolSupportError, ToolCall, ToolSpec, TransientModelError

_CALL_START = '{"action"'
_CALL_FORM = '{"action": NAME, "arguments": {...}}'


class SchemaFallback:
    """Uses a back end's native tool calls, and switches to calls by schema once it turns out to have none."""

    def __init__(self, backend: Backend, is_native: bool = True) -> None:
        self._backend = backend
        self._is_native = is_native

    def chat(
        self, messages: Sequence[Message], tools: Sequence[ToolSpec] = (), schema: dict[str, Any] | None = None
    ) -> Iterator[Delta]:
        if self._is_native:
            try:
                yield from self._backend.chat(messages, tools, schema)
                return
            except NoToolSupportError:
                self._is_native = False
        if not tools:
            yield from self._backend.chat(list(map(_as_plain_text, messages)), schema=schema)
            return
        plain = _with_instructions(messages, tools)
        lead_in = yield from _stream_until_call(self._backend.chat(plain), [_CALL_START])
        if lead_in is None:
            return
        if lead_in.strip():
            plain += [Message("assistant", lead_in), Message("user", "Write that tool call.")]
        yield from _decode_call(self._backend.chat(plain, schema=call_schema(tools)))

    def call(self, messages: Sequence[Message], tools: Sequence[ToolSpec]) -> Iterator[Delta]:
        """Make the model reply with a tool call. The prompt starts as in `chat`, so the server can reuse its cache."""
        if self._is_native:
            prompt = [*messages, Message("user", f"Reply with the call as JSON: {_CALL_FORM}")]
            yield from _decode_call(self._backend.chat(prompt, tools, call_schema(tools)))
        else:
            yield from _decode_call(self._backend.chat(_with_instructions(messages, tools), schema=call_schema(tools)))


def _with_instructions(messages: Sequence[Message], tools: Sequence[ToolSpec]) -> list[Message]:
    system, *plain = map(_as_plain_text, messages)
    return [system._replace(content=f"{system.content}\n\n{_instructions(tools)}"), *_example_exchange(tools), *plain]


def _decode_call(deltas: Iterator[Delta]) -> Iterator[Delta]:
    """Turn a reply that was written under `call_schema` into a tool call."""
    pieces, has_called = [], False
    for delta in deltas:
        pieces.append(delta.text)
        has_called |= bool(delta.call)  # Some servers let a model's native calls override the grammar.
        yield Delta(thinking=delta.thinking, call=delta.call, usage=delta.usage)
    if has_called:
        return
    try:
        call = json.loads("".join(pieces))
        yield Delta(call=ToolCall(call["action"], call["arguments"]))
    except (ValueError, LookupError, TypeError):
        raise TransientModelError("The model's tool call was cut short. Raise OFA_NUM_PREDICT.") from None


def _stream_until_call(deltas: Iterator[Delta], starts: Sequence[str]) -> Generator[Delta, None, str | None]:
    """Yield the text before a call, which begins with one of `starts`.

    Return that text, or None if there is no call.
    """
    passed, buffered = list[str](), ""
    for delta in deltas:
        text, buffered = buffered + delta.text, ""
        for brace in re.finditer(r"\{\s*", text):
            opening = "{" + text[brace.end() :]
            if opening.startswith(tuple(starts)):
                yield Delta(text[: brace.start()])
                return "".join([*passed, text[: brace.start()]])
            if any(start.startswith(opening) for start in starts):
                text, buffered = text[: brace.start()], text[brace.start() :]
                break
        passed.append(text)
        yield delta._replace(text=text)
    yield Delta(buffered)
    return None


def call_schema(tools: Sequence[ToolSpec]) -> dict[str, Any]:
    """Return a JSON schema that allows exactly one call of one of the tools."""
    return {
        "anyOf": [
            {
                "type": "object",
                "properties": {"action": {"const": tool.name}, "arguments": tool.parameters},
                "required": ["action", "arguments"],
                "additionalProperties": False,
            }
            for tool in tools
        ]
    }


def _instructions(tools: Sequence[ToolSpec]) -> str:
    listing = "\n".join(
        f"- {tool.name}({', '.join(tool.parameters['properties'])}): {tool.description}" for tool in tools
    )
    return (
        f"Your tools:\n{listing}\n"
        f"To use one, write {_CALL_FORM} and wait for its result. "
        "Answer a question in plain words."
    )


def _example_exchange(tools: Sequence[ToolSpec]) -> list[Message]:
    """Return a sample call. If it is only told, a small model explains the steps to the user instead of taking them."""
    call = ToolCall(tools[0].name, dict.fromkeys(tools[0].parameters.get("required", ()), "example"))
    return [Message("user", "Show me how you use a tool."), _as_plain_text(Message("assistant", "", (call,)))]


def _as_plain_text(message: Message) -> Message:
    """Return the message with its tool calls or its tool result written as ordinary text."""
    if message.answers:
        return Message("user", f"Result of {message.answers.name}:\n{message.content}")
    calls = [json.dumps({"action": call.name, "arguments": call.arguments}) for call in message.calls]
    return Message(message.role, "\n".join(filter(None, [message.content, *calls])), images=message.images)
