"""The search and fetch tools. Each request leaves the cluster, so each needs approval."""

from __future__ import annotations

import os
import urllib.parse
from collections.abc import Callable, Mapping, Sequence

from pydantic import Field

from ofa.agent.approvals import Action, Approvals, Request
from ofa.agent.tools import safe_fetch
from ofa.agent.tools.base import Arguments, Tool, ToolError, ToolResult, page_of, require_approval
from ofa.agent.tools.registry import ToolContext, provides_tools
from ofa.agent.workspace import formats
from ofa.common.errors import KnowledgeError
from ofa.knowledge.secrets.masking import mask_secrets

_KEYWORDS = r"\b(web|online|internet|google|latest (version|release))\b"
_MAX_RESULTS = 6


class SearchArguments(Arguments):
    query: str = Field(min_length=1)


class FetchArguments(Arguments):
    url: str
    start: int = Field(default=0, ge=0, description="the character to go on from")
    page: int = Field(default=1, ge=1, description="of a PDF")


def outbound_request(question: str, text: str) -> Request:
    """Return the request to send text off the cluster. Text that seems to hold a secret is asked for in every mode."""
    if all(mask_secrets(form) == form for form in (text, urllib.parse.unquote_plus(text))):
        return Request(Action.WEB, question, text)
    return Request(Action.WEB, f"This seems to hold a password or a token. {question}", text, phrase="send it")


def _ask_search_engine(query: str) -> Sequence[Mapping[str, str]]:
    from ddgs import DDGS
    from ddgs.engines import ENGINES
    from ddgs.exceptions import DDGSException

    if "duckduckgo" not in ENGINES["text"]:  # ddgs would then send the query to all of its other engines
        raise ToolError("This version of ddgs cannot search DuckDuckGo, so nothing was sent.")
    try:
        engine = DDGS(timeout=4, verify=os.environ.get("SSL_CERT_FILE", True))
        return engine.text(query, max_results=_MAX_RESULTS, backend="duckduckgo")
    except DDGSException as error:
        raise ToolError(f"The search gave nothing ({str(error)[:200]}). This machine may have no internet.") from None


class WebTools:
    """Searches the web and fetches pages. It keeps the last page, so that reading on sends nothing."""

    def __init__(
        self,
        approvals: Approvals,
        fetch: Callable[[str], safe_fetch.Page] = safe_fetch.fetch,
    ) -> None:
        self._approvals = approvals
        self._fetch = fetch
        self._last_page: dict[str, safe_fetch.Page] = {}

    def tools(self) -> list[Tool]:
        return [
            Tool("search", "Search the web.", SearchArguments, self.search, keywords=_KEYWORDS),
            Tool("fetch", "Read a web page.", FetchArguments, self.fetch, keywords=f"{_KEYWORDS}|https?://"),
        ]

    def search(self, arguments: SearchArguments) -> ToolResult:
        from ofa.knowledge.search.packing import fenced

        require_approval(self._approvals, outbound_request("Send this to DuckDuckGo?", arguments.query))
        hits = [
            fenced(hit["href"], f"{hit['title']}\n{hit['body'][:500]}") for hit in _ask_search_engine(arguments.query)
        ]
        return ToolResult("\n".join(hits), f"{len(hits)} results")

    def fetch(self, arguments: FetchArguments) -> ToolResult:
        from ofa.knowledge.search.packing import fenced

        continues_last_page = (arguments.start or arguments.page > 1) and arguments.url in self._last_page
        if not continues_last_page:
            require_approval(self._approvals, outbound_request("Fetch this from the web?", arguments.url))
            self._last_page = {arguments.url: self._fetch(arguments.url)}
        page = self._last_page[arguments.url]
        if page.content.startswith(b"%PDF-"):
            text = formats.pdf_text(page.content, arguments.page)
        else:
            text = page_of(_as_text(page), arguments.start, "start")
        return ToolResult(fenced(page.url, text), f"{len(text)} characters")


def _as_text(page: safe_fetch.Page) -> str:
    from ofa.knowledge.ingest.decoding import decode
    from ofa.knowledge.ingest.webpages import html_as_markdown

    is_html = "html" in page.media_type or (not page.media_type and b"<html" in page.content[:1000].lower())
    try:
        text = decode(page.content, page.encoding, is_html)
        return html_as_markdown(text) if is_html else text
    except KnowledgeError:
        raise ToolError(f"{page.url} is not text. Download it with a command.") from None
    except RecursionError:
        raise ToolError(f"{page.url} is nested too deeply to be read.") from None


@provides_tools(order=70)
def web_tools(context: ToolContext) -> list[Tool]:
    return WebTools(context.approvals).tools() if context.settings.web.enabled else []
