"""The messages of one chat, and what to give up when they outgrow the model's window."""

from __future__ import annotations

from typing import NamedTuple

from ofa.model.backend import Message

_DROPPED = "[This output was dropped to make room.]"


class _Entry(NamedTuple):
    message: Message
    spare: str | None  # the content to fall back on, if some of it can go
    starts_turn: bool = False


class Conversation:
    def __init__(self, system: str) -> None:
        self._system = Message("system", system)
        self._entries: list[_Entry] = []

    def messages(self) -> list[Message]:
        return [self._system, *(entry.message for entry in self._entries)]

    def ask(self, question: str, documents: str) -> None:
        content = f"{documents}\n\n{question}" if documents else question
        self._entries.append(_Entry(Message("user", content), question if documents else None, starts_turn=True))

    def add(self, message: Message) -> None:
        bulky = message.role == "tool" and len(message.content) > 4 * len(_DROPPED)
        self._entries.append(_Entry(message, _DROPPED if bulky else None))

    def clear(self) -> None:
        self._entries.clear()

    def drop_last_turn(self) -> None:
        while self._entries and not self._entries.pop().starts_turn:
            pass

    def make_room(self) -> str | None:
        """Give up the older half of the documents and tool output, or else of the turns. Says which."""
        bulky = [index for index, entry in enumerate(self._entries) if entry.spare is not None]
        turns = [index for index, entry in enumerate(self._entries) if entry.starts_turn]
        older = [index for index in bulky if index < turns[-1]]
        cuts = [index for index in turns if index]  # the user's own commands may precede the first turn
        if not older and cuts:
            del self._entries[: cuts[(len(cuts) - 1) // 2]]
            return "the oldest turns"
        for index in (older or bulky)[: (len(older or bulky) + 1) // 2]:
            message, spare, starts_turn = self._entries[index]
            self._entries[index] = _Entry(message._replace(content=spare or ""), None, starts_turn)
        return "older documentation and tool output" if bulky else None
