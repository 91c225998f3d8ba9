"""What Ollama tells of a model, and the request that suits it."""

from __future__ import annotations

import base64
import re
from collections.abc import Callable, Sequence
from typing import Any

import ollama

from ofa.common.errors import ImagesRefusedError
from ofa.model import history, tool_schemas
from ofa.model.backend import DEFAULT_CONTEXT, Abilities, Message, NoToolSupportError, ToolSpec

# Ollama's repeat penalty of 1.1 punishes the exact copying that edits need. And it lets a reply fill the context.
_DEFAULT_OPTIONS = {"repeat_penalty": 1.0, "num_predict": 32768}
_NO_RULES = Message("system", "")


class OllamaModel:
    def __init__(self, name: str, shown: ollama.ShowResponse) -> None:
        facts = shown.modelinfo or {}
        architecture = facts.get("general.architecture")
        self.name = name
        self.abilities = Abilities(facts.get("general.parameter_count", 0), tool_choice=False)
        self.capabilities = shown.capabilities or []
        self.trained_context: int = facts.get(f"{architecture}.context_length", DEFAULT_CONTEXT)
        own = shown.parameters or ""  # the publisher's, which stay
        self.default_options = {name: value for name, value in _DEFAULT_OPTIONS.items() if name not in own}
        named = re.search(r"^PARSER (\S+)$", shown.modelfile or "", re.MULTILINE)
        self._parser = "harmony" if architecture in ("gptoss", "gpt-oss") else named[1] if named else ""
        self._template = shown.template or ""
        self.has_chat_format = self._template != "{{ .Prompt }}" or "\nRENDERER " in (shown.modelfile or "")
        self.uses_response_tags = "<response></response>" in self._template  # Granite 3.3, when it thinks

    def prompt_fields(self, messages: Sequence[Message], tools: Sequence[ToolSpec]) -> dict[str, Any]:
        if "vision" not in self.capabilities and any(each.images for each in messages):  # Ollama drops them silently
            raise ImagesRefusedError(f"{self.name} does not see images. Choose a model that does with --model.")
        if tools and "tools" not in self.capabilities:
            raise NoToolSupportError(self.name)
        is_gemma = self._parser.startswith("gemma4")
        is_jinja = "{%" in self._template  # a newer Ollama runs the publisher's own. Go templates take any order.
        if is_gemma:
            messages = list(history.calls_without_text(history.alternating(messages)))
        elif is_jinja:
            messages = list(history.with_call_ids(history.alternating(messages), history.MISTRAL_ID))
        drops_calls = is_gemma or (not self._parser and ".ToolCalls" in self._template)
        rewrite = tool_schemas.for_gemma if is_gemma else tool_schemas.flattened
        return {
            "messages": [_as_ollama(message, with_ids=is_jinja) for message in messages if message != _NO_RULES],
            "tools": [rewrite(tool).as_function() for tool in tools],
            **({"logprobs": True} if tools and drops_calls else {}),  # see read_reply
        }

    def thinking_fields(self, level: str, has_schema: bool, is_at_least: Callable[[str], bool]) -> dict[str, Any]:
        """`is_at_least` says whether the server has a version."""
        if not level or "thinking" not in self.capabilities:
            return {}
        if self._parser == "harmony":  # gpt-oss cannot stop thinking
            return {"think": "low" if level == "off" else level}
        # With its other built-in parsers, an older Ollama applies a schema only once some thinking has ended.
        if has_schema and self._parser not in ("", "gemma4") and not is_at_least("0.32.0"):
            return {"think": True}
        return {"think": level != "off" and level}


def _as_ollama(message: Message, with_ids: bool) -> dict[str, Any]:
    calls = [
        {"function": {"name": call.name, "arguments": call.arguments}, **({"id": call.id} if with_ids else {})}
        for call in message.calls
    ]
    fields = {
        "role": message.role,
        "content": message.content,
        "thinking": message.thinking,
        "images": [base64.b64encode(image).decode() for image in message.images],
        "tool_calls": calls,
        "tool_name": message.answers and message.answers.name,
        "tool_call_id": with_ids and message.answers and message.answers.id,
    }
    return {name: value for name, value in fields.items() if value}
