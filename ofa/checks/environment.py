"""All that a check may touch: files to read, and the workbench for whatever executes."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple, Protocol

from ofa.checks.results import CannotCheckError

MAX_FILE_BYTES = 2 << 20
_NOT_FOUND = 127


class CommandResult(NamedTuple):
    status: int
    output: str


class CheckEnvironment(Protocol):
    """Each method raises CannotCheckError where it cannot do its part."""

    def read(self, path: Path) -> bytes | None:
        """None if there is no such file."""

    def list_folder(self, folder: Path) -> list[str]:
        """A folder's name ends in a slash. Empty if there is no such folder."""

    def copy_command(self, folder: Path, name: str) -> str:
        """Shell code that copies an entry of the folder into the current one."""

    def run(self, script: str, consent: str = "") -> CommandResult:
        """Bash, in a temporary folder. A script that executes the user's files says so in `consent`."""


def read_text(path: Path, environment: CheckEnvironment) -> str:
    return (environment.read(path) or b"").decode("utf-8-sig", errors="replace").replace("\r\n", "\n")


def run_if_installed(program: str, script: str, environment: CheckEnvironment, consent: str = "") -> CommandResult:
    """Nobody is asked to consent to a program that is not there."""
    if environment.run(f"command -v {program} || exit {_NOT_FOUND}").status == _NOT_FOUND:
        fix = 'The site\'s software needs sandbox.software = "host", and its module loaded.'
        raise CannotCheckError(f"The sandbox has no {program}. {fix}")
    return environment.run(script, consent)
