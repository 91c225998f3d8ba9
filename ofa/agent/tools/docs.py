"""search_docs, and the passages that join each question."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from pydantic import Field

from ofa.agent.tools.base import Arguments, Outcome, Tool
from ofa.cli import DEFAULT_BUDGET

if TYPE_CHECKING:
    from ofa.knowledge.search import Library


class SearchArguments(Arguments):
    query: str = Field(min_length=1)


class Documentation:
    def __init__(self, library: Callable[[], Library]) -> None:
        self._library = library
        self._cited: list[dict[str, str]] = []

    def tools(self) -> list[Tool]:
        return [Tool("search_docs", "Search the cluster's documentation.", SearchArguments, self._for_model)]

    def context_for(self, query: str) -> str:
        result = self._library().search(query, DEFAULT_BUDGET)
        for passage, _ in result.hits:
            citation = {"source": passage.source, "place": passage.place, "url": passage.url}
            if citation not in self._cited:
                self._cited.append(citation)
        return result.context

    def take_citations(self) -> list[dict[str, str]]:
        """Of what the model has been given since the last call."""
        cited, self._cited = self._cited, []
        return cited

    def _for_model(self, arguments: SearchArguments) -> Outcome:
        context = self.context_for(arguments.query)
        return Outcome(context or "Nothing was found.", f"{len(context)} characters")
