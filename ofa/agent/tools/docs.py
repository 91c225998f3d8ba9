"""search_docs, read_doc, and the passages that join each question."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from pydantic import Field

from ofa.agent.tools.base import MAX_RESULT_CHARS, Arguments, Tool, ToolResult
from ofa.config.modes import DEFAULT_BUDGET

if TYPE_CHECKING:
    from ofa.knowledge.search.library import Library

_MAX_LINE_CHARS = 2000


class SearchArguments(Arguments):
    query: str = Field(min_length=1)


class ReadArguments(Arguments):
    source: str = Field(description="as a <doc> names it, without the lines or pages")
    first_line: int = Field(default=1, ge=1)
    find: str = Field(default="", description="show only the lines that hold this text")


class DocumentationSearch:
    def __init__(self, library: Callable[[], Library]) -> None:
        self._library = library
        self._cited: list[dict[str, str]] = []
        self._topic = ""  # the last question that stood on its own

    def tools(self) -> list[Tool]:
        return [
            Tool("search_docs", "Search the site's and the user's documents.", SearchArguments, self._search),
            Tool("read_doc", "Read or grep a whole file that a <doc> came from.", ReadArguments, self._read),
        ]

    def passages_for(self, question: str, budget: int = DEFAULT_BUDGET, library: Library | None = None) -> str:
        from ofa.knowledge.search.query import is_follow_up

        context = self._context(question, self._topic, budget, library)
        if not self._topic or not is_follow_up(question):
            self._topic = question if context else ""
        return context

    @property
    def has_topic(self) -> bool:
        return bool(self._topic)

    def forget_topic(self) -> None:
        """For a new conversation, whose first question follows nothing."""
        self._topic = ""

    def take_citations(self) -> list[dict[str, str]]:
        """Of what the model has been given since the last call."""
        cited, self._cited = self._cited, []
        return cited

    def _context(
        self, query: str, earlier: str = "", budget: int = DEFAULT_BUDGET, library: Library | None = None
    ) -> str:
        context, hits = (library or self._library()).search(query, budget, earlier)
        for hit in hits:
            if hit.citation() not in self._cited:
                self._cited.append(hit.citation())
        return context

    def _search(self, arguments: SearchArguments) -> ToolResult:
        context = self._context(arguments.query)
        return ToolResult(context or "Nothing was found.", f"{len(context)} characters")

    def _read(self, arguments: ReadArguments) -> ToolResult:
        from ofa.knowledge.search.packing import fenced

        source, lines = self._library().read_document(arguments.source)
        shown, room, more = list[str](), MAX_RESULT_CHARS, ""
        for number, line in enumerate(lines[arguments.first_line - 1 :], start=arguments.first_line):
            if arguments.find.casefold() not in line.casefold():
                continue
            if room < 0:
                more = f"\n[{len(lines)} lines in all. Go on with first_line={number}.]"
                break
            shown.append(f"{number}: {line[:_MAX_LINE_CHARS]}{' [cut]' * (len(line) > _MAX_LINE_CHARS)}")
            room -= len(shown[-1]) + 1
        if not shown:
            return ToolResult(f"No such line among the file's {len(lines)}.", "0 lines")
        return ToolResult(fenced(source, "\n".join(shown)) + more, f"{len(shown)} lines")
