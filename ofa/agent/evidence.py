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
_MAX_DEMANDS = 3
_MAX_EXAMINED = 50
# Programs that only look at files or move them about, and so do not try out a change.
_FILE_UTILITY = re.compile(
    r"awk|cat|cd|chmod|cp|cut|diff|do|done|echo|fi|file|find|for|git|grep|head|if|ln|ls|mkdir|mv|nl|perl|printf|pwd|rm"
    r"|sed|sleep|sort|stat|tail|tee|then|touch|tr|uniq|wc|which|xargs|\d+"
)
_MOVES_FILES = re.compile(r"cd|chmod|cp|ln|ls|mkdir|mv|rm")
_QUOTED = re.compile(r"""<<-?\s*['"]?(\w+).*?\n\1\b|'[^']*'|"(?:[^"\\]|\\.)*\"""", re.DOTALL)
_SUBMITTED = re.compile(r"^Submitted batch job (\d+)", re.MULTILINE)
_JOB_STATE = re.compile(r"Job (\d+)\S* \(.*?\) ([A-Z_]+)")
_UNENDED = ("", "PENDING", "RUNNING", "COMPLETING", "CONFIGURING", "SUSPENDED", "REQUEUED")
_CODE = re.compile(r"```.*?(?:```|\Z)", re.DOTALL)
_I_DID = r"\bI(?:'ve| have)?(?: (?:now|just|also|successfully|already))* "
_IT_WAS = r"\b(?:has|have) (?:now )?been (?:successfully )?"
_CHANGED = "fixed|mended|corrected|changed|updated|edited|modified|created|saved|renamed|replaced|deleted"
_RAN = "ran|run|executed|compiled|tested|submitted|resubmitted"
_PROMISE = re.compile(r"\b(?:I(?:'ll| will| am going to|'m going to)|let me(?! know)|let's)\b[^\n]*\s*\Z", re.I)
_DECLINES = re.compile(
    r"\b(?:cannot|can't|can not|unable|could not|couldn't|does not exist|doesn't exist|no such|there is no|already)\b"
    r"|\?\s*\Z",
    re.IGNORECASE,
)


class Shortfall(Enum):
    """What is missing: in words for the person, and as a demand on the model."""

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


class Ran(NamedTuple):
    command: str
    ok: bool
    ending: str
    tries_code: bool


