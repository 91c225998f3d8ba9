"""bash: a command in the workbench."""

from __future__ import annotations

import contextlib
import math
import shlex
from pathlib import Path

from pydantic import Field

from ofa.agent.approvals import Action, Approvals, Request
from ofa.agent.destructive import find_destructive_action
from ofa.agent.events import Emit, ToolOutput
from ofa.agent.tools.base import Arguments, Tool, ToolError, ToolResult, require
from ofa.agent.workspace.files import Workspace
from ofa.agent.workspace.outputs import CommandOutput, OutputStore
from ofa.agent.workspace.shell import JudgeJob, Judges, Shell
from ofa.agent.workspace.undo import UndoClient
from ofa.common.errors import SandboxError
from ofa.config.settings import Settings

PHRASE = "destroy it"
_DESCRIPTION = "Run a command. cd and export last; stdin is closed."
_IN_BACKGROUND = (
    "log=$(mktemp /tmp/background-XXXX.log); "
    """setsid bash -c 'bash -c "$1"; echo "[exit status $?]"' - {command} >$log 2>&1 & """
    'echo "Started. See its output with: tail $log  Stop it with: kill -- -$!"'
)
_JOBS_ARE_NOT_COVERED = "What a job deletes or overwrites does not go to the trash, and cannot be undone."
_UNRECORDED = "This kernel cannot report what a command deletes or overwrites, so that cannot be undone."
_NO_ROOM = ("No space left on device", "Disk quota exceeded")
# What a failed command said, and the grant that it lacked.
_SIGNS = {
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
    def __init__(
        self,
        shell: Shell,
        workspace: Workspace,
        outputs: OutputStore,
        undo: UndoClient,
        approvals: Approvals,
        emit: Emit,
        settings: Settings,
    ) -> None:
        self._shell = shell
        self._workspace = workspace
        self._outputs = outputs
        self._undo = undo
        self._approvals = approvals
        self._emit = emit
        self._has_network = settings.sandbox.network == "host"
        self._web_is_off = not settings.web.enabled
        self._is_unrecorded = not undo.covers_commands and settings.trash.ask_if_unavailable

    def tool(self) -> Tool:
        return Tool("bash", _DESCRIPTION, BashArguments, self._for_model)

    def for_user(self, command: str) -> ToolResult:
        """Typing a command is approving it."""
        with self._undo.recording_command(user_command=command) as mark:
            return self._run(command, math.inf, lambda *_: None, [], mark)

    def _for_model(self, arguments: BashArguments) -> ToolResult:
        grants = ["network"] * (arguments.network and not self._has_network) + ["git"] * arguments.git
        if "network" in grants and self._web_is_off:
            raise ToolError("The network cannot be granted, since web.enabled is false. Leave this step to the user.")
        if grants and arguments.background:
            raise ToolError("A grant ends with its command, which therefore cannot run in the background.")
        require(self._approvals, self._request(arguments.command, grants))
        command = arguments.command
        if arguments.background:
            command = _IN_BACKGROUND.format(command=shlex.quote(command))
        with self._undo.recording_command() as mark:
            outcome = self._run(command, arguments.timeout, self._judge_job, grants, mark)
        for grant, signs in _SIGNS.items():
            if not outcome.ok and grant not in grants and any(sign in outcome.for_model for sign in signs):
                return outcome._replace(for_model=f"{outcome.for_model}\n[This may need {grant}=true.]")
        if any(sign in outcome.for_model for sign in _NO_ROOM):
            hint = "[Deleted files take room until the user runs `ofa trash empty`.]"
            return outcome._replace(for_model=f"{outcome.for_model}\n{hint}")
        return outcome

    def _request(self, command: str, grants: list[str]) -> Request:
        extras = ["network access"] * (self._has_network or "network" in grants)
        extras += ["the right to change .git, but not its hooks or settings"] * ("git" in grants)
        question = f"Run this in the sandbox{', with ' * bool(extras)}{' and '.join(extras)}?"
        request = Request(Action.GRANT if grants else Action.COMMAND, question, command)
        if harm := find_destructive_action(command, has_trash=self._undo.covers_commands):
            return request._replace(question=f"This {harm}. {question}", phrase=PHRASE)
        if self._is_unrecorded and self._approvals.mode != "read-only":
            return request._replace(action=Action.UNRECORDED, question=f"{_UNRECORDED} {question}")
        return request

    def _judge_job(self, request: str, script: str) -> str | None:
        question = f"{_JOBS_ARE_NOT_COVERED} Submit this job{', with network access' * self._has_network}?"
        return self._approvals.refusal(Request(Action.JOB, question, f"{request}\n\n{script}"))

    def _run(self, command: str, timeout: float, judge_job: JudgeJob, grants: list[str], mark: int) -> ToolResult:
        output = CommandOutput(self._outputs)

        def on_output(text: str) -> None:
            output.add(text)
            self._emit(ToolOutput(text))

        def judge_loss(path: str, reason: str) -> str | None:
            problem = f"{self._workspace.display_path(Path(path))} cannot be kept in the trash: {reason}."
            question = f"{problem} Let the command change or delete it, and any other such file, for good?"
            refusal = self._approvals.refusal(Request(Action.COMMAND, question, command, PHRASE))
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
