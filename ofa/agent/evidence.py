"""What really happened in a turn, and whether that supports calling it a success."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from enum import Enum
from pathlib import Path
from typing import NamedTuple

from ofa.agent import events
from ofa.agent.prompt.intent import Goal, Intent
from ofa.agent.tools.base import ToolResult
from ofa.model.backend import ToolCall

SOURCE_FILE = re.compile(r"\.(?:c|cc|cpp|cxx|h|hpp|cu|f|f90|f95|f03|f08|py|sh|bash)$|(?:^|/)makefile$", re.IGNORECASE)
_MAX_FEEDBACK_ROUNDS = 3
_MAX_EXAMINED_FILES = 50
# Programs that only look at files or move them about, and so do not try out a change.
_FILE_UTILITY = re.compile(
    r"awk|cat|cd|chmod|cp|cut|diff|do|done|echo|fi|file|find|for|git|grep|head|if|ln|ls|mkdir|mv|nl|perl|printf|pwd|rm"
    r"|sed|sleep|sort|stat|tail|tee|then|touch|tr|uniq|wc|which|xargs|\d+"
)
_MOVES_FILES = re.compile(r"cd|chmod|cp|ln|ls|mkdir|mv|rm")
_QUOTED = re.compile(r"""<<-?\s*['"]?(\w+).*?\n\1\b|'[^']*'|"(?:[^"\\]|\\.)*\"""", re.DOTALL)
_SUBMITTED = re.compile(r"^Submitted batch job (\d+)", re.MULTILINE)
_JOB_STATE = re.compile(r"Job (\d+)\S* \(.*?\) ([A-Z_]+)")
_UNFINISHED_STATES = ("", "PENDING", "RUNNING", "COMPLETING", "CONFIGURING", "SUSPENDED", "REQUEUED")
_CODE_BLOCK = re.compile(r"```.*?(?:```|\Z)", re.DOTALL)
_I_DID = r"\bI(?:'ve| have)?(?: (?:now|just|also|successfully|already))* "
_IT_WAS = r"\b(?:has|have) (?:now )?been (?:successfully )?"
_CHANGE_VERBS = "fixed|mended|corrected|changed|updated|edited|modified|created|saved|renamed|replaced|deleted"
_RUN_VERBS = "ran|run|executed|compiled|tested|submitted|resubmitted"
_PROMISE = re.compile(r"\b(?:I(?:'ll| will| am going to|'m going to)|let me(?! know)|let's)\b[^\n]*\s*\Z", re.I)
_DECLINES = re.compile(
    r"\b(?:cannot|can't|can not|unable|could not|couldn't|does not exist|doesn't exist|no such|there is no|already)\b"
    r"|\?\s*\Z",
    re.IGNORECASE,
)


class Shortfall(Enum):
    """Why a task is not done. Each value holds a phrase for the user and an instruction for the model."""

    NO_CHANGE = ("no file was changed", "No file has been changed. Make the change now, with a tool.")
    NO_RUN = ("nothing was run", "Nothing has been run. Run it now, with a tool.")
    NO_JOB = ("no job was submitted", "No job has been submitted. Submit it now, with sbatch.")
    CODE_NOT_RUN = (
        "the changed code was not run",
        "You have not run the code since you changed it. Build or run it now.",
    )
    FAILED_RUN = ("the last run failed", "The last run failed. Mend that, or say why it cannot be mended.")
    JOB_NOT_FINISHED = ("the job's end was not seen", "The job has not ended. Wait for it with the jobs tool.")
    FAILED_JOB = ("the job failed", "The job failed. Mend that, or say why it cannot be mended.")
    PROMISE = ("the reply promises work that was not done", "Do that now, with a tool.")
    CLAIM = ("the reply claims work that was not done", "You made no call that did that. Do it now, with a tool.")

    def __init__(self, problem: str, instruction: str) -> None:
        self.problem = problem
        self.instruction = instruction


class CommandRun(NamedTuple):
    """A command that the model ran in this turn."""

    command: str
    ok: bool
    ending: str  # such as "exit status 0"
    runs_code: bool  # false if it only looks at files or moves them


class Evidence:
    """Records the files, commands and jobs of one turn, and compares them with what the user asked for."""

    def __init__(
        self,
        take_changed_paths: Callable[[], list[Path]],
        display_path: Callable[[Path], str],
        is_job_script: Callable[[Path], bool],
        can_run: bool,
        count_refusals: Callable[[], int],
    ) -> None:
        """`count_refusals` returns how many approvals have been refused so far."""
        self._take_changed = take_changed_paths
        self._display_path = display_path
        self._is_job_script = is_job_script
        self._can_run = can_run
        self._count_refusals = count_refusals
        self._has_acted_before = False
        self.changed: dict[Path, None] = {}
        self.commands: list[CommandRun] = []
        self.start_turn(Intent())

    def start_turn(self, intent: Intent) -> None:
        self._take_changed()
        self._has_acted_before |= bool(self.changed or self.commands)
        self.intent = intent
        self.changed, self.commands = {}, []
        self.last_changed: list[Path] = []  # by the latest tool call
        self.changed_since_run: dict[Path, None] = {}  # source files that changed after the last run
        self.jobs: dict[str, str] = {}  # the last known state, by job id
        self.last_code_run: CommandRun | None = None  # since the last change to a source file
        self._call_count = 0
        self._refusals_before_turn = self._count_refusals()
        self._reported_shortfalls: list[Shortfall] = []
        self._shortfall: Shortfall | None = None
        self.is_satisfied = True

    @property
    def was_refused(self) -> bool:
        """Whether an approval was refused in this turn."""
        return self._count_refusals() > self._refusals_before_turn

    def record(self, call: ToolCall, result: ToolResult) -> None:
        """Record what a finished tool call changed, ran or submitted."""
        self._call_count += 1
        self.last_changed = self._take_changed()
        self.changed.update(dict.fromkeys(self.last_changed))
        command = str(call.arguments.get("command", "")) if call.name == "bash" else ""
        keeps_content = command and ">" not in command and all(map(_MOVES_FILES.fullmatch, _program_names(command)))
        for path in () if keeps_content else self.last_changed[:_MAX_EXAMINED_FILES]:
            if SOURCE_FILE.search(path.name) and os.path.isfile(path) and not self._is_job_script(path):
                self.changed_since_run[path], self.last_code_run = None, None
        if call.name == "bash" and not result.is_rejected:
            self._record_command(command, result)
        elif call.name == "jobs" and (job_state := _JOB_STATE.match(result.for_model)) and job_state[1] in self.jobs:
            self.jobs[job_state[1]] = job_state[2]

    def record_restored(self, path: Path) -> None:
        """Stop counting a file as changed, since it has its old content again."""
        self.changed.pop(path, None)
        self.changed_since_run.pop(path, None)

    def shortfall(self) -> Shortfall | None:
        """Return the first thing that the task still lacks, if any."""
        intent, state = self.intent, list(self.jobs.values())[-1] if self.jobs else None
        if not intent.is_task:
            return None
        if intent.goal is Goal.CHANGE and not self.changed and not self.jobs:
            return Shortfall.NO_CHANGE
        if state and state not in (*_UNFINISHED_STATES, "COMPLETED"):
            return Shortfall.FAILED_JOB
        if self.last_code_run and not self.last_code_run.ok:
            return Shortfall.FAILED_RUN
        if self.changed_since_run and self._can_run and not intent.forbids_running:
            return Shortfall.CODE_NOT_RUN
        if (
            intent.wants_job
            and state is None
            and not any(re.search(r"\bs(run|batch)\b", run.command) for run in self.commands if run.ok)
        ):
            return Shortfall.NO_JOB
        if intent.wants_result and state in _UNFINISHED_STATES:
            return Shortfall.JOB_NOT_FINISHED
        return Shortfall.NO_RUN if intent.goal is Goal.RUN and not self.commands else None

    def feedback(self, reply: str) -> str:
        """Return an instruction to finish the task, or "" to let the turn end.

        The turn may also end if the model has said why it stops, or has already had its chances.
        """
        self._shortfall = self.shortfall() or self._unsupported_statement(_CODE_BLOCK.sub("", reply))
        self.is_satisfied = self._shortfall is None
        has_reason = (
            _DECLINES.search(reply)
            and "```" not in reply
            and self._shortfall not in (Shortfall.CLAIM, Shortfall.CODE_NOT_RUN)
        )
        is_hopeless = self.was_refused or (
            not self._can_run and self._shortfall in (Shortfall.NO_RUN, Shortfall.NO_JOB)
        )
        if (
            not self._shortfall
            or has_reason
            or is_hopeless
            or self._shortfall in self._reported_shortfalls
            or len(self._reported_shortfalls) == _MAX_FEEDBACK_ROUNDS
        ):
            return ""
        self._reported_shortfalls.append(self._shortfall)
        return self._shortfall.instruction

    @property
    def requires_tool_call(self) -> bool:
        """Whether only a tool call answers the last feedback. After a failure, an explanation will do."""
        return self._shortfall not in (None, Shortfall.FAILED_RUN, Shortfall.FAILED_JOB)

    def summary(self, with_problem: bool) -> events.Summary | None:
        """Summarise the turn, or return None if it was only talk. `with_problem` adds what the task lacks."""
        shortfall = self._shortfall or self.shortfall() if with_problem else None
        if not (self.changed or self.commands or shortfall):
            return None
        unchecked = [f"{self._display_path(path)} was not run" for path in self.changed_since_run]
        unchecked += [f"the end of job {job}" for job, state in self.jobs.items() if state in _UNFINISHED_STATES]
        if self.changed and not unchecked:
            has_run_code = any(run.runs_code for run in self.commands)
            unchecked = ["whether the results are right" if has_run_code else "nothing was run with the change"]
        ran = [{"command": run.command, "ending": run.ending} for run in self.commands]
        return events.Summary(
            list(map(self._display_path, self.changed)), ran, unchecked, shortfall.problem if shortfall else ""
        )

    def _record_command(self, command: str, result: ToolResult) -> None:
        runs_code = not all(map(_FILE_UTILITY.fullmatch, _program_names(command)))
        self.commands.append(CommandRun(command, result.ok, result.for_user, runs_code))
        if runs_code and "--test-only" not in command:
            self.changed_since_run, self.last_code_run = {}, self.commands[-1]
        waited = re.search(r"\bsbatch\b.* (-W|--wait)\b", command)
        for job in _SUBMITTED.findall(result.for_model):
            self.jobs[job] = ("COMPLETED" if result.ok else "FAILED") if waited else ""

    def _unsupported_statement(self, prose: str) -> Shortfall | None:
        """Find a claim or a promise that no tool call supports. In a chat, a claim may be about an earlier turn."""
        is_about_project = self.intent.goal is not Goal.QUESTION
        if not self._has_acted_before:
            for verbs, was_done in ((_CHANGE_VERBS, self.changed or self.commands), (_RUN_VERBS, self.commands)):
                speaker = f"(?:{_I_DID}|{_IT_WAS})" if self.intent.is_task else _I_DID
                if is_about_project and not was_done and re.search(rf"{speaker}(?:{verbs})\b", prose):
                    return Shortfall.CLAIM
        expects_action = self.intent.is_task or (self.intent.goal is Goal.INSPECT and not self._call_count)
        return (
            Shortfall.PROMISE
            if expects_action and _PROMISE.search(prose) and not re.search(r"\bif you\b", prose, re.I)
            else None
        )


def _program_names(command: str) -> list[str]:
    """Return the first word of each simple command in a command line."""
    return re.findall(r"(?:^|[;&|(\n])\s*(?:\w+=\S*\s+)*([^\s;&|()<>]+)", _QUOTED.sub("''", command))
