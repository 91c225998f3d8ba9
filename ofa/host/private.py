"""--add-private, --list-private and --forget-private, on the host."""

from __future__ import annotations

import os

from ofa.common.errors import ConfigError, ModelError
from ofa.common.requests import PrivateRequest
from ofa.config.models import choose_model
from ofa.config.paths import within
from ofa.host.launcher import refuse_visible_private_index, run_agent, select_model
from ofa.host.rpc_server import RpcServer
from ofa.sandbox.context import Context
from ofa.sandbox.mounts import Mount


def launch_private_indexing(request: PrivateRequest) -> int:
    context = Context(os.environ)
    if request.add:
        refuse_visible_private_index(context)
    mounts = [Mount.in_place(context.paths.private_store(), writable=True)]
    if request.forget is not None:  # conversations hold its passages too
        places = (context.paths.conversations, context.paths.state / "projects")
        mounts += [Mount(place.resolve(), place, writable=True) for place in places if place.is_dir()]
    if not request.add:
        return run_agent(context, request, mounts)
    folder = request.add.expanduser().resolve()
    if not folder.exists():
        raise ConfigError(f"{folder} does not exist. Give --add-private a folder or a file.")
    if within(context.paths.private_vectordb, folder) or within(folder, context.paths.state):
        raise ConfigError(f"{folder} overlaps ofa's own state. Add the folders in it that hold your documents.")
    request, mounts = request.replace(add=folder), [*mounts, Mount.in_place(folder)]
    model = None if request.ocr == "off" else _local_model(context, request.model)
    if model is None:
        return run_agent(context, request, mounts)
    choice = select_model(context, model).replace(parameters={})  # a chat's sampling does not suit reading a page
    return run_agent(context, request, mounts, rpc=RpcServer(context, request.is_local), model=choice)


def _local_model(context: Context, asked: str | None) -> str | None:
    """Return the model that reads scanned pages, if there is one. Private pages never go to an endpoint."""
    if context.settings.model.endpoint:
        return None
    try:
        return choose_model(asked, context.settings.model, context.paths.models)
    except ModelError:
        if asked:
            raise
        return None
