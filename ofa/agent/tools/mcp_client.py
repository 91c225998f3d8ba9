"""The tools of the remote MCP servers that the settings name."""

from __future__ import annotations

import asyncio
import functools
import json
import logging
import re
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

from ofa.agent.approvals import Approvals
from ofa.agent.tools.base import MAX_RESULT_CHARS, Arguments, Tool, ToolError, ToolResult, require
from ofa.agent.tools.web import outgoing
from ofa.common.errors import tell
from ofa.config.settings import Settings

if TYPE_CHECKING:
    from mcp import Client, types

_LISTING_SECONDS, _CALL_SECONDS = 10, 300
_MAX_TOOLS = 64  # of one server, since each takes room in every prompt
_MAX_NAME_CHARS, _MAX_DESCRIPTION_CHARS = 64, 1000


def mcp_tools(settings: Settings, approvals: Approvals, notice: Callable[[str], None] = tell) -> list[Tool]:
    """Each is named SERVER__TOOL. A server that does not answer is left out, with a notice."""
    with ThreadPoolExecutor() as pool:
        listings = {name: pool.submit(_talk, url, _list_tools, _LISTING_SECONDS) for name, url in settings.mcp.items()}
    tools: dict[str, Tool] = {}
    for server, listing in listings.items():
        try:
            offered = listing.result()
        except ToolError as error:
            notice(f"{error} Its tools are left out; check [mcp.{server}] in the settings.")
            continue
        if len(offered) > _MAX_TOOLS:
            notice(f"Only the first {_MAX_TOOLS} tools of the MCP server {server} are used.")
        for each in offered[:_MAX_TOOLS]:
            name = re.sub(r"[^A-Za-z0-9_-]", "_", f"{server}__{each.name}")[:_MAX_NAME_CHARS]
            description = (each.description or "")[:_MAX_DESCRIPTION_CHARS]
            call = functools.partial(_call, settings.mcp[server], each.name, approvals)
            tools.setdefault(name, Tool(name, description, _arguments(each.input_schema), call))
    return list(tools.values())


def _arguments(schema: dict[str, Any]) -> type[Arguments]:
    class Remote(Arguments, extra="allow"):
        """The server checks them."""

        @classmethod
        def model_json_schema(cls, *_: Any, **__: Any) -> dict[str, Any]:
            given = schema.get("properties") or {}
            properties = {name: dict(each) if isinstance(each, dict) else {} for name, each in given.items()}
            return {**schema, "properties": properties}

    return Remote


def _call(url: str, name: str, approvals: Approvals, arguments: Arguments) -> ToolResult:
    given = arguments.model_dump()
    require(approvals, outgoing(f"Send this to {name} at {url}?", json.dumps(given, ensure_ascii=False)))
    result = _talk(url, lambda client: client.call_tool(name, given), _CALL_SECONDS)
    blocks = [block.text if block.type == "text" else f"[{block.type} left out]" for block in result.content]
    text = "\n".join(blocks) or json.dumps(result.structured_content)
    if len(text) > MAX_RESULT_CHARS:
        text = f"{text[:MAX_RESULT_CHARS]}\n[{len(text) - MAX_RESULT_CHARS} more characters were cut.]"
    if result.is_error:
        raise ToolError(text)
    return ToolResult(text, f"{len(text)} characters")


async def _list_tools(client: Client) -> list[types.Tool]:
    page = await client.list_tools()
    tools = list(page.tools)
    while page.next_cursor and len(tools) <= _MAX_TOOLS:
        page = await client.list_tools(cursor=page.next_cursor)
        tools += page.tools
    return tools


def _talk[T](url: str, exchange: Callable[[Client], Awaitable[T]], seconds: float) -> T:
    """On a connection of its own, so that a server's restart or a long pause in the chat does no harm."""
    from mcp import Client

    async def connected() -> T:
        async with asyncio.timeout(seconds), Client(url) as client:
            return await exchange(client)

    logging.getLogger("mcp").setLevel(logging.CRITICAL)  # it would print each failure with a traceback
    try:
        return asyncio.run(connected())
    except Exception as error:  # the SDK passes on those of httpx, pydantic and anyio
        cause: BaseException = error
        while isinstance(cause, BaseExceptionGroup):
            cause = cause.exceptions[0]
        reason = f"no answer in {seconds} s" if isinstance(cause, TimeoutError) else str(cause) or type(cause).__name__
        raise ToolError(f"The MCP server at {url} failed: {reason[:300].rstrip('.')}.") from None
