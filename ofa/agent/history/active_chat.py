"""The conversation that is open now, together with the journal that saves it."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from ofa.agent import events
from ofa.agent.history import journal
from ofa.agent.history.conversation import Conversation
from ofa.storage.conversations import ChatStore


class ActiveChat:
    """`conversation` stays the same object when another saved conversation is opened, but `journal` does not."""

    def __init__(
        self,
        store: ChatStore,
        start: journal.SavedConversation,
        build_system_prompt: Callable[[], str],
        emit: events.Emit,
        create_via_launcher: Callable[[Path, bytes], int] | None = None,
    ) -> None:
        self._store = store
        self._mode_name = start.mode
        self._build_system_prompt = build_system_prompt
        self._emit = emit
        self._create_via_launcher = create_via_launcher
        self.conversation = Conversation("")
        self._open(start)

    def start_new(self) -> None:
        self._open(journal.new_conversation(self._mode_name))

    def reload_if_outdated(self) -> None:
        """Load the conversation again if --forget-private has removed passages from it meanwhile."""
        if self.journal.is_outdated:
            self._open(journal.load(self._store, self.journal.id))
            self._notify("A private collection was forgotten, so this conversation has lost its passages.")

    def refresh_system_prompt(self) -> None:
        self.conversation.system = self._build_system_prompt()

    def _open(self, saved: journal.SavedConversation) -> None:
        system_prompt = self._build_system_prompt()
        self.journal = journal.Journal(self._store, saved, self._notify, self._create_via_launcher)
        self.conversation.reset(system_prompt, self.journal, saved.entries, saved.plan)

    def _notify(self, text: str) -> None:
        self._emit(events.Notice(text))
