"""The bash tool, which runs a command in the workbench."""

from __future__ import annotations

import contextlib
import math
import shlex
from pathlib import Path

from pydantic import Field

from ofa.agent.approvals import Action, Request
from ofa.agent.destructive import find_destructive_action
from ofa.agent.events import ToolOutput
from ofa.agent.tools.base import Arguments, Tool, ToolError, ToolResult, require_approval
from ofa.agent.tools.registry import ToolContext, provides_tools
from ofa.agent.workspace.outputs import CommandOutput
from ofa.agent.workspace.shell import JudgeJob, Judges, Shell
from ofa.common.errors import SandboxError

_CONFIRMATION_PHRASE = "destroy it"
_DESCRIPTION = "Run a command. cd and export last; stdin is closed."
_IN_BACKGROUND = (
    "log=$(mktemp /tmp/background-XXXX.log); "
    """setsid bash -c 'bash -c "$1"; echo "[exit status $?]"' - {command} >$log 2>&1 & """
    'echo "Started. See its output with: tail $log  Stop it with: kill -- -$!"'
)
_JOBS_ARE_NOT_COVERED = "What a job deletes or overwrites does not go to the trash, and cannot be undone."
_UNRECORDED = "This kernel cannot report what a command deletes or overwrites, so that cannot be undone."
_NO_ROOM = ("No space left on device", "Disk quota exceeded")
# For each grant, what a command prints when it fails for lack of it.
_MISSING_GRANT_SIGNS = {
    "network": ("Could not resolve host", "failure in name resolution", "Network is unreachable"),
    "git": (".lock': Read-only file system", "FETCH_HEAD': Read-only file system", "Author identity unknown"),
}


class BashArguments(Arguments):
    command: str = Field(min_length=1)
    timeout: int = Field(default=300, ge=1, le=86400, description="seconds")
    background: bool = False
    network: bool = Field(default=False, description="ask for it, as for pip")
    git: bool = Field(default=False, description="ask to write .git")


class BashTool:
    """Runs the model's commands once they are approved, and the commands that the user types after `$`."""

    def __init__(self, shell: Shell, context: ToolContext) -> None:
        self._shell = shell
        self._workspace = context.workspace
        self._outputs = context.outputs
        self._undo = context.undo
        self._approvals = context.approvals
        self._emit = context.emit
        self._has_network = context.settings.sandbox.network == "host"
        self._web_is_off = not context.settings.web.enabled
        self._is_unrecorded = not context.undo.covers_commands and context.settings.trash.ask_if_unavailable

    def tool(self) -> Tool:
        return Tool("bash", _DESCRIPTION, BashArguments, self._run_for_model)

    def run_for_user(self, command: str) -> ToolResult:
        """Run a command that the user typed, which needs no approval and has no timeout."""
        with self._undo.recording_command(user_command=command) as mark:
            return self._run(command, math.inf, lambda *_: None, [], mark)

    def _run_for_model(self, arguments: BashArguments) -> ToolResult:
        wanted = {"network": arguments.network and not self._has_network, "git": arguments.git}
        grants = [grant for grant, is_wanted in wanted.items() if is_wanted]
        if "network" in grants and self._web_is_off:
            raise ToolError("The network cannot be granted, since web.enabled is false. Leave this step to the user.")
        if grants and arguments.background:
            raise ToolError("A grant ends with its command, which therefore cannot run in the background.")
        require_approval(self._approvals, self._approval_request(arguments.command, grants))
        command = arguments.command
        if arguments.background:
            command = _IN_BACKGROUND.format(command=shlex.quote(command))
        with self._undo.recording_command() as mark:
            result = self._run(command, arguments.timeout, self._judge_job, grants, mark)
        for grant, signs in _MISSING_GRANT_SIGNS.items():
            if not result.ok and grant not in grants and any(sign in result.for_model for sign in signs):
                return result._replace(for_model=f"{result.for_model}\n[This may need {grant}=true.]")
        if any(sign in result.for_model for sign in _NO_ROOM):
            hint = "[Deleted files take room until the user runs `ofa trash empty`.]"
            return result._replace(for_model=f"{result.for_model}\n{hint}")
        return result

    def _approval_request(self, command: str, grants: list[str]) -> Request:
        extras = []
        if self._has_network or "network" in grants:
            extras.append("network access")
        if "git" in grants:
            extras.append("the right to change .git, but not its hooks or settings")
        question = f"Run this in the sandbox, with {' and '.join(extras)}?" if extras else "Run this in the sandbox?"
        request = Request(Action.GRANT if grants else Action.COMMAND, question, command)
        if damage := find_destructive_action(command, has_trash=self._undo.covers_commands):
            return request._replace(question=f"This {damage}. {question}", phrase=_CONFIRMATION_PHRASE)
        if self._is_unrecorded and self._approvals.mode != "read-only":
            return request._replace(action=Action.UNRECORDED, question=f"{_UNRECORDED} {question}")
        return request

    def _judge_job(self, request: str, script: str) -> str | None:
        question = f"{_JOBS_ARE_NOT_COVERED} Submit this job{', with network access' if self._has_network else ''}?"
        return self._approvals.refusal(Request(Action.JOB, question, f"{request}\n\n{script}"))

    def _run(self, command: str, timeout: float, judge_job: JudgeJob, grants: list[str], mark: int) -> ToolResult:
        output = CommandOutput(self._outputs)

        def on_output(text: str) -> None:
            output.add(text)
            self._emit(ToolOutput(text))

        def judge_loss(path: str, reason: str) -> str | None:
            problem = f"{self._workspace.display_path(Path(path))} cannot be kept in the trash: {reason}."
            question = f"{problem} Let the command change or delete it, and any other such file, for good?"
            refusal = self._approvals.refusal(Request(Action.COMMAND, question, command, _CONFIRMATION_PHRASE))
            if refusal:
                on_output(f"[ofa: {problem} So it stays as it is: {refusal}]\n")
            return refusal

        with self._shell.granted(grants) if grants else contextlib.nullcontext(self._shell) as shell:
            try:
                finished = shell.run(command, timeout, on_output, Judges(judge_job, judge_loss), mark)
            except SandboxError:
                if not grants:
                    self._workspace.cwd = self._workspace.start_folder
                raise
        ending = f"stopped after the timeout of {timeout} s" if finished.timed_out else f"exit status {finished.status}"
        moved = ""
        if not grants and Path(finished.folder) != self._workspace.cwd:
            self._workspace.cwd, moved = Path(finished.folder), f"; now in {finished.folder}"
        return ToolResult(f"{output.for_model()}\n[{ending}{moved}]".lstrip("\n"), ending, ok=finished.status == 0)


@provides_tools(order=40)
def bash_tool(context: ToolContext) -> list[Tool]:
    return [BashTool(context.shell, context).tool()] if context.shell else []
