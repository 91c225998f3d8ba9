"""The checks' access to the project."""

from __future__ import annotations

import logging
import os
import shlex
from pathlib import Path

from ofa.agent.approvals import Action, Approvals, Request
from ofa.agent.tools.base import ToolError
from ofa.agent.workspace.files import Workspace
from ofa.agent.workspace.shell import Judges, Shell
from ofa.checks.environment import MAX_FILE_BYTES, CommandResult, read_text
from ofa.checks.job import is_job_script
from ofa.checks.results import CannotCheckError
from ofa.common.errors import SandboxError, suppress

log = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 90
_MAX_ENTRIES = 5000
_MAX_OUTPUT_CHARS = 100_000
# In a subshell, so that the chat's own folder and variables stay as they are.
_IN_A_NEW_FOLDER = """( ofa_folder=$(mktemp -d) || exit; trap 'rm -rf "$ofa_folder"' EXIT; cd "$ofa_folder"\n{}\n)"""


class ProjectCheckEnvironment:
    """A CheckEnvironment that reads from the bound folders, and runs scripts in the workbench."""

    def __init__(self, workspace: Workspace, shell: Shell | None, approvals: Approvals) -> None:
        self._workspace = workspace
        self._shell = shell
        self._approvals = approvals

    def read(self, path: Path) -> bytes | None:
        try:
            return self._workspace.read_bytes(self._workspace.resolve(str(path)), MAX_FILE_BYTES)
        except ToolError as error:
            raise CannotCheckError(str(error)) from None

    def list_folder(self, folder: Path) -> list[str]:
        try:
            with self._workspace.list_folder(self._workspace.resolve(str(folder)), _MAX_ENTRIES) as entries:
                return [entry.name + ("/" if os.path.isdir(folder / entry.name) else "") for entry in entries]
        except ToolError:
            log.debug("A check could not list a folder", exc_info=True)
            return []

    def is_job_script(self, path: Path) -> bool:
        """Judge a file by its name and text, or by its name alone if it cannot be read."""
        text = ""
        with suppress(CannotCheckError):
            text = read_text(path, self)
        return is_job_script(path, text)

    def copy_command(self, folder: Path, name: str) -> str:
        # Links are followed, or the copy could lead back to the original.
        return f"cp -RL --no-preserve=mode {shlex.quote(str(folder / name))} ."

    def run(self, script: str, consent: str = "") -> CommandResult:
        if self._shell is None:
            raise CannotCheckError("It needs the sandbox, which only the `ofa` launcher makes.")
        request = Request(Action.COMMAND, "Run this check in the sandbox?", consent)
        if consent and (refusal := self._approvals.refusal(request)):
            raise CannotCheckError(f"It would {consent}, but {refusal}")
        output = ""

        def keep(text: str) -> None:
            nonlocal output
            output += text[: _MAX_OUTPUT_CHARS - len(output)]

        try:
            finished = self._shell.run(
                _IN_A_NEW_FOLDER.format(script), _TIMEOUT_SECONDS, keep, Judges.refusing("a check submits no job.")
            )
        except SandboxError as error:
            raise CannotCheckError(str(error)) from None
        if finished.timed_out:
            raise CannotCheckError(f"It takes over {_TIMEOUT_SECONDS} s.")
        return CommandResult(finished.status, output)
