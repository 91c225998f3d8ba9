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
    add("--no-repack", action="store_true", help="make no second copy of the image, which would start sooner")


def run(arguments: argparse.Namespace) -> int:
    install(
        arguments.prefix,
        arguments.image,
        is_interactive=not arguments.non_interactive,
        may_repack=not arguments.no_repack,
    )
    return 0
