"""The search_docs and read_doc tools."""

from __future__ import annotations

from pydantic import Field

from ofa.agent.prompt.passages import DocumentationSearch
from ofa.agent.tools.base import MAX_RESULT_CHARS, Arguments, Tool, ToolResult, truncated
from ofa.agent.tools.registry import ToolContext, provides_tools

_MAX_LINE_CHARS = 2000


class SearchArguments(Arguments):
    query: str = Field(min_length=1)


class ReadArguments(Arguments):
    source: str = Field(description="as a <doc> names it, without the lines or pages")
    first_line: int = Field(default=1, ge=1)
    find: str = Field(default="", description="show only the lines that hold this text")


class DocumentationTools:
    """The model's own access to the library, besides the passages that come with each question."""

    def __init__(self, documentation: DocumentationSearch) -> None:
        self._documentation = documentation

    def tools(self) -> list[Tool]:
        return [
            Tool("search_docs", "Search the site's and the user's documents.", SearchArguments, self._search),
            Tool(
                "read_doc",
                "Read or grep a whole file that a <doc> came from.",
                ReadArguments,
                self._read,
                keywords="<doc ",
            ),
        ]

    def _search(self, arguments: SearchArguments) -> ToolResult:
        passages = self._documentation.search(arguments.query)
        return ToolResult(passages or "Nothing was found.", f"{len(passages)} characters")

    def _read(self, arguments: ReadArguments) -> ToolResult:
        from ofa.knowledge.search.packing import fenced

        source, lines = self._documentation.get_library().read_document(arguments.source)
        shown, chars_left, more = list[str](), MAX_RESULT_CHARS, ""
        for number, line in enumerate(lines[arguments.first_line - 1 :], start=arguments.first_line):
            if arguments.find.casefold() not in line.casefold():
                continue
            if chars_left < 0:
                more = f"\n[{len(lines)} lines in all. Go on with first_line={number}.]"
                break
            shown.append(f"{number}: {truncated(line, _MAX_LINE_CHARS)}")
            chars_left -= len(shown[-1]) + 1
        if not shown:
            return ToolResult(f"No such line among the file's {len(lines)}.", "0 lines")
        return ToolResult(fenced(source, "\n".join(shown)) + more, f"{len(shown)} lines")


@provides_tools(order=60)
def documentation_tools(context: ToolContext) -> list[Tool]:
    return DocumentationTools(context.documentation).tools() if context.documentation else []
