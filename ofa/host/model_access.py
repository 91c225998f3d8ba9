"""What a container needs to use the keeper's model, and the launcher's other services."""

from __future__ import annotations

import socket
from typing import NamedTuple

from ofa.common.ipc import in_background
from ofa.config.models import choose_model, model_parameters
from ofa.host.rpc_server import RpcServer
from ofa.sandbox.context import Context


class ModelAccess(NamedTuple):
    session: dict[str, object]  # with no project
    requests: socket.socket
    services: RpcServer


def model_access(context: Context, asked: str | None, local: bool, asks_for_jobs: bool = True) -> ModelAccess:
    # Whatever can be wrong is found before anything is allocated.
    context.apptainer()
    context.image()
    model = choose_model(asked, context.settings.model, context.paths.models)
    parameters = model_parameters(model, context.environ)
    services = RpcServer(context, local, asks_for_jobs)
    requests, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    in_background(services.serve, requests)
    session: dict[str, object] = {
        "model": model,
        "parameters": parameters,
        "requests": theirs.fileno(),
        "state": "/nowhere",
        "project": None,
        "has_slurm": False,
        "folders": {},
    }
    return ModelAccess(session, theirs, services)
