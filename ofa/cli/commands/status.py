"""ofa status: show the model's allocation and the server."""

from __future__ import annotations

import argparse
import json
import os
from collections.abc import Sequence

from ofa.cli.parser import Parser
from ofa.common.protocol import GetStatus, ModelStatus
from ofa.host.model_daemon.client import ask_daemon, daemon_folder
from ofa.listener.heartbeats import Peer, find_peers
from ofa.listener.registry import ask_servers, run_folder
from ofa.sandbox.context import Context

_SILENT = ", which does not answer. `ofa stop` releases it"


def add_arguments(parser: Parser) -> None:
    parser.add_argument("--json", action="store_true")


def run(arguments: argparse.Namespace) -> int:
    context = Context(os.environ)
    peers = find_peers(context.paths, context.environ)
    local = ask_daemon(daemon_folder(context), GetStatus())
    models = _models(local, peers)
    host, model = models[0]
    elsewhere = [(peer.says.host, peer.says.server) for peer in peers if peer.says.server and not peer.is_silent]
    servers = ask_servers(run_folder(context.paths, context.environ), GetStatus())
    report = {
        "state": model.state,
        "job": model.job,
        "host": host or None,
        "node": model.worker and model.worker.node,
        "reason": model.reason,
        "start": model.start,
        "gpus": model.worker and model.worker.gpus,
        "chats": model.chats,
        "seconds_left": int(model.minutes_left() * 60) if model.end else None,
        "url": servers[0].url if servers else None,
        "key_file": servers[0].key_file if servers else None,
        # These are kept apart from "url": on this host, the same port may be another user's.
        "other_servers": [{"host": name, "url": server.url} for name, server in elsewhere],
    }
    silent = {peer.says.host for peer in peers if peer.is_silent} - {
        peer.says.host for peer in peers if not peer.is_silent
    }
    lines = [each.describe() + f", held by {name}" * bool(name) + _SILENT * (name in silent) for name, each in models]
    lines += [f"Serving at {server.url}" for server in servers]
    lines += [f"Serving on {name} at {server.url}" for name, server in elsewhere]
    print(json.dumps(report) if arguments.json else "\n".join(lines))
    return 0


def _models(local: ModelStatus, peers: Sequence[Peer]) -> list[tuple[str, ModelStatus]]:
    """Return each model once, this host's first, with the host that holds it, which is empty for this one."""
    running = [(peer, peer.says.model) for peer in peers if peer.says.model and peer.says.model.state != "stopped"]
    users = [local, *(model for peer, model in running if not peer.is_silent)]
    held = [(peer.says.host, model) for peer, model in running if not peer.says.lender]
    if local.state != "stopped":
        lenders = [name for name, model in held if local.job and model.job == local.job]
        held = [("".join(lenders[:1]), local), *(each for each in held if each[0] not in lenders)]
    return [
        (name, model.replace(chats=sum(user.chats for user in users if user.job == model.job)) if model.job else model)
        for name, model in held or [("", local)]
    ]
