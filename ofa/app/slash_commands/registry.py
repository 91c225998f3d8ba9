"""Finding the slash commands. A new one is one function in a module of this package, with no edit elsewhere:

    @slash_command("/mode", "show the mode")
    def show_mode(session: Session, argument: str) -> str:
        return session.options.mode.name

Every module here is imported before the prompt appears, so import anything slow inside the function.
"""

from __future__ import annotations

import functools
import importlib
import pkgutil
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ofa.app import slash_commands as package
from ofa.app.session import Session
from ofa.ui.commands import Command

type Handler = Callable[[Session, str], str]
type Completions = Callable[[Session], Sequence[str]]


class _Definition(NamedTuple):
    name: str
    help: str
    argument: str
    completions: Completions
    order: int
    handler: Handler

    def bound_to(self, session: Session) -> Command:
        run, complete = functools.partial(self.handler, session), functools.partial(self.completions, session)
        return Command(self.name, self.help, run, self.argument, complete)


def slash_command(
    name: str, help: str, argument: str = "", completions: Completions = lambda _: (), order: int = 1000
) -> Callable[[Handler], _Definition]:
    """Mark a function that takes the session and the rest of the line, and returns the text to show.

    `name` is a slash and lower-case letters. `argument` is the usage after it, in brackets if it may be left out.
    /help lists commands in rising `order`. By default, they come after those that give one.
    """
    return lambda handler: _Definition(name, help, argument, completions, order, handler)


def load_commands(session: Session) -> list[Command]:
    """Return the commands of every module in this package, in /help's order."""
    found = pkgutil.iter_modules(package.__path__, f"{package.__name__}.")
    modules = [importlib.import_module(module.name) for module in found]
    definitions = [value for module in modules for value in vars(module).values() if isinstance(value, _Definition)]
    definitions.sort(key=lambda definition: definition.order)
    return [definition.bound_to(session) for definition in definitions]
