"""All that a check may touch: files to read, and the workbench for whatever it executes."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple, Protocol

from ofa.checks.results import CannotCheckError

MAX_FILE_BYTES = 2 << 20
_NOT_FOUND = 127


class CommandResult(NamedTuple):
    """A command's exit status, and its standard output and error together."""

    status: int
    output: str


class CheckEnvironment(Protocol):
    """A check's access to files and commands. Each method raises CannotCheckError if it cannot do its part."""

    def read(self, path: Path) -> bytes | None:
        """Return a file's content, or None if there is no such file."""

    def list_folder(self, folder: Path) -> list[str]:
        """Return the names in a folder, or none if it is missing. A subfolder's name ends in a slash."""

    def copy_command(self, folder: Path, name: str) -> str:
        """Return shell code that copies an entry of the folder into the current folder."""

    def run(self, script: str, consent: str = "") -> CommandResult:
        """Run a bash script in a temporary folder. If it executes the user's files, `consent` says how."""


def read_text(path: Path, environment: CheckEnvironment) -> str:
    """Return a file's text with Unix line ends. A missing file is empty."""
    return (environment.read(path) or b"").decode("utf-8-sig", errors="replace").replace("\r\n", "\n")


def run_if_installed(program: str, script: str, environment: CheckEnvironment, consent: str = "") -> CommandResult:
    """Run the script if the program exists, so that nobody is asked to approve one that is missing."""
    if environment.run(f"command -v {program} || exit {_NOT_FOUND}").status == _NOT_FOUND:
        fix = 'The site\'s software needs sandbox.software = "host", and its module loaded.'
        raise CannotCheckError(f"The sandbox has no {program}. {fix}")
    return environment.run(script, consent)
