"""Finding the commands. Each is a module in ofa/cli/commands, and only the one that was typed is imported."""

from __future__ import annotations

import argparse
from importlib import import_module
from pathlib import Path
from typing import Protocol, cast

from ofa.cli.parser import Parser

FOLDER = Path(__file__).with_name("commands")


class CommandModule(Protocol):
    """What a command's module defines. Its docstring starts with "ofa NAME: summary.", which --help shows.

    A command that also works under `apptainer run` defines `make_request(arguments) -> Request` too.
    """

    __name__: str

    def add_arguments(self, parser: Parser) -> None: ...

    def run(self, arguments: argparse.Namespace) -> int:
        """Run the command on the host, and return its exit status."""


def command_names() -> list[str]:
    return sorted(path.stem for path in FOLDER.glob("[!_.]*.py"))


def summary(name: str) -> str:
    """Read it from the module's first line, since importing every command would slow --help down."""
    with (FOLDER / f"{name}.py").open(encoding="utf-8") as source:
        return source.readline().partition(": ")[2].rstrip('."\n')


def load_command(name: str) -> tuple[CommandModule, Parser]:
    command = cast(CommandModule, import_module(f"ofa.cli.commands.{name}"))
    parser = Parser(prog=f"ofa {name}", description=summary(name))
    command.add_arguments(parser)
    return command, parser
