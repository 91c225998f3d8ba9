"""ofa mcp: serve the documentation to other agents."""

from __future__ import annotations

import argparse

from ofa.cli.parser import Parser, port
from ofa.common.errors import ConfigError
from ofa.common.requests import McpRequest


def add_arguments(parser: Parser) -> None:
    add = parser.add_argument
    add("--http", action="store_true", help="listen on a port, in place of stdio")
    add("--public", action="store_true", help="need no key, and serve only the shared collections")
    add("--host", metavar="ADDR", help="default: loopback")
    add("--port", type=port, metavar="N")


def make_request(arguments: argparse.Namespace) -> McpRequest:
    if not arguments.http and (arguments.host or arguments.port):
        raise ConfigError("--host and --port go with --http.")
    return McpRequest(over_http=arguments.http, is_public=arguments.public, host=arguments.host, port=arguments.port)


def run(arguments: argparse.Namespace) -> int:
    from ofa.host.serve import launch_mcp_server

    return launch_mcp_server(make_request(arguments))
