"""ofa install: deploy an image, its launcher and a modulefile."""

from __future__ import annotations

import argparse
from pathlib import Path

from ofa.cli.parser import Parser, path
from ofa.host.install.installer import install


def add_arguments(parser: Parser) -> None:
    add = parser.add_argument
    add("prefix", type=path)
    add("--image", type=Path, metavar="SIF", help="default: the one in use")
    add("--non-interactive", action="store_true", help="take every proposal for site.toml")


def run(arguments: argparse.Namespace) -> int:
    install(arguments.prefix, arguments.image, is_interactive=not arguments.non_interactive)
    return 0
