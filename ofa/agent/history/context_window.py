"""Keeping a conversation within the model's context window."""

from __future__ import annotations

import json
import logging
from collections.abc import Callable, Sequence

from ofa.agent import events
from ofa.agent.history.conversation import Conversation, Entry, EntryKind, message_chars
from ofa.model.backend import Backend, ContextFullError, Message, ToolSpec, TransientModelError, Usage

log = logging.getLogger(__name__)

# Fractions of the window. Compaction invalidates the prompt cache, so the gap between the first two keeps it rare.
_COMPACT_ABOVE, _COMPACT_TO, _MIN_TO_SUMMARISE, _MAX_SUMMARY = 0.8, 0.55, 0.15, 0.1
_INITIAL_CHARS_PER_TOKEN = 3.5
_MAX_REQUEST_CHARS = 400
SUMMARISE = (
    "Write notes from which you could carry on without the conversation above: what the user wants and has ruled "
    "out, what is done, the files, commands and job ids that matter, what failed, and what is next. Be brief."
)


class ContextWindow:
    """Estimates a conversation's tokens from the server's last count, and compacts it when it grows too long."""

    def __init__(
        self, backend: Backend, tools: Callable[[], Sequence[ToolSpec]], window: Callable[[], int], emit: events.Emit
    ) -> None:
        self._backend = backend
        self._tools = tools
        self._get_window_size = window
        self._emit = emit
        self._chars_per_token = _INITIAL_CHARS_PER_TOKEN
        self.size = 0  # in tokens; 0 until the model is loaded

    @property
    def _tools_size(self) -> int:
        return len(json.dumps([tool.as_function() for tool in self._tools()]))

    def refresh_size(self) -> None:
        self.size = self._get_window_size()

    def used(self, conversation: Conversation) -> int:
        """Estimate the tokens of the conversation and the tools' descriptions."""
        return self._tokens(conversation.size + self._tools_size)

    def used_by_kind(self, conversation: Conversation) -> dict[str, int]:
        sizes = {"tools": self._tools_size, **conversation.sizes_by_kind()}
        return {kind: self._tokens(size) for kind, size in sizes.items()}

    def calibrate(self, conversation: Conversation, usage: Usage) -> None:
        """Update the characters per token from the server's count for the request that was just sent."""
        if usage.prompt:
            self._chars_per_token = min((conversation.size + self._tools_size) / usage.prompt, 8)

    def compact_if_full(self, conversation: Conversation) -> None:
        self.size = self.size or self._get_window_size()
        if self.used(conversation) > _COMPACT_ABOVE * self.size:
            self._compact(conversation, _COMPACT_TO * self.size, min_tokens_to_summarise=_MIN_TO_SUMMARISE * self.size)

    def compact(self, conversation: Conversation) -> bool:
        """Compact as far as possible, and return whether anything was removed."""
        self.refresh_size()
        return self._compact(conversation, target_tokens=0, min_tokens_to_summarise=0)

    def shrink_after_overflow(self, conversation: Conversation) -> bool:
        """Shrink a conversation that the server refused as too long, and return whether that was possible.

        As a last resort, this drops even the newest output and references.
        """
        self.refresh_size()
        target_tokens = _COMPACT_TO * min(self.size, self.used(conversation))
        if self._compact(conversation, target_tokens, min_tokens_to_summarise=0):
            return True
        if not self._drop_bulky_content(conversation, target_tokens, len(conversation.entries)):
            return False
        log.info("Dropped the newest output or references, leaving %d tokens", self.used(conversation))
        self._emit(events.Notice("The newest output or references do not fit the model's context, so they had to go."))
        return True

    def _tokens(self, characters: int) -> int:
        return round(characters / self._chars_per_token)

    def _compact(self, conversation: Conversation, target_tokens: float, min_tokens_to_summarise: float) -> bool:
        before = self.used(conversation)
        actions = []
        if self._drop_bulky_content(conversation, target_tokens, _newest_step_start(conversation)):
            actions.append("dropped old output and references")
        if self.used(conversation) > target_tokens and self._summarise(conversation, min_tokens_to_summarise):
            actions.append("summarised the older steps")
        if actions:
            report = f"from {before:,} to {self.used(conversation):,} tokens: {' and '.join(actions)}"
            log.info("Compacted the context %s", report)
            self._emit(events.Notice(f"Compacted the context {report}."))
        return bool(actions)

    def _drop_bulky_content(self, conversation: Conversation, target_tokens: float, end: int) -> bool:
        """Compact the entries before `end`, oldest first, until the target is met. Return whether any changed."""
        entries = list(conversation.entries)
        excess = (self.used(conversation) - target_tokens) * self._chars_per_token
        for index, entry in enumerate(entries[:end]):
            if excess > 0:
                entries[index] = entry.compacted()
                excess -= message_chars(entry.message) - message_chars(entries[index].message)
        if entries == conversation.entries:
            return False
        conversation.rewrite(entries)
        return True

    def _summarise(self, conversation: Conversation, min_tokens: float) -> bool:
        """Replace the older steps with a summary if they are over `min_tokens`. Return whether they were."""
        end, task = _newest_step_start(conversation), conversation.last_index(EntryKind.QUESTION)
        older, newest = conversation.entries[:end], conversation.entries[end:]
        kept = [entry for index, entry in enumerate(older) if entry.kind is EntryKind.SKILL or index == task]
        size = sum(message_chars(entry.message) for entry in older) - sum(
            message_chars(entry.message) for entry in kept
        )
        if self._tokens(size) <= min_tokens or all(entry in kept or entry.kind is EntryKind.SUMMARY for entry in older):
            return False
        max_chars = int(min(_MAX_SUMMARY * self.size * self._chars_per_token, size / 2))
        requests = _earlier_requests([entry for entry in older if entry not in kept], max_chars // 2)
        parts = {
            "The user's earlier requests": requests,
            "Your notes": self._ask_for_notes(conversation.system, older, max_chars),
            "Your plan": _plan_as_text(conversation.plan),
        }
        text = "\n\n".join(f"{heading}:\n{part}" for heading, part in parts.items() if part)
        summary = Message("user", f"[Earlier steps were removed to make room.]\n\n{text}".strip())
        conversation.rewrite([Entry(EntryKind.SUMMARY, summary, label=requests), *kept, *newest])
        return True

    def _ask_for_notes(self, system: str, older: Sequence[Entry], max_chars: int) -> str:
        self._emit(events.Status("Summarising the conversation"))
        notes = ""
        try:
            messages = [Message("system", system), *(entry.message for entry in older), Message("user", SUMMARISE)]
            for delta in self._backend.chat(messages):
                notes += delta.text
                if len(notes) > max_chars:
                    break
        except (ContextFullError, TransientModelError):
            log.warning("The model gave no summary", exc_info=True)
            self._emit(events.Notice("The model gave no summary. It keeps your requests and its plan."))
        finally:
            self._emit(events.Status(""))
        return notes[:max_chars].strip()


def _newest_step_start(conversation: Conversation) -> int:
    """Return the index of the last question, or of the last reply to it."""
    return max(conversation.last_index(EntryKind.QUESTION) or 0, conversation.last_index(EntryKind.REPLY) or 0)


def _earlier_requests(entries: Sequence[Entry], max_chars: int) -> str:
    """Quote the user's first request and the latest that fit, since a summary could distort them."""
    lines = []
    for entry in entries:
        if entry.kind is EntryKind.SUMMARY:
            lines += entry.label.splitlines()
        elif entry.kind is EntryKind.QUESTION:
            lines.append(f"- {' '.join(entry.core_text.split())[:_MAX_REQUEST_CHARS]}")
    while len(lines) > 1 and sum(map(len, lines)) > max_chars:
        del lines[1]
    return "\n".join(lines)


def _plan_as_text(plan: events.Plan) -> str:
    return "\n".join(f"[{'x' if index < plan.done else ' '}] {step}" for index, step in enumerate(plan.steps))
