"""The messages of one chat. They are only added to, so the server's cache holds, until they are rewritten whole."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple, Protocol

from ofa.agent.events import Plan
from ofa.model.backend import Message

NO_PLAN = Plan([], 0)
_DROPPED = "[This output was dropped to make room.]"
_IMAGE_CHARS, _FRAME_CHARS = 4000, 20


class EntryKind(StrEnum):
    QUESTION = "questions"
    REPLY = "replies"
    OUTPUT = "tool output"
    NOTE = "notes"  # the user's own commands, and what ofa tells the model
    SKILL = "skills"
    SUMMARY = "summary"


class Entry(NamedTuple):
    kind: EntryKind
    message: Message
    spare: str | None = None  # the content to fall back on, if some of it can go
    label: str = ""  # a skill's name, or the requests that a summary quotes

    @property
    def core_text(self) -> str:
        return self.message.content if self.spare is None else self.spare

    def compacted(self) -> Entry:
        return self._replace(message=self.message._replace(content=self.core_text, thinking="", images=()), spare=None)


class Recorder(Protocol):
    def added(self, entry: Entry) -> None: ...
    def rewritten(self, entries: Sequence[Entry]) -> None: ...
    def planned(self, plan: Plan) -> None: ...


def size_of(message: Message) -> int:
    """In characters, or what an image costs as such."""
    calls = sum(len(call.name) + len(json.dumps(call.arguments)) for call in message.calls)
    return _FRAME_CHARS + len(message.content) + len(message.thinking) + calls + _IMAGE_CHARS * len(message.images)


class Conversation:
    def __init__(
        self, system: str, recorder: Recorder | None = None, entries: Sequence[Entry] = (), plan: Plan = NO_PLAN
    ) -> None:
        self.system = system
        self.plan = plan
        self._recorder = recorder
        self._entries = list(entries)
        self._size = sum(size_of(entry.message) for entry in entries)

    @property
    def entries(self) -> Sequence[Entry]:
        return self._entries

    @property
    def size(self) -> int:
        return len(self.system) + self._size

    def messages(self) -> list[Message]:
        return [Message("system", self.system), *(entry.message for entry in self._entries)]

    def holds(self, text: str) -> bool:
        return any(text in entry.message.content for entry in self._entries)

    def add_question(self, question: str, documents: str = "", images: Sequence[bytes] = ()) -> None:
        message = Message("user", f"{documents}\n\n{question}" if documents else question, images=tuple(images))
        self._append(Entry(EntryKind.QUESTION, message, question if documents else None))

    def add(self, message: Message) -> None:
        """A reply, or a tool's result."""
        bulky = message.role == "tool" and len(message.content) > 4 * len(_DROPPED)
        kind = EntryKind.OUTPUT if message.role == "tool" else EntryKind.REPLY
        self._append(Entry(kind, message, _DROPPED if bulky else None))

    def add_note(self, text: str, spare: str | None = None, images: Sequence[bytes] = ()) -> None:
        self._append(Entry(EntryKind.NOTE, Message("user", text, images=tuple(images)), spare))

    def add_skill(self, name: str, text: str) -> None:
        self._append(
            Entry(EntryKind.SKILL, Message("user", f"Follow this skill where it applies:\n\n{text}"), label=name)
        )

    def skills(self) -> list[str]:
        return [entry.label for entry in self._entries if entry.kind is EntryKind.SKILL]

    def set_plan(self, plan: Plan) -> None:
        self.plan = plan
        if self._recorder:
            self._recorder.planned(plan)

    def rewrite(self, entries: Sequence[Entry]) -> None:
        self._entries = list(entries)
        self._size = sum(size_of(entry.message) for entry in entries)
        if self._recorder:
            self._recorder.rewritten(self._entries)

    def last(self, kind: EntryKind) -> int | None:
        return next((index for index in reversed(range(len(self._entries))) if self._entries[index].kind is kind), None)

    def drop_last_turn(self) -> Entry | None:
        """Returns its question."""
        if (start := self.last(EntryKind.QUESTION)) is None:
            return None
        question, later = self._entries[start], self._entries[start:]
        self.rewrite([*self._entries[:start], *(entry for entry in later if entry.kind is EntryKind.SKILL)])
        return question

    def sizes_by_kind(self) -> Counter[str]:
        sizes = Counter({"rules": len(self.system)})
        for entry in self._entries:
            own = size_of((entry.compacted() if entry.kind is EntryKind.QUESTION else entry).message)
            sizes.update({entry.kind.value: own, "references": size_of(entry.message) - own})
        return +sizes

    def _append(self, entry: Entry) -> None:
        self._entries.append(entry)
        self._size += size_of(entry.message)
        if self._recorder:
            self._recorder.added(entry)
