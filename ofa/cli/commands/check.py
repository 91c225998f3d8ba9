"""ofa check: verify a job script, a case or an input file."""

from __future__ import annotations

import argparse
import contextlib
import os

from ofa.cli.parser import Parser, path
from ofa.common.protocol import ProjectView
from ofa.common.requests import CheckRequest
from ofa.host.autorun_notices import reporting_changes
from ofa.host.launcher import run_agent
from ofa.host.rpc_server import RpcServer
from ofa.sandbox.context import Context


def add_arguments(parser: Parser) -> None:
    parser.add_argument("path", nargs="+", type=path, metavar="PATH")
    parser.add_argument("--json", action="store_true", help="print an object for each check")


def make_request(arguments: argparse.Namespace) -> CheckRequest:
    return CheckRequest(paths=arguments.path, as_json=arguments.json)


def run(arguments: argparse.Namespace) -> int:
    """Give it an agent and a workbench, as for a chat, but no model."""
    context = Context(os.environ)
    view = ProjectView(project=context.view.project, folders={str(each.target): False for each in context.view.folders})
    with reporting_changes(context), contextlib.closing(RpcServer(context)) as rpc:
        return run_agent(context, make_request(arguments), context.mounts(), rpc=rpc, view=view)
