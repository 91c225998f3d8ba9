"""What Ollama reports about a model, and the request that suits that model."""

from __future__ import annotations

import base64
import re
from collections.abc import Callable, Sequence
from typing import Any

import ollama

from ofa.common.errors import ImagesRefusedError
from ofa.model import message_rewriting, tool_schemas
from ofa.model.backend import DEFAULT_CONTEXT, Abilities, Message, NoToolSupportError, ToolSpec

# Ollama's repeat penalty of 1.1 punishes the exact copying that edits need. And it lets a reply fill the context.
_DEFAULT_OPTIONS = {"repeat_penalty": 1.0, "num_predict": 32768}
_EMPTY_SYSTEM_MESSAGE = Message("system", "")


class OllamaModel:
    """One installed model, as Ollama's /api/show describes it."""

    def __init__(self, name: str, show_response: ollama.ShowResponse) -> None:
        model_info = show_response.modelinfo or {}
        architecture = model_info.get("general.architecture")
        self.name = name
        self.abilities = Abilities(model_info.get("general.parameter_count", 0), tool_choice=False)
        self.capabilities = show_response.capabilities or []
        self.trained_context: int = model_info.get(f"{architecture}.context_length", DEFAULT_CONTEXT)
        publisher_parameters = show_response.parameters or ""  # These take priority over ofa's defaults.
        self.default_options = {
            name: value for name, value in _DEFAULT_OPTIONS.items() if name not in publisher_parameters
        }
        parser_line = re.search(r"^PARSER (\S+)$", show_response.modelfile or "", re.MULTILINE)
        self._parser = "harmony" if architecture in ("gptoss", "gpt-oss") else parser_line[1] if parser_line else ""
        self._template = show_response.template or ""
        self.has_chat_format = self._template != "{{ .Prompt }}" or "\nRENDERER " in (show_response.modelfile or "")
        self.uses_response_tags = "<response></response>" in self._template  # as Granite 3.3 does when it thinks

    def prompt_fields(self, messages: Sequence[Message], tools: Sequence[ToolSpec]) -> dict[str, Any]:
        """Return a request's messages and tools, in the form that this model's template takes."""
        # Ollama would drop the images silently.
        if "vision" not in self.capabilities and any(message.images for message in messages):
            raise ImagesRefusedError(f"{self.name} does not see images. Choose a model that does with --model.")
        if tools and "tools" not in self.capabilities:
            raise NoToolSupportError(self.name)
        is_gemma = self._parser.startswith("gemma4")
        is_jinja = "{%" in self._template  # Newer Ollamas run the publisher's strict template; Go's take any order.
        if is_gemma:
            messages = list(message_rewriting.call_text_as_thinking(message_rewriting.alternate_roles(messages)))
        elif is_jinja:
            messages = list(
                message_rewriting.assign_call_ids(
                    message_rewriting.alternate_roles(messages), message_rewriting.MISTRAL_ID
                )
            )
        may_drop_calls = is_gemma or (not self._parser and ".ToolCalls" in self._template)
        rewrite = tool_schemas.for_gemma if is_gemma else tool_schemas.flattened
        return {
            "messages": [
                _as_ollama(message, with_ids=is_jinja) for message in messages if message != _EMPTY_SYSTEM_MESSAGE
            ],
            "tools": [rewrite(tool).as_function() for tool in tools],
            **({"logprobs": True} if tools and may_drop_calls else {}),  # See read_reply.
        }

    def thinking_fields(self, level: str, has_schema: bool, is_at_least: Callable[[str], bool]) -> dict[str, Any]:
        """Return the fields that ask for a level of thinking. `is_at_least` compares the server's version."""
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
