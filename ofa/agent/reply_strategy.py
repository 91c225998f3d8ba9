"""Asking a model that makes its own tool calls."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from enum import StrEnum
from typing import Protocol

from ofa.model.backend import Backend, BadRequestError, Delta, Message, NoToolSupportError, ToolSpec
from ofa.model.schema_fallback import SchemaFallback


class ToolChoice(StrEnum):
    AUTO = "auto"
    REQUIRED = "required"
    NONE = "none"


class ReplyStrategy(Protocol):
    """A way to get a model's next reply."""

    @property
    def accepts_feedback(self) -> bool:
        """Whether it is worth asking again after a last reply that falls short."""

    def reply(self, messages: Sequence[Message], tools: Sequence[ToolSpec], choice: ToolChoice) -> Iterator[Delta]: ...

    def warm_cache(self, messages: Sequence[Message], tools: Sequence[ToolSpec]) -> Iterator[Delta]:
        """A request that starts as `reply`'s do, and has no other effect."""


class NativeToolCalling:
    """The model is left alone, unless it has just described the work instead of doing it."""

    accepts_feedback = True

    def __init__(self, model: Backend) -> None:
        self._model = model
        self._with_fallback = SchemaFallback(model)

    def warm_cache(self, messages: Sequence[Message], tools: Sequence[ToolSpec]) -> Iterator[Delta]:
        return self._with_fallback.chat(messages, tools)

    def reply(self, messages: Sequence[Message], tools: Sequence[ToolSpec], choice: ToolChoice) -> Iterator[Delta]:
        # The tools are sent even when none may be called: they come first in the prompt, which is cached.
        if choice is not ToolChoice.REQUIRED:
            yield from self._with_fallback.chat(messages, tools)
            return
        if self._model.abilities().tool_choice:
            try:
                yield from self._model.chat(messages, tools, sampling={"tool_choice": choice.value})
                return
            except (BadRequestError, NoToolSupportError):  # not every server that speaks the API has it
                pass
        yield from self._with_fallback.call(messages, tools)
