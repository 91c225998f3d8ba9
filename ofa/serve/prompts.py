"""Build the model's prompt from a client's conversation.

A client sends its history without the passages that ofa added. They are retrieved again for each of its questions, so
the prompt begins as it did last time, and the model's server need read only what is new.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from ofa.agent.prompt.passages import DocumentationSearch
from ofa.model.backend import Message

if TYPE_CHECKING:
    from ofa.knowledge.search.library import Library

_CLIENT_TOOLS_NOTE = (
    "You are reached through another program. If it gives you tools, use them; "
    "otherwise give the user the commands to run."
)
_CHARS_PER_TOKEN = 3.5
_PROMPT_SHARE = 0.85  # of the context window; the rest is left for the reply
_SEARCHED_QUESTIONS = 32  # Up to twice this many get passages, so that the first of them seldom changes.


class ServedMode(NamedTuple):
    """A mode as the server offers it, under a model id such as ofa-code."""

    system: str
    memory: Callable[[], str]
    library: Callable[[], Library] | None

    def prompts(self, messages: Sequence[Message], window: int, tools_chars: int = 0) -> Iterator[list[Message]]:
        """Yield prompts to try, best first. Each has fewer passages than the one before, and the last has none."""
        client_system = list(itertools.takewhile(lambda message: message.role == "system", messages))
        parts = [
            self.system,
            self.system and _CLIENT_TOOLS_NOTE,
            self.memory(),
            *(message.content for message in client_system),
        ]
        plain = [Message("system", "\n\n".join(filter(None, parts))), *messages[len(client_system) :]]
        passages = self._passages(plain)
        message_chars = sum(len(message.content) + sum(len(str(call)) for call in message.calls) for message in plain)
        available_chars = window * _CHARS_PER_TOKEN * _PROMPT_SHARE - message_chars - tools_chars
        for kept in map(dict, _shrinking_suffixes(passages)):
            if sum(map(len, kept.values())) <= available_chars:
                yield [
                    message._replace(content=f"{kept[index]}\n\n{message.content}") if index in kept else message
                    for index, message in enumerate(plain)
                ]
        yield plain

    def _passages(self, messages: Sequence[Message]) -> list[tuple[int, str]]:
        """Return the documentation for each recent question, with that question's index in `messages`."""
        if self.library is None:
            return []
        questions = [index for index, message in enumerate(messages) if message.role == "user" and message.content]
        first = max(0, len(questions) // _SEARCHED_QUESTIONS - 1) * _SEARCHED_QUESTIONS
        documentation = DocumentationSearch(self.library)
        found = [(index, documentation.passages_for(messages[index].content)) for index in questions[first:]]
        return [(index, context) for index, context in found if context]


def _shrinking_suffixes[T](items: list[T]) -> Iterator[list[T]]:
    """Yield ever shorter endings of the list, down to its last item.

    The cuts fall at round numbers, which stay put as items are added.
    """
    last = len(items) - 1
    cuts = {last >> shift << shift for shift in range(last.bit_length() + 1)} if items else set()
    return (items[cut:] for cut in sorted(cuts))
