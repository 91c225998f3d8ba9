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
    def __init__(self, backend: Backend, is_native: bool = True) -> None:
        self._backend = backend
        self._native = is_native

    def chat(
        self, messages: Sequence[Message], tools: Sequence[ToolSpec] = (), schema: dict[str, Any] | None = None
    ) -> Iterator[Delta]:
        if self._native:
            try:
                yield from self._backend.chat(messages, tools, schema)
                return
            except NoToolSupportError:
                self._native = False
        if not tools:
            yield from self._backend.chat(list(map(_as_plain, messages)), schema=schema)
            return
        plain = _with_instructions(messages, tools)
        lead_in = yield from up_to_a_call(self._backend.chat(plain), [_CALL_START])
        if lead_in is None:
            return
        if lead_in.strip():
            plain += [Message("assistant", lead_in), Message("user", "Write that tool call.")]
        yield from _decoded_call(self._backend.chat(plain, schema=call_schema(tools)))

    def call(self, messages: Sequence[Message], tools: Sequence[ToolSpec]) -> Iterator[Delta]:
        """The reply can only be a call. The start of the prompt is as in `chat`, so the server's cache holds."""
        if self._native:
            asked = [*messages, Message("user", f"Reply with the call as JSON: {_CALL_FORM}")]
            yield from _decoded_call(self._backend.chat(asked, tools, call_schema(tools)))
        else:
            yield from _decoded_call(self._backend.chat(_with_instructions(messages, tools), schema=call_schema(tools)))


def _with_instructions(messages: Sequence[Message], tools: Sequence[ToolSpec]) -> list[Message]:
    system, *plain = map(_as_plain, messages)
    return [system._replace(content=f"{system.content}\n\n{_instructions(tools)}"), *_example(tools), *plain]


def _decoded_call(deltas: Iterator[Delta]) -> Iterator[Delta]:
    pieces, has_called = [], False
    for delta in deltas:
        pieces.append(delta.text)
        has_called |= bool(delta.call)  # some servers put a model's own calls before the grammar
        yield Delta(thinking=delta.thinking, call=delta.call, usage=delta.usage)
    if has_called:
        return
    try:
        call = json.loads("".join(pieces))
        yield Delta(call=ToolCall(call["action"], call["arguments"]))
    except (ValueError, LookupError, TypeError):
        raise TransientModelError("The model's tool call was cut short. Raise OFA_NUM_PREDICT.") from None


def up_to_a_call(deltas: Iterator[Delta], starts: Sequence[str]) -> Generator[Delta, None, str | None]:
    """Pass on the text before a call, which begins with one of `starts`, and return it. None if there is no call."""
    passed, held = list[str](), ""
    for delta in deltas:
        text, held = held + delta.text, ""
        for brace in re.finditer(r"\{\s*", text):
            opening = "{" + text[brace.end() :]
            if opening.startswith(tuple(starts)):
                yield Delta(text[: brace.start()])
                return "".join([*passed, text[: brace.start()]])
            if any(start.startswith(opening) for start in starts):
                text, held = text[: brace.start()], text[brace.start() :]
                break
        passed.append(text)
        yield delta._replace(text=text)
    yield Delta(held)
    return None


def call_schema(tools: Sequence[ToolSpec]) -> dict[str, Any]:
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


def _example(tools: Sequence[ToolSpec]) -> list[Message]:
    """Told but not shown, a small model explains the steps to the user instead of taking them."""
    call = ToolCall(tools[0].name, dict.fromkeys(tools[0].parameters.get("required", ()), "example"))
    return [Message("user", "Show me how you use a tool."), _as_plain(Message("assistant", "", (call,)))]


def _as_plain(message: Message) -> Message:
    if message.answers:
        return Message("user", f"Result of {message.answers.name}:\n{message.content}")
    calls = [json.dumps({"action": call.name, "arguments": call.arguments}) for call in message.calls]
    return Message(message.role, "\n".join(filter(None, [message.content, *calls])), images=message.images)
