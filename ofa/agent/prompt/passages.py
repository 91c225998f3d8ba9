"""Retrieving the passages of documentation that go with a question, and keeping track of their sources."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from ofa.config.modes import DEFAULT_BUDGET

if TYPE_CHECKING:
    from ofa.knowledge.search.library import Library


class DocumentationSearch:
    """Searches the library for one conversation, whose topic and citations it remembers."""

    def __init__(self, get_library: Callable[[], Library]) -> None:
        self.get_library = get_library
        self._citations: list[dict[str, str]] = []
        self._topic = ""  # the last question that was not a follow-up

    def passages_for(self, question: str, budget: int = DEFAULT_BUDGET, library: Library | None = None) -> str:
        """Return the passages for a question of the user's, which may follow up the current topic."""
        from ofa.knowledge.search.query import is_follow_up

        passages = self.search(question, self._topic, budget, library)
        if not self._topic or not is_follow_up(question):
            self._topic = question if passages else ""
        return passages

    def search(self, query: str, topic: str = "", budget: int = DEFAULT_BUDGET, library: Library | None = None) -> str:
        """Return up to `budget` characters of passages, and record their sources."""
        passages, hits = (library or self.get_library()).search(query, budget, topic)
        for hit in hits:
            if hit.citation() not in self._citations:
                self._citations.append(hit.citation())
        return passages

    @property
    def has_topic(self) -> bool:
        return bool(self._topic)

    def forget_topic(self) -> None:
        """Start a new conversation, whose first question follows nothing."""
        self._topic = ""

    def take_citations(self) -> list[dict[str, str]]:
        """Return the sources of the passages that the model has been given since the last call."""
        citations, self._citations = self._citations, []
        return citations
