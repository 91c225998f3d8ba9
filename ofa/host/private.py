"""--add-private, --list-private and --forget-private, on the host."""

from __future__ import annotations

import argparse
import os
import socket
from pathlib import Path

from ofa.config.models import choose_model
from ofa.config.paths import within
from ofa.errors import ConfigError, ModelError
from ofa.host.agent_container import refuse_visible_private_index, run_agent
from ofa.host.keeper_client import MODEL_SOCKET
from ofa.host.plan import keeper_folder
from ofa.host.services import Services
from ofa.sandbox.context import Context
from ofa.sandbox.mounts import Mount
from ofa.wire import in_background

_MODEL_FOLDER = Path("/var/model")


def private(arguments: argparse.Namespace) -> int:
    context = Context(os.environ)
    if arguments.add_private:
        refuse_visible_private_index(context)
    mounts = [Mount.in_place(context.paths.private_store(), writable=True)]
    if not arguments.add_private:
        return run_agent(context, arguments.argv, mounts)
    folder = arguments.add_private.expanduser().resolve()
    if not folder.exists():
        raise ConfigError(f"{folder} does not exist. Give --add-private a folder or a file.")
    if within(context.paths.private_vectordb, folder) or within(folder, context.paths.state):
        raise ConfigError(f"{folder} overlaps ofa's own state. Add the folders in it that hold your documents.")
    argv, mounts = [*arguments.argv, f"--add-private={folder}"], [*mounts, Mount.in_place(folder)]
    model = None if arguments.private_ocr == "off" else _local_model(context, arguments.model)
    if model is None:
        return run_agent(context, argv, mounts)
    model_socket = keeper_folder(context) / MODEL_SOCKET
    model_socket.parent.mkdir(exist_ok=True)
    requests, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    in_background(Services(context, arguments.local).serve, requests)
    session = {"model": model, "model_socket": str(_MODEL_FOLDER / model_socket.name), "requests": theirs.fileno()}
    mounts.append(Mount(model_socket.parent, _MODEL_FOLDER))
    unused: dict[str, object] = {
        "parameters": {},
        "state": "/nowhere",
        "project": None,
        "folders": {},
        "has_slurm": False,
    }
    return run_agent(context, argv, mounts, session={**unused, **session}, shared=[theirs])


def _local_model(context: Context, asked: str | None) -> str | None:
    """Private pages never go to an endpoint."""
    if context.settings.model.endpoint:
        return None
    try:
        return choose_model(asked, context.settings.model, context.paths.models)
    except ModelError:
        if asked:
            raise
        return None
