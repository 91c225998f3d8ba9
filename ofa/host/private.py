"""--add-private, --list-private and --forget-private, on the host."""

from __future__ import annotations

import argparse
import os

from ofa.common.errors import ConfigError, ModelError
from ofa.config.models import choose_model
from ofa.config.paths import within
from ofa.host.launcher import refuse_visible_private_index, run_agent
from ofa.host.model_access import model_access
from ofa.sandbox.context import Context
from ofa.sandbox.mounts import Mount


def private(arguments: argparse.Namespace) -> int:
    context = Context(os.environ)
    if arguments.add_private:
        refuse_visible_private_index(context)
    mounts = [Mount.in_place(context.paths.private_store(), writable=True)]
    if arguments.forget_private is not None:  # conversations hold its passages too
        places = (context.paths.conversations, context.paths.state / "projects")
        mounts += [Mount(place.resolve(), place, writable=True) for place in places if place.is_dir()]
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
    access = model_access(context, model, arguments.local)
    session = {**access.session, "parameters": {}}  # a chat's sampling does not suit reading a page
    return run_agent(context, argv, mounts, session=session, shared=[access.requests])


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
