"""Sends each command to its handler, on the host side or on the image side."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from ofa.cli.flags import SUMMARIES, chat_parser, command_parser
from ofa.common.errors import ConfigError, exit_status
from ofa.config.paths import in_image

# command: (on the host, in the image)
_HANDLERS = {
    "chat": ("host.chat:chat", "app.commands.chat:chat"),
    "exec": ("cli.commands.exec:execute", None),
    "jobs": ("cli.commands.jobs:jobs", None),
    "bind": ("cli.commands.bind:bind", None),
    "chats": ("cli.commands.chats:chats", None),
    "trash": ("cli.commands.trash:trash", None),
    "search": ("cli.commands.index:search", "app.library:search"),
    "index": ("cli.commands.index:index", "app.commands.index:index"),
    "check": ("cli.commands.check:check", "app.commands.check:check"),
    "modes": ("cli.commands.check:list_modes", "app.library:list_modes"),
    "private": ("host.private:private", "app.commands.private:private"),
    "serve": ("host.serve:serve", "app.commands.serve:serve"),
    "mcp": ("host.serve:mcp", "app.commands.serve:mcp"),
    "status": ("cli.commands.status:status", None),
    "stop": ("cli.commands.status:stop", None),
    "models": ("cli.commands.models:models", "app.commands.models:models"),
    "eval": ("cli.commands.eval:evaluate", None),
    "doctor": ("host.doctor.checklist:doctor", None),
    "build": ("host.build.image:build", None),
    "install": ("host.install.versions:install", None),
    "unpack": (None, "app.commands.unpack:unpack"),
}
_FLAGS_LIKE_COMMANDS = ("help", "version", "serve", "resume")


def _is_about_private_data(arguments: argparse.Namespace) -> bool:
    if not arguments.add_private and (arguments.private_name or arguments.private_ocr):
        raise ConfigError("--private-name and --private-ocr go with --add-private DIR.")
    asked = bool(arguments.add_private or arguments.list_private or arguments.forget_private is not None)
    if asked and arguments.question:
        raise ConfigError(f"{arguments.question[0]!r} is left over. Give one folder or name, and ask afterwards.")
    return asked


def _is_about_serving(arguments: argparse.Namespace) -> bool:
    given = [name for name, value in vars(arguments).items() if name.startswith("serve_") and value]
    if given and not arguments.serve:
        raise ConfigError(f"--{given[0].replace('_', '-')} goes with --serve.")
    if arguments.serve and arguments.question:
        raise ConfigError(f"{arguments.question[0]!r} is left over. --serve takes its questions over HTTP.")
    return bool(arguments.serve) and not arguments.list_models


def _refuse_mistyped_command(word: str) -> None:
    """As a question, it would wait for a GPU."""
    from difflib import get_close_matches

    meanings = {**{name: name for name in SUMMARIES}, **{name: f"--{name}" for name in _FLAGS_LIKE_COMMANDS}}
    alike = [name for name in meanings if abs(len(name) - len(word)) <= 1]
    if nearest := get_close_matches(word, alike, n=1, cutoff=0.8):
        raise ConfigError(
            f"There is no command {word}. Did you mean `ofa {meanings[nearest[0]]}`? To ask it, type `ofa -- {word}`."
        )


def parse(argv: Sequence[str]) -> argparse.Namespace:
    if argv and argv[0] in SUMMARIES:
        command, arguments = argv[0], command_parser(argv[0]).parse_args(argv[1:])
    else:
        arguments = chat_parser().parse_args(["--help"] if list(argv) == ["help"] else argv)
        if argv and arguments.question == [argv[0]]:
            _refuse_mistyped_command(argv[0])
        command = (
            "private" if _is_about_private_data(arguments) else "serve" if _is_about_serving(arguments) else "chat"
        )
        command = "modes" if arguments.list_modes else command
    arguments.command, arguments.argv = command, list(argv)
    return arguments


def run(argv: Sequence[str], **extras: object) -> int:
    arguments = parse(argv)
    vars(arguments).update(extras)
    handler = _HANDLERS[arguments.command][1 if in_image() else 0]
    if handler is None and in_image():
        raise ConfigError(
            f"`{arguments.command}` needs the launcher, on the host. Get it with "
            f"`apptainer run -B PREFIX {os.environ.get('SINGULARITY_CONTAINER', 'ofa.sif')} unpack PREFIX`."
        )
    if handler is None:
        raise ConfigError("Run this from the image: `apptainer run -B PREFIX ofa.sif unpack PREFIX`.")
    module, function = handler.split(":")  # imported late, since start-up time counts
    status: int = getattr(import_module(f"ofa.{module}"), function)(arguments)
    return status


def main() -> int:
    return exit_status(lambda: run(sys.argv[1:]))
