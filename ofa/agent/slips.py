"""Putting right what a local model, or its server's parser, lets slip into the text of a reply."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from ofa.model.backend import Backend, Delta, Message, ToolCall, ToolSpec

_OPEN, _CLOSE = "<think>", "</think>"
_WRAPPING = re.compile(r"\A(?:\s|```\w*|<\|?tool_call\|?>|\[TOOL_CALLS\])*|(?:```|</tool_call>|<tool_call\|>)\s*\Z")
_CODE = re.compile(r"```.*?```|`[^`\n]*`", re.DOTALL)


class WithFoldedThinking:
    """A reply that starts with <think> is thinking up to </think>, so no call is ever looked for in there."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def chat(
        self, messages: Sequence[Message], tools: Sequence[ToolSpec] = (), schema: dict[str, Any] | None = None
    ) -> Iterator[Delta]:
        held, place = "", "start"
        for delta in self._backend.chat(messages, tools, schema):
            text, held, thought = held + delta.text, "", ""
            if place == "start":
                if text.lstrip().startswith(_OPEN):
                    text, place = text.lstrip().removeprefix(_OPEN), "thinking"
                elif _OPEN.startswith(text.lstrip()):
                    text, held = "", text
                else:
                    place = "answer"
            if place == "thinking":
                thought, closed, text = text.partition(_CLOSE)
                if closed:
                    place = "answer"
                else:
                    thought, held = thought[: -len(_CLOSE)], thought[-len(_CLOSE) :]
            yield delta._replace(text=text, thinking=delta.thinking + thought)
        yield Delta(thinking=held) if place == "thinking" else Delta(held)


def call_in_text(text: str, tools: Collection[str]) -> ToolCall | None:
    """Only if the reply is nothing but the call: one among prose may be an example."""
    try:
        call = json.loads(_WRAPPING.sub("", text))
        call = call[0] if isinstance(call, list) and len(call) == 1 else call
        arguments = call.get("arguments", call.get("parameters"))
        arguments = json.loads(arguments) if isinstance(arguments, str) else arguments
        is_call = call["name"] in tools and isinstance(arguments, dict)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return None
    return ToolCall(call["name"], arguments, "recovered") if is_call else None


def looks_like_a_call(text: str, tools: Collection[str]) -> bool:
    names = "|".join(map(re.escape, tools))
    signs = (
        rf'<\|?tool_call\|?>|\[TOOL_CALLS\]|<function=|(?<!": )\{{\s*"name":\s*"({names})",\s*"(arguments|parameters)"'
    )
    return bool(re.search(signs, _CODE.sub("", text)))
