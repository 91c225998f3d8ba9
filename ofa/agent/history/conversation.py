"""The messages of one chat. Except when they are rewritten whole, they only grow, so the prompt cache stays valid."""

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
_IMAGE_CHARS, _MESSAGE_OVERHEAD_CHARS = 4000, 20


class EntryKind(StrEnum):
    """What an entry is. The values are saved to disk, and shown by /history."""

    QUESTION = "questions"
    REPLY = "replies"
    OUTPUT = "tool output"
    NOTE = "notes"  # the user's own commands, and what ofa tells the model
    SKILL = "skills"
    SUMMARY = "summary"


class Entry(NamedTuple):
    """One message, with what compaction needs to know about it."""

    kind: EntryKind
    message: Message
    short_content: str | None = None  # what compaction reduces the content to; None keeps all of it
    label: str = ""  # a skill's name, or the requests that a summary quotes

    @property
    def core_text(self) -> str:
        """The text without what compaction may drop, such as the passages in front of a question."""
        return self.message.content if self.short_content is None else self.short_content

    def compacted(self) -> Entry:
        """Return the entry reduced to its core text, without thinking or images."""
        return self._replace(
            message=self.message._replace(content=self.core_text, thinking="", images=()), short_content=None
        )


class Recorder(Protocol):
    """Is told of each change to a conversation, so that it can save it."""

    def entry_added(self, entry: Entry) -> None: ...
    def entries_rewritten(self, entries: Sequence[Entry]) -> None: ...
    def plan_changed(self, plan: Plan) -> None: ...


def message_chars(message: Message) -> int:
    """Return a message's size in characters, counting a fixed amount for each image."""
    calls = sum(len(call.name) + len(json.dumps(call.arguments)) for call in message.calls)
    return (
        _MESSAGE_OVERHEAD_CHARS
        + len(message.content)
        + len(message.thinking)
        + calls
        + _IMAGE_CHARS * len(message.images)
    )


class Conversation:
    """The system prompt, the entries and the plan that the model works from."""

    def __init__(
        self, system: str, recorder: Recorder | None = None, entries: Sequence[Entry] = (), plan: Plan = NO_PLAN
    ) -> None:
        self.reset(system, recorder, entries, plan)

    def reset(self, system: str, recorder: Recorder | None, entries: Sequence[Entry], plan: Plan) -> None:
        """Become another conversation, without telling either recorder."""
        self.system = system
        self.plan = plan
        self._recorder = recorder
        self._entries = list(entries)
        self._size = sum(message_chars(entry.message) for entry in entries)

    @property
    def entries(self) -> Sequence[Entry]:
        return self._entries

    @property
    def size(self) -> int:
        return len(self.system) + self._size

    def messages(self) -> list[Message]:
        return [Message("system", self.system), *(entry.message for entry in self._entries)]

    def contains(self, text: str) -> bool:
        return any(text in entry.message.content for entry in self._entries)

    def add_question(self, question: str, documents: str = "", images: Sequence[bytes] = ()) -> None:
        message = Message("user", f"{documents}\n\n{question}" if documents else question, images=tuple(images))
        self._append(Entry(EntryKind.QUESTION, message, question if documents else None))

    def add(self, message: Message) -> None:
        """Add a reply or a tool's result."""
        is_bulky = message.role == "tool" and len(message.content) > 4 * len(_DROPPED)
        kind = EntryKind.OUTPUT if message.role == "tool" else EntryKind.REPLY
        self._append(Entry(kind, message, _DROPPED if is_bulky else None))

    def add_note(self, text: str, short_content: str | None = None, images: Sequence[bytes] = ()) -> None:
        """Tell the model something in a user message that is not a question."""
        self._append(Entry(EntryKind.NOTE, Message("user", text, images=tuple(images)), short_content))

    def add_skill(self, name: str, text: str) -> None:
        self._append(
            Entry(EntryKind.SKILL, Message("user", f"Follow this skill where it applies:\n\n{text}"), label=name)
        )

    def skills(self) -> list[str]:
        """Return the names of the skills that are turned on."""
        return [entry.label for entry in self._entries if entry.kind is EntryKind.SKILL]

    def set_plan(self, plan: Plan) -> None:
        self.plan = plan
        if self._recorder:
            self._recorder.plan_changed(plan)

    def rewrite(self, entries: Sequence[Entry]) -> None:
        self._entries = list(entries)
        self._size = sum(message_chars(entry.message) for entry in entries)
        if self._recorder:
            self._recorder.entries_rewritten(self._entries)

    def last_index(self, kind: EntryKind) -> int | None:
        return next((index for index in reversed(range(len(self._entries))) if self._entries[index].kind is kind), None)

    def drop_last_turn(self) -> Entry | None:
        """Remove the last question and all after it except skills, and return that question."""
        if (start := self.last_index(EntryKind.QUESTION)) is None:
            return None
        question, later = self._entries[start], self._entries[start:]
        self.rewrite([*self._entries[:start], *(entry for entry in later if entry.kind is EntryKind.SKILL)])
        return question

    def sizes_by_kind(self) -> Counter[str]:
        sizes = Counter({"rules": len(self.system)})
        for entry in self._entries:
            own_size = message_chars((entry.compacted() if entry.kind is EntryKind.QUESTION else entry).message)
            sizes.update({entry.kind.value: own_size, "references": message_chars(entry.message) - own_size})
        return +sizes

    def _append(self, entry: Entry) -> None:
        self._entries.append(entry)
        self._size += message_chars(entry.message)
        if self._recorder:
            self._recorder.entry_added(entry)
