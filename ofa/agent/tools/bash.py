"""bash: a command in the workbench."""

from __future__ import annotations

import math
from pathlib import Path

from pydantic import Field

from ofa.agent.approvals import Action, Approvals, Request
from ofa.agent.events import Emit, ToolOutput
from ofa.agent.shell import JudgeJob, Shell
from ofa.agent.tools.base import MAX_RESULT_CHARS, Arguments, Outcome, Tool, require
from ofa.agent.workspace import Workspace
from ofa.errors import SandboxError

_DESCRIPTION = "Run a command in the sandbox, which has compilers and Slurm. cd and export last; stdin is closed."
_KEPT = MAX_RESULT_CHARS // 2


class BashArguments(Arguments):
    command: str
    timeout: int = Field(default=300, ge=1, le=86400, description="in seconds")


class _HeadAndTail:
    """Keeps both ends of any amount of output."""

    def __init__(self) -> None:
        self._head = self._tail = ""
        self._total = 0

    def add(self, text: str) -> None:
        room = _KEPT - len(self._head)
        self._head += text[:room]
        self._tail = (self._tail + text[room:])[-_KEPT:]
        self._total += len(text)

    def __str__(self) -> str:
        dropped = self._total - len(self._head) - len(self._tail)
        return self._head + (f"\n[{dropped} characters left out]\n" if dropped else "") + self._tail


class BashTool:
    def __init__(self, shell: Shell, workspace: Workspace, approvals: Approvals, emit: Emit, has_network: bool) -> None:
        self._shell = shell
        self._workspace = workspace
        self._approvals = approvals
        self._emit = emit
        self._network = ", with network access" if has_network else ""

    def tool(self) -> Tool:
        return Tool("bash", _DESCRIPTION, BashArguments, self._for_model)

    def for_person(self, command: str) -> Outcome:
        """Typing a command is approving it."""
        return self._run(command, math.inf, lambda *_: None)

    def _for_model(self, arguments: BashArguments) -> Outcome:
        require(self._approvals, Request(Action.COMMAND, f"Run this in the sandbox{self._network}?", arguments.command))
        return self._run(arguments.command, arguments.timeout, self._judge_job)

    def _judge_job(self, request: str, script: str) -> str | None:
        return self._approvals.refusal(
            Request(Action.JOB, f"Submit this job{self._network}?", f"{request}\n\n{script}")
        )

    def _run(self, command: str, timeout: float, judge_job: JudgeJob) -> Outcome:
        output = _HeadAndTail()

        def on_output(text: str) -> None:
            output.add(text)
            self._emit(ToolOutput(text))

        try:
            finished = self._shell.run(command, timeout, on_output, judge_job)
        except SandboxError:
            self._workspace.folder = self._workspace.first_folder
            raise
        self._workspace.folder = Path(finished.folder)
        ending = f"stopped after the timeout of {timeout} s" if finished.timed_out else f"exit status {finished.status}"
        return Outcome(f"{output}\n[{ending}]".lstrip("\n"), ending, ok=finished.status == 0)
