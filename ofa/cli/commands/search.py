"""ofa search: show what retrieval would give the model."""

from __future__ import annotations

import argparse
import os
from pathlib import Path

from ofa.cli.parser import Parser, positive
from ofa.common.errors import ConfigError
from ofa.common.requests import SearchRequest
from ofa.config.modes import DEFAULT_BUDGET


def add_arguments(parser: Parser) -> None:
    add = parser.add_argument
    add("query", nargs="*")
    add("--collection", action="append", metavar="NAME", help="search only this one (default: all)")
    add("--budget", type=positive, default=DEFAULT_BUDGET, metavar="CHARS")
    add("--batch", type=Path, metavar="FILE", help='JSON Lines, each with a "question"')
    add("--json", action="store_true")


def make_request(arguments: argparse.Namespace) -> SearchRequest:
    query = " ".join(arguments.query).strip()
    if bool(query) == bool(arguments.batch):
        raise ConfigError('Give either a query or --batch FILE: `ofa search "job arrays"`.')
    return SearchRequest(
        query=query,
        batch=arguments.batch,
        collections=arguments.collection,
        budget=arguments.budget,
        as_json=arguments.json,
    )


def run(arguments: argparse.Namespace) -> int:
    # Imported here, since a search under `apptainer run` needs neither.
    from ofa.host.launcher import run_agent
    from ofa.sandbox.context import Context

    context, request = Context(os.environ), make_request(arguments)
    if request.batch is None or request.batch == Path("-"):
        return run_agent(context, request)
    with request.batch.open("rb") as questions:  # the container cannot see the file
        return run_agent(context, request.replace(batch=Path("-")), stdin=questions.fileno())
