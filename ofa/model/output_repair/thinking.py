"""Separate thinking that a server's parser has left in the text of a reply."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ofa.model.backend import Abilities, Backend, Delta, Message, ToolSpec

_OPEN, _CLOSE = "<think>", "</think>"


class ThinkTagParser:
    """A Backend that turns a leading <think>...</think> into thinking, so that no tool call is looked for there."""

    def __init__(self, model: Backend) -> None:
        self._model = model

    def abilities(self) -> Abilities:
        return self._model.abilities()

    def chat(
        self,
        messages: Sequence[Message],
        tools: Sequence[ToolSpec] = (),
        schema: dict[str, Any] | None = None,
        sampling: Mapping[str, Any] = {},
    ) -> Iterator[Delta]:
        buffered, phase = "", "start"
        for delta in self._model.chat(messages, tools, schema, sampling):
            text, buffered, thought = buffered + delta.text, "", ""
            if phase == "start":
                if text.lstrip().startswith(_OPEN):
                    text, phase = text.lstrip().removeprefix(_OPEN), "thinking"
                elif _OPEN.startswith(text.lstrip()):
                    text, buffered = "", text
                else:
                    phase = "answer"
            if phase == "thinking":
                thought, closed, text = text.partition(_CLOSE)
                if closed:
                    phase = "answer"
                else:
                    thought, buffered = thought[: -len(_CLOSE)], thought[-len(_CLOSE) :]
            yield delta._replace(text=text, thinking=delta.thinking + thought)
        yield Delta(thinking=buffered) if phase == "thinking" else Delta(buffered)
