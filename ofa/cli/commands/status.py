"""ofa status: show the model's allocation and the server."""

from __future__ import annotations

import argparse
import json
import os

from ofa.cli.parser import Parser
from ofa.common.protocol import GetStatus
from ofa.host.model_daemon.client import ask_daemon, daemon_folder
from ofa.listener.registry import ask_servers, run_folder
from ofa.sandbox.context import Context


def add_arguments(parser: Parser) -> None:
    parser.add_argument("--json", action="store_true")


def run(arguments: argparse.Namespace) -> int:
    context = Context(os.environ)
    model = ask_daemon(daemon_folder(context), GetStatus())
    servers = ask_servers(run_folder(context.paths, context.environ), GetStatus())
    report = {
        "state": model.state,
        "job": model.job,
        "node": model.worker and model.worker.node,
        "reason": model.reason,
        "start": model.start,
        "gpus": model.worker and model.worker.gpus,
        "chats": model.chats,
        "seconds_left": int(model.minutes_left() * 60) if model.end else None,
        "url": servers[0].url if servers else None,
        "key_file": servers[0].key_file if servers else None,
    }
    lines = [model.describe(), *(f"Serving at {server.url}" for server in servers)]
    print(json.dumps(report) if arguments.json else "\n".join(lines))
    return 0
