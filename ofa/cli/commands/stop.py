"""ofa stop: end the server and release the model's allocation now, on whichever login node they are."""

from __future__ import annotations

import argparse
import os
from collections.abc import Sequence

from ofa.cli.parser import Parser
from ofa.common.protocol import GetStatus, Stop
from ofa.host.model_daemon.client import ask_daemon, daemon_folder
from ofa.host.model_daemon.peers import cancel_job
from ofa.listener.heartbeats import Peer, ask_to_stop, find_peers, forget
from ofa.listener.registry import ask_servers, run_folder
from ofa.sandbox.context import Context


def add_arguments(parser: Parser) -> None:
    """It has no options."""


def run(arguments: argparse.Namespace) -> int:
    context = Context(os.environ)
    before = ask_daemon(daemon_folder(context), GetStatus())  # a server may take the model with it
    peers = find_peers(context.paths, context.environ)
    # The servers go first, or their next request would fetch the model again.
    for server in ask_servers(run_folder(context.paths, context.environ), Stop()):
        print(f"Stopped the server at {server.url}.")
    _stop_other_servers([peer for peer in peers if peer.says.server])
    # So does whoever borrows a model, for the same reason.
    lenders = [peer for peer in peers if peer.says.worker_socket]
    crashed = ask_to_stop([peer for peer in peers if peer.says.model and peer not in lenders])
    ask_daemon(daemon_folder(context), Stop())
    for peer in crashed + ask_to_stop(lenders):
        cancel_job(peer, context.environ)
    models = [before, *(peer.says.model for peer in peers if peer.says.model)]
    jobs = dict.fromkeys(model.job for model in models if model.state != "stopped")
    for job in jobs:
        print(f"Stopped the model of job {job}." if job else "Stopped the model.")
    if not jobs:
        print("No model is running.")
    return 0


def _stop_other_servers(peers: Sequence[Peer]) -> None:
    unanswered = {peer.path for peer in ask_to_stop(peers)}
    for peer in peers:
        forget(peer.path)
        if peer.is_local or not peer.says.server:  # its socket has told us more
            continue
        if peer.path in unanswered:
            print(f"The server on {peer.says.host} does not answer. It has crashed, or is suspended there.")
        else:
            print(f"Stopped the server on {peer.says.host} at {peer.says.server.url}.")
