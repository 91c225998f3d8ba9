"""What the model is given for a client's conversation.

A client sends its history without our passages. They are found again for each of its questions, so
the prompt begins as it did last time, and the model's server need read only what is new.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from ofa.agent.tools.docs import DocumentationSearch
from ofa.model.backend import Message

if TYPE_CHECKING:
    from ofa.knowledge.search.library import Library

_CLIENTS_TOOLS = (
    "You are reached through another program. If it gives you tools, use them; "
    "otherwise give the user the commands to run."
)
_CHARS_A_TOKEN = 3.5
_PROMPTS_SHARE = 0.85  # of the window; the rest is the reply's
_SEARCHED_QUESTIONS = 32  # from this many to twice as many, so that the first one seldom moves


class ServedMode(NamedTuple):
    """A mode, as a model id."""

    system: str
    memory: Callable[[], str]
    library: Callable[[], Library] | None

    def prompts(self, messages: Sequence[Message], window: int, tools_chars: int = 0) -> Iterator[list[Message]]:
        """Best first. Each has fewer passages than the one before, and the last has none."""
        theirs = list(itertools.takewhile(lambda message: message.role == "system", messages))
        parts = [self.system, self.system and _CLIENTS_TOOLS, self.memory(), *(message.content for message in theirs)]
        plain = [Message("system", "\n\n".join(filter(None, parts))), *messages[len(theirs) :]]
        passages = self._passages(plain)
        own_chars = sum(len(message.content) + sum(len(str(call)) for call in message.calls) for message in plain)
        room = window * _CHARS_A_TOKEN * _PROMPTS_SHARE - own_chars - tools_chars
        for kept in map(dict, _tails(passages)):
            if sum(map(len, kept.values())) <= room:
                yield [
                    message._replace(content=f"{kept[index]}\n\n{message.content}") if index in kept else message
                    for index, message in enumerate(plain)
                ]
        yield plain

    def _passages(self, messages: Sequence[Message]) -> list[tuple[int, str]]:
        if self.library is None:
            return []
        questions = [index for index, message in enumerate(messages) if message.role == "user" and message.content]
        first = max(0, len(questions) // _SEARCHED_QUESTIONS - 1) * _SEARCHED_QUESTIONS
        documentation = DocumentationSearch(self.library)
        found = [(index, documentation.passages_for(messages[index].content)) for index in questions[first:]]
        return [(index, context) for index, context in found if context]


def _tails[T](items: list[T]) -> Iterator[list[T]]:
    """Ever shorter, down to the last item. The cuts fall at round numbers, which stay put as items are added."""
    last = len(items) - 1
    cuts = {last >> shift << shift for shift in range(last.bit_length() + 1)} if items else set()
    return (items[cut:] for cut in sorted(cuts))
