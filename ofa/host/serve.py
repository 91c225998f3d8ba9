"""ofa --serve and ofa mcp, on the host: what the server's container gets. It never gets the project."""

from __future__ import annotations

import argparse
import os
import socket

from ofa.host.chat import memory_mounts
from ofa.host.launcher import run_agent
from ofa.host.model_access import model_access
from ofa.listener.ports import AuthPolicy, serve_api, serve_mcp
from ofa.sandbox.context import Context


def serve(arguments: argparse.Namespace) -> int:
    context = Context(os.environ)
    model = model_access(context, arguments.model, arguments.local)
    mounts = [mount._replace(writable=False) for mount in memory_mounts(context)]
    context.paths.private_store()  # or a first collection, added later, would not be seen

    def in_container(listener: socket.socket, door: AuthPolicy) -> int:
        session = {**model.session, "listener": listener.fileno(), "door": door}
        return run_agent(context, arguments.argv, mounts, session, [listener, model.requests], keep_terminal=False)

    return serve_api(arguments, context.paths, context.settings, in_container)


def mcp(arguments: argparse.Namespace) -> int:
    context, private = Context(os.environ), not arguments.public

    def in_container(listener: socket.socket, door: AuthPolicy) -> int:
        session = {"listener": listener.fileno(), "door": door}
        return run_agent(context, arguments.argv, [], session, [listener], private=private, keep_terminal=False)

    if arguments.http:
        return serve_mcp(arguments, context.paths, context.settings, in_container)
    return run_agent(context, arguments.argv, [], private=private)
