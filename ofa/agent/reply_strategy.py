"""How the loop gets the model's next reply. ofa/agent/guided has a second strategy, for small models."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from enum import StrEnum
from typing import Protocol

from ofa.model.backend import Backend, BadRequestError, Delta, Message, NoToolSupportError, ToolSpec
from ofa.model.schema_fallback import SchemaFallback

log = logging.getLogger(__name__)


class ToolChoice(StrEnum):
    """Whether the next reply may, must or must not call a tool."""

    AUTO = "auto"
    REQUIRED = "required"
    NONE = "none"


class ReplyStrategy(Protocol):
    """A way to get a model's next reply."""

    @property
    def accepts_feedback(self) -> bool:
        """Whether it is worth asking again when a final reply leaves the task unfinished."""

    def reply(self, messages: Sequence[Message], tools: Sequence[ToolSpec], choice: ToolChoice) -> Iterator[Delta]: ...

    def warm_cache(self, messages: Sequence[Message], tools: Sequence[ToolSpec]) -> Iterator[Delta]:
        """Send a request with the same prefix as those of `reply`, only to fill the server's prompt cache."""


class NativeToolCalling:
    """Lets the model choose its own tool calls, and forces one only when the loop requires it."""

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
            except (BadRequestError, NoToolSupportError):  # not every OpenAI-style server has tool_choice
                log.debug("The server refused a required tool call", exc_info=True)
        yield from self._with_fallback.call(messages, tools)
