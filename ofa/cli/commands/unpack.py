"""ofa unpack: write the launcher out of the image."""

from __future__ import annotations

import argparse

from ofa.cli.completion import bash_completion
from ofa.cli.parser import Parser, path
from ofa.common.errors import ConfigError
from ofa.common.requests import UnpackRequest


def add_arguments(parser: Parser) -> None:
    parser.add_argument("prefix", type=path)


def make_request(arguments: argparse.Namespace) -> UnpackRequest:
    return UnpackRequest(prefix=arguments.prefix, bash_completion=bash_completion())


def run(arguments: argparse.Namespace) -> int:
    raise ConfigError("Run this from the image: `apptainer run -B PREFIX ofa.sif unpack PREFIX`.")