class Evidence:
    def __init__(
        self,
        take_changed_paths: Callable[[], list[Path]],
        shown: Callable[[Path], str],
        is_job_script: Callable[[Path], bool],
        can_run: bool,
        refusals: Callable[[], int],
    ) -> None:
        """`refusals` counts the approvals that have been refused so far."""
        self._take_changed = take_changed_paths
        self._shown = shown
        self._is_job_script = is_job_script
        self._can_run = can_run
        self._refusals = refusals
        self._has_acted_before = False
        self.changed: dict[Path, None] = {}
        self.commands: list[Ran] = []
        self.start_turn(Intent())

    def start_turn(self, intent: Intent) -> None:
        self._take_changed()
        self._has_acted_before |= bool(self.changed or self.commands)
        self.intent = intent
        self.changed, self.commands = {}, []
        self.last_changed: list[Path] = []  # by the latest call
        self.untried: dict[Path, None] = {}  # programs that changed after the last run
        self.jobs: dict[str, str] = {}  # each one's last known state
        self.last_try: Ran | None = None  # since the last change to a program
        self._calls = 0
        self._refused_before = self._refusals()
        self._demands: list[Shortfall] = []
        self._gap: Shortfall | None = None
        self.is_satisfied = True

    @property
    def was_refused(self) -> bool:
        return self._refusals() > self._refused_before

    def record(self, call: ToolCall, outcome: ToolResult) -> None:
        self._calls += 1
        self.last_changed = self._take_changed()
        self.changed.update(dict.fromkeys(self.last_changed))
        command = str(call.arguments.get("command", "")) if call.name == "bash" else ""
        keeps_content = command and ">" not in command and all(map(_MOVES_FILES.fullmatch, _programs(command)))
        for path in () if keeps_content else self.last_changed[:_MAX_EXAMINED]:
            if SOURCE_FILE.search(path.name) and os.path.isfile(path) and not self._is_job_script(path):
                self.untried[path], self.last_try = None, None
        if call.name == "bash" and not outcome.is_rejected:
            self._note_command(command, outcome)
        elif call.name == "jobs" and (story := _JOB_STATE.match(outcome.for_model)) and story[1] in self.jobs:
            self.jobs[story[1]] = story[2]

    def record_restored(self, path: Path) -> None:
        self.changed.pop(path, None)
        self.untried.pop(path, None)

    def shortfall(self) -> Shortfall | None:
        """The first thing that the task still lacks."""
        intent, state = self.intent, list(self.jobs.values())[-1] if self.jobs else None
        if not intent.is_task:
            return None
        if intent.goal is Goal.CHANGE and not self.changed and not self.jobs:
            return Shortfall.NO_CHANGE
        if state and state not in (*_UNENDED, "COMPLETED"):
            return Shortfall.FAILED_JOB
        if self.last_try and not self.last_try.ok:
            return Shortfall.FAILED_RUN
        if self.untried and self._can_run and not intent.forbids_running:
            return Shortfall.CODE_NOT_RUN
        if (
            intent.wants_job
            and state is None
            and not any(re.search(r"\bs(run|batch)\b", each.command) for each in self.commands if each.ok)
        ):
            return Shortfall.NO_JOB
        if intent.wants_result and state in _UNENDED:
            return Shortfall.JOB_NOT_FINISHED
        return Shortfall.NO_RUN if intent.goal is Goal.RUN and not self.commands else None

    def demand(self, reply: str) -> str:
        """A demand to act, unless the model has said why it stops, or has had its chances."""
        self._gap = self.shortfall() or self._empty_words(_CODE.sub("", reply))
        self.is_satisfied = self._gap is None
        has_reason = (
            _DECLINES.search(reply)
            and "```" not in reply
            and self._gap not in (Shortfall.CLAIM, Shortfall.CODE_NOT_RUN)
        )
        is_hopeless = self.was_refused or (not self._can_run and self._gap in (Shortfall.NO_RUN, Shortfall.NO_JOB))
        if (
            not self._gap
            or has_reason
            or is_hopeless
            or self._gap in self._demands
            or len(self._demands) == _MAX_DEMANDS
        ):
            return ""
        self._demands.append(self._gap)
        return self._gap.value[1]

    @property
    def demands_a_call(self) -> bool:
        """After a failure, an explanation is as good an answer as another try."""
        return self._gap not in (None, Shortfall.FAILED_RUN, Shortfall.FAILED_JOB)

    def summary(self, explains: bool) -> events.Summary | None:
        """None if the turn was only talk. With `explains`, it says what the task lacks."""
        gap = self._gap or self.shortfall() if explains else None
        if not (self.changed or self.commands or gap):
            return None
        unchecked = [f"{self._shown(path)} was not run" for path in self.untried]
        unchecked += [f"the end of job {job}" for job, state in self.jobs.items() if state in _UNENDED]
        if self.changed and not unchecked:
            tried = any(each.tries_code for each in self.commands)
            unchecked = ["whether the results are right" if tried else "nothing was run with the change"]
        ran = [{"command": each.command, "ending": each.ending} for each in self.commands]
        return events.Summary(list(map(self._shown, self.changed)), ran, unchecked, gap.value[0] if gap else "")

    def _note_command(self, command: str, outcome: ToolResult) -> None:
        tries_code = not all(map(_FILE_UTILITY.fullmatch, _programs(command)))
        self.commands.append(Ran(command, outcome.ok, outcome.for_user, tries_code))
        if tries_code and "--test-only" not in command:
            self.untried, self.last_try = {}, self.commands[-1]
        waited = re.search(r"\bsbatch\b.* (-W|--wait)\b", command)
        for job in _SUBMITTED.findall(outcome.for_model):
            self.jobs[job] = ("COMPLETED" if outcome.ok else "FAILED") if waited else ""

    def _empty_words(self, prose: str) -> Shortfall | None:
        """A claim or a promise that no call stands behind. In a chat, a claim may be about an earlier turn."""
        is_about_ours = self.intent.goal is not Goal.QUESTION
        if not self._has_acted_before:
            for verbs, was_done in ((_CHANGED, self.changed or self.commands), (_RAN, self.commands)):
                speaker = f"(?:{_I_DID}|{_IT_WAS})" if self.intent.is_task else _I_DID
                if is_about_ours and not was_done and re.search(rf"{speaker}(?:{verbs})\b", prose):
                    return Shortfall.CLAIM
        is_expected = self.intent.is_task or (self.intent.goal is Goal.INSPECT and not self._calls)
        return (
            Shortfall.PROMISE
            if is_expected and _PROMISE.search(prose) and not re.search(r"\bif you\b", prose, re.I)
            else None
        )


def _programs(command: str) -> list[str]:
    return re.findall(r"(?:^|[;&|(\n])\s*(?:\w+=\S*\s+)*([^\s;&|()<>]+)", _QUOTED.sub("''", command))
