"""Thinking that a server's parser has left in the text of a reply."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ofa.model.backend import Abilities, Backend, Delta, Message, ToolSpec

_OPEN, _CLOSE = "<think>", "</think>"


class ThinkTagParser:
    """A reply that starts with <think> is thinking up to </think>, so no call is ever looked for in there."""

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
        held, place = "", "start"
        for delta in self._model.chat(messages, tools, schema, sampling):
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
