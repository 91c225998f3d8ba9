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

from ofa.agent import events
from ofa.agent.approvals import Approvals
from ofa.agent.tools.base import MAX_RESULT_CHARS, Arguments, Tool, ToolError, ToolResult, require_approval
from ofa.agent.tools.registry import ToolContext, provides_tools
from ofa.agent.tools.web import outbound_request
from ofa.common.errors import tell
from ofa.config.settings import Settings

if TYPE_CHECKING:
    from mcp import Client, types

log = logging.getLogger(__name__)

_LISTING_SECONDS, _CALL_SECONDS = 10, 300
_MAX_TOOLS = 64  # for each server, since each takes room in every prompt
_MAX_NAME_CHARS, _MAX_DESCRIPTION_CHARS = 64, 1000


def mcp_tools(settings: Settings, approvals: Approvals, notice: Callable[[str], None] = tell) -> list[Tool]:
    """Return the servers' tools, each named SERVER__TOOL. A server that does not answer is left out, with a notice."""
    with ThreadPoolExecutor() as pool:
        listings = {
            name: pool.submit(_with_client, url, _list_tools, _LISTING_SECONDS) for name, url in settings.mcp.items()
        }
    tools: dict[str, Tool] = {}
    for server, listing in listings.items():
        try:
            offered = listing.result()
        except ToolError as error:
            log.warning("The MCP server %s did not list its tools", server, exc_info=True)
            notice(f"{error} Its tools are left out; check [mcp.{server}] in the settings.")
            continue
        if len(offered) > _MAX_TOOLS:
            notice(f"Only the first {_MAX_TOOLS} tools of the MCP server {server} are used.")
        for remote_tool in offered[:_MAX_TOOLS]:
            name = re.sub(r"[^A-Za-z0-9_-]", "_", f"{server}__{remote_tool.name}")[:_MAX_NAME_CHARS]
            description = (remote_tool.description or "")[:_MAX_DESCRIPTION_CHARS]
            call = functools.partial(_call, settings.mcp[server], remote_tool.name, approvals)
            tools.setdefault(name, Tool(name, description, _arguments_class(remote_tool.input_schema), call))
    return list(tools.values())


def _arguments_class(schema: dict[str, Any]) -> type[Arguments]:
    """Return a class that shows the server's schema and accepts anything, since the server validates."""

    class RemoteArguments(Arguments, extra="allow"):
        @classmethod
        def model_json_schema(cls, *_: Any, **__: Any) -> dict[str, Any]:
            given = schema.get("properties") or {}
            properties = {name: dict(value) if isinstance(value, dict) else {} for name, value in given.items()}
            return {**schema, "properties": properties}

    return RemoteArguments


def _call(url: str, name: str, approvals: Approvals, arguments: Arguments) -> ToolResult:
    given = arguments.model_dump()
    require_approval(
        approvals, outbound_request(f"Send this to {name} at {url}?", json.dumps(given, ensure_ascii=False))
    )
    result = _with_client(url, lambda client: client.call_tool(name, given), _CALL_SECONDS)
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


def _with_client[T](url: str, exchange: Callable[[Client], Awaitable[T]], seconds: float) -> T:
    """Run an exchange on a new connection, so that a server's restart or a long pause in the chat does no harm."""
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


@provides_tools(order=80)
def remote_tools(context: ToolContext) -> list[Tool]:
    return mcp_tools(context.settings, context.approvals, lambda text: context.emit(events.Notice(text)))
