"""What the checks get: the bound folders to read, and the workbench to run in."""

from __future__ import annotations

import os
import shlex
from pathlib import Path

from ofa.agent.approvals import Action, Approvals, Request
from ofa.agent.tools.base import ToolError
from ofa.agent.workspace.files import Workspace
from ofa.agent.workspace.shell import Judges, Shell
from ofa.checks.environment import MAX_FILE_BYTES, CommandResult
from ofa.checks.results import CannotCheckError
from ofa.common.errors import SandboxError

_SECONDS = 90
_MAX_ENTRIES = 5000
_MAX_OUTPUT_CHARS = 100_000
# In a subshell, so that the chat's own folder and variables stay as they are.
_IN_A_NEW_FOLDER = """( ofa_folder=$(mktemp -d) || exit; trap 'rm -rf "$ofa_folder"' EXIT; cd "$ofa_folder"\n{}\n)"""


class ProjectCheckEnvironment:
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
                return [entry.name + "/" * os.path.isdir(folder / entry.name) for entry in entries]
        except ToolError:
            return []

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
                _IN_A_NEW_FOLDER.format(script), _SECONDS, keep, Judges.refusing("a check submits no job.")
            )
        except SandboxError as error:
            raise CannotCheckError(str(error)) from None
        if finished.timed_out:
            raise CannotCheckError(f"It takes over {_SECONDS} s.")
        return CommandResult(finished.status, output)
