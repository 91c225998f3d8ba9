"""The MCP client, against a server made with the official SDK."""

import socket

import pytest
import uvicorn
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

from ofa.agent.approvals import Action, Answer, Approvals
from ofa.agent.tools.base import MAX_RESULT_CHARS
from ofa.agent.tools.mcp_client import mcp_tools
from ofa.common.ipc import in_background
from ofa.config.settings import Settings


@pytest.fixture
def remote(monkeypatch):
    """Its URL, and the calls that it got."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    mcp, calls = MCPServer("lab", log_level=None), []

    @mcp.tool(name="text.repeat")
    def repeat(text: str, copy: int = 2) -> str:
        """Say it again."""
        calls.append(text)
        if copy < 0:
            raise ToolError("Too few.")
        return text * copy

    server = uvicorn.Server(uvicorn.Config(mcp.streamable_http_app(), log_config=None, timeout_graceful_shutdown=1))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = "http://{}:{}/mcp".format(*listener.getsockname())
        thread = in_background(server.run, [listener])
        yield url, calls
        server.should_exit = True
        thread.join()


def test_a_remote_tool_keeps_its_schema_and_gives_its_result_or_its_error(remote):
    (tool,) = mcp_tools(Settings(mcp={"lab": remote[0]}), Approvals("all", None))
    name, description, schema = tool.spec()
    assert (name, description) == ("lab__text_repeat", "Say it again.")
    assert schema["properties"]["text"] == {"type": "string"} and schema["required"] == ["text"]
    assert tool.run({"text": "ab", "copy": 3})[:3:2] == ("ababab", True)
    assert tool.run({"text": "ab", "copy": MAX_RESULT_CHARS}).for_model.endswith("more characters were cut.]")
    for arguments, reason in [({"text": "ab", "copy": -1}, "Too few."), ({}, "text")]:
        outcome = tool.run(arguments)
        assert not outcome.ok and reason in outcome.for_model


def test_nothing_is_sent_without_approval(remote):
    url, calls = remote
    asked = []
    approvals = Approvals("auto", lambda request: asked.append(request) or Answer(len(asked) > 1))
    (tool,) = mcp_tools(Settings(mcp={"lab": url}), approvals)
    assert not tool.run({"text": "private"}).ok and calls == []
    assert asked[0].action is Action.WEB and url in asked[0].question and "private" in asked[0].detail
    assert tool.run({"text": "public"}).ok and calls == ["public"]


def test_a_server_that_is_down_or_is_no_mcp_server_is_left_out_with_a_notice(remote, server):
    notices = []
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        servers = {"down": "http://{}:{}/mcp".format(*unused.getsockname()), "web": server.url, "lab": remote[0]}
        tools = mcp_tools(Settings(mcp=servers), Approvals("all", None), notices.append)
    assert [tool.name for tool in tools] == ["lab__text_repeat"]
    assert len(notices) == 2 and "[mcp.down]" in notices[0] and "[mcp.web]" in notices[1]
