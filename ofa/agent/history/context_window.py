"""Keeping a conversation within the model's window."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence

from ofa.agent import events
from ofa.agent.history.conversation import Conversation, Entry, EntryKind, size_of
from ofa.agent.tools.plan import plan_as_text
from ofa.model.backend import Backend, ContextFullError, Message, ToolSpec, TransientModelError, Usage

# Shares of the window. The gap between the first two makes compaction, which costs the server's cache, rare.
_FULL, _GOAL, _WORTH_A_SUMMARY, _SUMMARY = 0.8, 0.55, 0.15, 0.1
_FIRST_CHARS_A_TOKEN = 3.5
_REQUEST_CHARS = 400
SUMMARISE = (
    "Write notes from which you could carry on without the conversation above: what the user wants and has ruled "
    "out, what is done, the files, commands and job ids that matter, what failed, and what is next. Be brief."
)


class ContextWindow:
    """Tokens are counted by the server. What it has not seen yet is reckoned at the rate of what it has."""

    def __init__(
        self, backend: Backend, tools: Callable[[], Sequence[ToolSpec]], window: Callable[[], int], emit: events.Emit
    ) -> None:
        self._backend = backend
        self._tools = tools
        self._ask_window = window
        self._emit = emit
        self._chars_a_token = _FIRST_CHARS_A_TOKEN
        self.size = 0  # in tokens; unknown until the model is there

    @property
    def _tools_size(self) -> int:
        return len(json.dumps([tool.as_function() for tool in self._tools()]))

    def measure(self) -> None:
        self.size = self._ask_window()

    def used(self, conversation: Conversation) -> int:
        return self._tokens(conversation.size + self._tools_size)

    def used_by_kind(self, conversation: Conversation) -> dict[str, int]:
        sizes = {"tools": self._tools_size, **conversation.sizes_by_kind()}
        return {kind: self._tokens(size) for kind, size in sizes.items()}

    def learn(self, conversation: Conversation, usage: Usage) -> None:
        """From the count of the conversation as it was just sent."""
        if usage.prompt:
            self._chars_a_token = min((conversation.size + self._tools_size) / usage.prompt, 8)

    def keep_room(self, conversation: Conversation) -> None:
        self.size = self.size or self._ask_window()
        if self.used(conversation) > _FULL * self.size:
            self._compact(conversation, _GOAL * self.size, least_to_summarise=_WORTH_A_SUMMARY * self.size)

    def compact(self, conversation: Conversation) -> bool:
        """As far as it will go. False if nothing could be given up."""
        self.measure()
        return self._compact(conversation, goal=0, least_to_summarise=0)

    def make_room(self, conversation: Conversation) -> bool:
        """After the server has refused it as too long. In the end, even the newest output and references go."""
        self.measure()
        goal = _GOAL * min(self.size, self.used(conversation))
        if self._compact(conversation, goal, least_to_summarise=0):
            return True
        if not self._slim(conversation, goal, len(conversation.entries)):
            return False
        self._emit(events.Notice("The newest output or references do not fit the model's context, so they had to go."))
        return True

    def _tokens(self, characters: int) -> int:
        return round(characters / self._chars_a_token)

    def _compact(self, conversation: Conversation, goal: float, least_to_summarise: float) -> bool:
        before = self.used(conversation)
        compacted = self._slim(conversation, goal, _newest_step(conversation))
        summarised = self.used(conversation) > goal and self._summarise(conversation, least_to_summarise)
        if compacted or summarised:
            done = ["dropped old output and references"] * compacted + ["summarised the older steps"] * summarised
            counts = f"from {before:,} to {self.used(conversation):,} tokens"
            self._emit(events.Notice(f"Compacted the context {counts}: {' and '.join(done)}."))
        return compacted or summarised

    def _slim(self, conversation: Conversation, goal: float, end: int) -> bool:
        entries = list(conversation.entries)
        excess = (self.used(conversation) - goal) * self._chars_a_token
        for index, entry in enumerate(entries[:end]):
            if excess > 0:
                entries[index] = entry.compacted()
                excess -= size_of(entry.message) - size_of(entries[index].message)
        if entries == conversation.entries:
            return False
        conversation.rewrite(entries)
        return True

    def _summarise(self, conversation: Conversation, least: float) -> bool:
        end, task = _newest_step(conversation), conversation.last(EntryKind.QUESTION)
        older, newest = conversation.entries[:end], conversation.entries[end:]
        kept = [entry for index, entry in enumerate(older) if entry.kind is EntryKind.SKILL or index == task]
        size = sum(size_of(entry.message) for entry in older) - sum(size_of(entry.message) for entry in kept)
        if self._tokens(size) <= least or all(entry in kept or entry.kind is EntryKind.SUMMARY for entry in older):
            return False
        room = int(min(_SUMMARY * self.size * self._chars_a_token, size / 2))
        requests = _requests([entry for entry in older if entry not in kept], room // 2)
        parts = {
            "The user's earlier requests": requests,
            "Your notes": self._notes(conversation.system, older, room),
            "Your plan": plan_as_text(conversation.plan),
        }
        text = "\n\n".join(f"{heading}:\n{part}" for heading, part in parts.items() if part)
        summary = Message("user", f"[Earlier steps were removed to make room.]\n\n{text}".strip())
        conversation.rewrite([Entry(EntryKind.SUMMARY, summary, label=requests), *kept, *newest])
        return True

    def _notes(self, system: str, older: Sequence[Entry], room: int) -> str:
        self._emit(events.Status("Summarising the conversation"))
        notes = ""
        try:
            messages = [Message("system", system), *(entry.message for entry in older), Message("user", SUMMARISE)]
            for delta in self._backend.chat(messages):
                notes += delta.text
                if len(notes) > room:
                    break
        except (ContextFullError, TransientModelError):
            self._emit(events.Notice("The model gave no summary. It keeps your requests and its plan."))
        finally:
            self._emit(events.Status(""))
        return notes[:room].strip()


def _newest_step(conversation: Conversation) -> int:
    """Where it starts: at the last question, or at the last reply to that."""
    return max(conversation.last(EntryKind.QUESTION) or 0, conversation.last(EntryKind.REPLY) or 0)


def _requests(entries: Sequence[Entry], room: int) -> str:
    """In the user's own words, which no summary can distort: the first, and the latest that fit."""
    lines = []
    for entry in entries:
        if entry.kind is EntryKind.SUMMARY:
            lines += entry.label.splitlines()
        elif entry.kind is EntryKind.QUESTION:
            lines.append(f"- {' '.join(entry.core_text.split())[:_REQUEST_CHARS]}")
    while len(lines) > 1 and sum(map(len, lines)) > room:
        del lines[1]
    return "\n".join(lines)
