"""Tool calls for a model that has none, by decoding to a JSON schema.

Each step is first a short, constrained choice between a tool call and a reply. A reply is then
written freely, so that it streams and its code needs no JSON escapes.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from typing import Any

from ofa.model.backend import (
    Backend,
    Delta,
    Message,
    NoToolSupportError,
    PassingModelError,
    ToolCall,
    ToolSpec,
)

_REPLY = "reply"


class WithSchemaFallback:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._native = True

    def chat(
        self,
        messages: Sequence[Message],
        tools: Sequence[ToolSpec] = (),
        schema: dict[str, Any] | None = None,
    ) -> Iterator[Delta]:
        if self._native:
            try:
                yield from self._backend.chat(messages, tools, schema)
                return
            except NoToolSupportError:
                self._native = False
        plain = [_as_plain(message) for message in messages]
        if tools:
            # The question comes last, so that both requests share the conversation as their cached prefix.
            choice = self._backend.chat(
                [*plain, Message("user", _instructions(tools))], schema=step_schema(tools)
            )
            try:
                step = json.loads("".join(delta.text for delta in choice))
                if step["action"] != _REPLY:
                    yield Delta(call=ToolCall(step["action"], step["arguments"]))
                    return
            except (ValueError, LookupError, TypeError):
                raise PassingModelError(
                    "The model's tool call was cut short. Raise OFA_NUM_PREDICT."
                ) from None
        yield from self._backend.chat(plain, schema=schema)


def step_schema(tools: Sequence[ToolSpec]) -> dict[str, Any]:
    def action(name: str, **more: object) -> dict[str, Any]:
        properties = {"action": {"const": name}, **more}
        return {
            "type": "object",
            "properties": properties,
            "required": list(properties),
            "additionalProperties": False,
        }

    return {"anyOf": [action(_REPLY), *(action(tool.name, arguments=tool.parameters) for tool in tools)]}


def _instructions(tools: Sequence[ToolSpec]) -> str:
    listing = "\n".join(
        f"- {tool.name}({', '.join(tool.parameters['properties'])}): {tool.description}" for tool in tools
    )
    return (
        f"Choose your next action. The tools:\n{listing}\n"
        'To use one, write {"action": NAME, "arguments": {...}}. '
        f'If the request is a question that you can answer now, or its work is done, write {{"action": "{_REPLY}"}}.'
    )


def _as_plain(message: Message) -> Message:
    if message.answers:
        return Message("user", f"Result of {message.answers.name}:\n{message.content}")
    calls = [json.dumps({"action": call.name, "arguments": call.arguments}) for call in message.calls]
    return Message(message.role, "\n".join(filter(None, [message.content, *calls])))
