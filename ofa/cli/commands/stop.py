"""ofa stop: end the server and release the model's allocation now."""

from __future__ import annotations

import argparse
import os

from ofa.cli.parser import Parser
from ofa.common.protocol import GetStatus, Stop
from ofa.host.model_daemon.client import ask_daemon, daemon_folder
from ofa.listener.registry import ask_servers, run_folder
from ofa.sandbox.context import Context


def add_arguments(parser: Parser) -> None:
    """It has no options."""


def run(arguments: argparse.Namespace) -> int:
    context = Context(os.environ)
    before = ask_daemon(daemon_folder(context), GetStatus())  # a server may take the model with it
    # The servers go first, or their next request would fetch the model again.
    for server in ask_servers(run_folder(context.paths, context.environ), Stop()):
        print(f"Stopped the server at {server.url}.")
    ask_daemon(daemon_folder(context), Stop())
    if before.state == "stopped":
        print("No model is running.")
    else:
        print(f"Stopped the model of job {before.job}." if before.job else "Stopped the model.")
    return 0
