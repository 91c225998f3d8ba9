"""The argument parser that every command uses, and the types of its values."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any, NoReturn


class Parser(argparse.ArgumentParser):
    """A parser that takes --debug and no abbreviations, and reports an error in one line."""

    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)
        # With a default, a subcommand's parser would overwrite the value that its parent has read.
        self.add_argument("--debug", action="store_true", default=argparse.SUPPRESS, help="write a detailed log")

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"ofa: {message}. See `{self.prog} --help`.\n")


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def port(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) < 65536:
        raise argparse.ArgumentTypeError(f"{text!r} is not a port from 1 to 65535")
    return int(text)


def path(text: str) -> Path:
    if not text:  # an unset variable must not mean the current folder
        raise argparse.ArgumentTypeError("the path is empty")
    return Path(text)
