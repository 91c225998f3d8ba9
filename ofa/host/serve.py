"""ofa --serve and ofa mcp, on the host. The server's container gets a listening socket, and never the project."""

from __future__ import annotations

import os

from ofa.common.protocol import ServerSocket
from ofa.common.requests import McpRequest, ServeRequest
from ofa.host.launcher import memory_mounts, run_agent, select_model
from ofa.host.rpc_server import RpcServer
from ofa.listener.ports import serve_api, serve_mcp
from ofa.sandbox.context import Context


def launch_api_server(request: ServeRequest) -> int:
    context = Context(os.environ)
    model = select_model(context, request.model)
    mounts = [mount._replace(writable=False) for mount in memory_mounts(context)]
    context.paths.private_store()  # made now, or a first collection that is added later would not be seen

    def run_server(server: ServerSocket) -> int:
        return run_agent(context, request, mounts, rpc=RpcServer(context, request.is_local), model=model, server=server)

    return serve_api(request, context.paths, context.settings, run_server)


def launch_mcp_server(request: McpRequest) -> int:
    context = Context(os.environ)

    def run_server(server: ServerSocket | None) -> int:
        return run_agent(context, request, server=server, sees_private_index=not request.is_public)

    return serve_mcp(request, context.paths, context.settings, run_server) if request.over_http else run_server(None)
