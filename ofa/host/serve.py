"""ofa --serve and ofa mcp, on the host: what the server's container gets. It never gets the project."""

from __future__ import annotations

import argparse
import os
import socket
from pathlib import Path
from typing import NamedTuple

from ofa.config.listening import Door, serve_api, serve_mcp
from ofa.config.models import choose_model, model_parameters
from ofa.host.agent_container import run_agent
from ofa.host.keeper_client import MODEL_SOCKET
from ofa.host.launch import memory_mounts
from ofa.host.plan import keeper_folder
from ofa.host.services import Services
from ofa.sandbox.context import Context
from ofa.sandbox.mounts import Mount
from ofa.wire import in_background

_MODEL_FOLDER = Path("/var/model")


class ModelAccess(NamedTuple):
    """What a container needs to use the keeper's model."""

    session: dict[str, object]
    mount: Mount
    requests: socket.socket


def model_access(context: Context, asked: str | None, local: bool) -> ModelAccess:
    context.apptainer()
    context.image()
    model = choose_model(asked, context.settings.model, context.paths.models)
    model_socket = keeper_folder(context) / MODEL_SOCKET
    model_socket.parent.mkdir(exist_ok=True)
    requests, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    in_background(Services(context, local).serve, requests)
    session: dict[str, object] = {
        "model": model,
        "parameters": model_parameters(model, context.environ),
        "model_socket": str(_MODEL_FOLDER / model_socket.name),
        "requests": theirs.fileno(),
        "state": "/nowhere",
        "project": None,
        "has_slurm": False,
        "folders": {},
    }
    return ModelAccess(session, Mount(model_socket.parent, _MODEL_FOLDER), theirs)


def serve(arguments: argparse.Namespace) -> int:
    context = Context(os.environ)
    model = model_access(context, arguments.model, arguments.local)
    mounts = [model.mount, *(mount._replace(writable=False) for mount in memory_mounts(context))]
    context.paths.private_store()  # or a first collection, added later, would not be seen

    def in_container(listener: socket.socket, door: Door) -> int:
        session = {**model.session, "listener": listener.fileno(), "door": door}
        return run_agent(context, arguments.argv, mounts, session, [listener, model.requests], keep_terminal=False)

    return serve_api(arguments, context.paths, context.settings, in_container)


def mcp(arguments: argparse.Namespace) -> int:
    context, private = Context(os.environ), not arguments.public

    def in_container(listener: socket.socket, door: Door) -> int:
        session = {"listener": listener.fileno(), "door": door}
        return run_agent(context, arguments.argv, [], session, [listener], private=private, keep_terminal=False)

    if arguments.http:
        return serve_mcp(arguments, context.paths, context.settings, in_container)
    return run_agent(context, arguments.argv, [], private=private)
