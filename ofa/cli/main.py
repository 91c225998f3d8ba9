"""The `ofa` program: parse the command line, start the log, and run the command."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from ofa.cli import chat
from ofa.cli.registry import CommandModule, command_names, load_command
from ofa.common.errors import ConfigError, exit_status
from ofa.config.paths import in_image

_FLAGS_LIKE_COMMANDS = ("help", "version", "serve", "resume")


def main() -> int:
    return exit_status(lambda: run(sys.argv[1:]))


def run(argv: Sequence[str]) -> int:
    command, arguments = parse(argv)
    name = command.__name__.rpartition(".")[2]
    _start_log(name, is_debugging="debug" in arguments)
    if not in_image():
        return command.run(arguments)
    if not hasattr(command, "make_request"):
        raise ConfigError(
            f"`{name}` needs the launcher, on the host. Get it with "
            f"`apptainer run -B PREFIX {os.environ.get('SINGULARITY_CONTAINER', 'ofa.sif')} unpack PREFIX`."
        )
    # By name, since the host's Python has none of the libraries that ofa.app needs.
    status: int = import_module("ofa.app.main").handle(command.make_request(arguments), launcher=None)
    return status


def parse(argv: Sequence[str]) -> tuple[CommandModule, argparse.Namespace]:
    """Return the command's module and its arguments. What names no command is a chat."""
    before = ["--debug"] if list(argv[:1]) == ["--debug"] else []
    first, *rest = argv[len(before) :] or [""]
    if first in command_names():
        command, parser = load_command(first)
        return command, parser.parse_args([*before, *rest])
    arguments = chat.make_parser().parse_args(["--help"] if list(argv) == ["help"] else argv)
    if arguments.question == [first]:
        _refuse_mistyped_command(first)
    return chat, arguments


def _refuse_mistyped_command(word: str) -> None:
    """Catch a typo now, since as a question it would wait for a GPU."""
    from difflib import get_close_matches

    meanings = {**{name: name for name in command_names()}, **{name: f"--{name}" for name in _FLAGS_LIKE_COMMANDS}}
    alike = [name for name in meanings if abs(len(name) - len(word)) <= 1]
    if nearest := get_close_matches(word, alike, n=1, cutoff=0.8):
        raise ConfigError(
            f"There is no command {word}. Did you mean `ofa {meanings[nearest[0]]}`? To ask it, type `ofa -- {word}`."
        )


def _start_log(name: str, is_debugging: bool) -> None:
    from ofa.common import log  # not for --help and --version
    from ofa.config.logs import start_log

    if is_debugging:
        os.environ[log.DEBUG_VARIABLE] = "1"  # for the processes that this one starts, too
    start_log(f"ofa {name}", announce=is_debugging)
