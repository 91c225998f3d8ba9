"""Finds the checks in this package, and chooses the one for a path.

Every other module or subpackage of ofa.checks defines `CHECK = CheckDefinition(...)`. The module's name is the name
by which a mode's `checks` list turns it on. No check is imported before a path is to be checked.
"""

from __future__ import annotations

import functools
import pkgutil
from collections.abc import Callable, Collection, Iterator
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import ofa.checks
from ofa.checks.environment import CheckEnvironment, read_text
from ofa.checks.results import CannotCheckError, Result
from ofa.common.errors import suppress

type Verifier = Callable[[Path, CheckEnvironment], Iterator[Result]]

_NOT_CHECKS = ("environment", "registry", "results")


class CaseRule(NamedTuple):
    """How to check a folder whose files must agree with each other, such as an OpenFOAM case."""

    find_folder: Callable[[Path, CheckEnvironment], Path | None]  # the case that a path is, or is an input of
    check: Verifier


class CheckDefinition(NamedTuple):
    """Which files a check applies to, and the function that checks them."""

    description: str  # completes the sentence "ofa checks ..."
    matches: Callable[[Path, str], bool]  # gets the file's path and its text
    check_file: Verifier
    case: CaseRule | None = None
    priority: int = 0  # a file gets only one check: the matching one with the highest priority


class Check(NamedTuple):
    """A check that has been chosen for one file or case."""

    verifier: Verifier
    subject: Path

    def run(self, environment: CheckEnvironment) -> Iterator[Result]:
        try:
            yield from self.verifier(self.subject, environment)
        except CannotCheckError as error:
            yield Result("reading", self.subject, [], str(error))


@functools.cache
def check_names() -> tuple[str, ...]:
    """Return the name of every check, without importing any."""
    modules = pkgutil.iter_modules(ofa.checks.__path__)
    return tuple(sorted(module.name for module in modules if module.name not in _NOT_CHECKS))


def describe_checks() -> str:
    """Return what can be checked, as a list in words."""
    *others, last = (definition.description for definition in _definitions(check_names()))
    return f"{', '.join(others)} and {last}"


def find_file_check(path: Path, environment: CheckEnvironment, names: Collection[str]) -> Check | None:
    """Choose among the named checks for a file by itself, since the rest of its case may not be written yet."""
    text = ""
    with suppress(CannotCheckError):  # a check that matches by the file's name reports this error
        text = read_text(path, environment)
    matching = (definition for definition in _definitions(names) if definition.matches(path, text))
    return next((Check(definition.check_file, path) for definition in matching), None)


def find_case_check(path: Path, environment: CheckEnvironment, names: Collection[str]) -> Check | None:
    """Choose among the named checks for the whole case that the path is, or is an input of."""
    for definition in _definitions(names):
        if definition.case and (folder := definition.case.find_folder(path, environment)):
            return Check(definition.case.check, folder)
    return None


def _definitions(names: Collection[str]) -> list[CheckDefinition]:
    """Import the named checks, and order them by priority and then by name."""
    definitions: list[CheckDefinition] = [import_module(f"ofa.checks.{name}").CHECK for name in sorted(names)]
    return sorted(definitions, key=lambda definition: -definition.priority)
