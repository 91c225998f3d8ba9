"""An MCP server that searches the documentation."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, TypedDict

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import Field

from ofa import __version__
from ofa.common.errors import OfaError

if TYPE_CHECKING:
    from ofa.knowledge.search.library import Library

_CHARS_PER_PASSAGE = 2500  # more than any passage takes, including its code fence


# One search result. A docstring here would become part of the tool's schema, which models read.
class Passage(TypedDict):
    page_content: str
    source: str
    score: float


def docs_server(library: Callable[[], "Library"]) -> MCPServer[None]:
    """Return an MCP server with one tool, retrieve_docs."""
    server: MCPServer[None] = MCPServer("ofa", version=__version__, log_level=None)

    @server.tool(annotations=ToolAnnotations(read_only_hint=True, open_world_hint=False))
    def retrieve_docs(
        query: Annotated[str, Field(min_length=1)],
        k: Annotated[int, Field(ge=1, le=50, description="the most passages to return")] = 4,
    ) -> list[Passage]:
        """Search the documentation of this cluster and its software. The best passage comes first."""
        try:
            hits = library().search(query, k * _CHARS_PER_PASSAGE).hits[:k]
        except OfaError as error:
            raise ToolError(str(error)) from None
        best_first = sorted(hits, key=lambda hit: -hit.score)
        return [Passage(page_content=hit.text, source=hit.source, score=round(hit.score, 4)) for hit in best_first]

    return server
