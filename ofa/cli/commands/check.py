"""ofa check and --list-modes, on the host."""

from __future__ import annotations

import argparse
import os
import socket

from ofa.common.errors import tell
from ofa.common.ipc import in_background
from ofa.host.autorun_notices import autorun_notices
from ofa.host.launcher import run_agent
from ofa.host.rpc_server import RpcServer
from ofa.sandbox.context import Context


def check(arguments: argparse.Namespace) -> int:
    """An agent and a workbench, as for a chat, but no model."""
    context = Context(os.environ)
    for notice in (*context.view.notices, *autorun_notices(context)):
        tell(notice)
    services = RpcServer(context, local=True)
    requests, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    in_background(services.serve, requests)
    session = {
        "model": "",
        "parameters": {},
        "has_slurm": False,
        "requests": theirs.fileno(),
        "project": context.view.project and str(context.view.project),
        "folders": {str(folder.target): False for folder in context.view.folders},
    }
    try:
        return run_agent(context, arguments.argv, context.mounts(), session=session, shared=[theirs])
    finally:
        theirs.close()
        services.finish()
        for notice in autorun_notices(context):
            tell(notice)


def list_modes(arguments: argparse.Namespace) -> int:
    return run_agent(Context(os.environ), arguments.argv, [])
