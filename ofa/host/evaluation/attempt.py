"""One attempt at a task, made and judged in a fresh project. Whatever the model touched runs only in a workbench."""

from __future__ import annotations

import contextlib
import hashlib
import json
import shlex
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from ofa.common.errors import ConfigError, ModelError
from ofa.host.evaluation.scores import Score
from ofa.host.evaluation.suite import Task
from ofa.host.trial_project import OFA, RunResult, empty_project, run
from ofa.sandbox.context import Context
from ofa.sandbox.policy import BIND_VARIABLES
from ofa.slurm.commands import Slurm
from ofa.slurm.ledger import Ledger
from ofa.slurm.waiting import wait_for_job

# A judge fails at its first failing command. `set -e` ignores a command after !, so judges use `never`.
_JUDGE_PRELUDE = """set -e
answer=$(cat)
says() { grep -qiE -- "$1" <<<"$answer"; }
never() { ! "$@"; }
is() { [ "$(echo $1)" = "$(echo $2)" ]; }
first_numbers() {
    [ "$(grep -oE '[0-9][0-9.]*' <<<"$answer" | wc -l)" -le 12 ] ||
        answer=$(sed -zE 's/(([^0-9]*[0-9][0-9.]*){3}).*/\\1/' <<<"$answer")
}
"""
_NOT_RUN = (126, 127)  # the shell's statuses for a command that it cannot run or find


class Attempt:
    """A project that is set up for one task. Each `run_` method does the task one way, and returns its score."""

    def __init__(self, context: Context, task: Task, project: Path, seconds: float) -> None:
        self._task = task
        self._project = project
        self._timeout_seconds = seconds
        self._binds = {name: context.environ.get(name, "") for name in BIND_VARIABLES}
        # The user's binds and private documents would change the score, and have no place in it.
        self._environ = {
            **context.environ,
            **context.paths.as_environment(),
            **dict.fromkeys(BIND_VARIABLES, ""),
            "OFA_PRIVATE_VECTORDB": str(project.with_name("private")),
        }
        self.transcript = ""
        for name, content in task.files.items():
            (project / name).parent.mkdir(parents=True, exist_ok=True)
            (project / name).write_text(content, encoding="utf-8")
        if task.setup and (setup := self._run_ofa("exec", "--", "bash", "-ec", task.setup)).status != 0:
            raise ConfigError(f"The setup of {task.name} failed: {setup.stderr.strip()[-300:]}")

    def run_model(self, options: Sequence[str]) -> Score:
        """Have ofa's own agent do the task."""
        task = self._task
        result, seconds = self._run_timed(
            "--json", f"--mode={task.mode}", "--approve=auto", "--trial", *options, "--", task.prompt
        )
        events = [json.loads(line) for line in result.stdout.split("\n")[:-1]]
        steps = [event for event in events if event["type"] == "step"]
        failure = " ".join(event["text"] for event in events if event["type"] == "failure")
        if not steps and result.status is not None:  # such a failure says nothing of the model's skill
            raise ModelError(f"The model did not run: {failure or result.stderr.strip().removeprefix('ofa: ')}")
        last_call = max((index for index, event in enumerate(events) if event["type"] == "tool_started"), default=0)
        answer = "".join(event["text"] for event in events[last_call:] if event["type"] == "text")
        prompt_tokens, reply_tokens = (sum(step[kind] for step in steps) for kind in ("prompt_tokens", "reply_tokens"))
        score = self._score(result, answer, seconds, failure)
        return score._replace(steps=len(steps), prompt_tokens=prompt_tokens, reply_tokens=reply_tokens)

    def run_other_agent(self, command: str, model: str) -> Score:
        """Have another agent do the task, and take what it prints as its answer.

        It keeps the user's binds, since those hold its installation.
        """
        words = ("exec", "--with-model", f"--model={model}", "--", "bash", "-c", command, "agent", self._task.prompt)
        result, seconds = self._run_timed(*words, variables=self._binds)
        if result.status in _NOT_RUN:
            raise ConfigError(f"The agent did not start: {result.stderr.strip()[-300:]} Bind its install.")
        return self._score(result, result.stdout, seconds)

    def run_script(self, script: str) -> Score:
        """Run a shell script in place of a model, as a control."""
        result, seconds = self._run_timed("exec", "--", "bash", "-ec", script)
        return self._score(result, result.stdout, seconds, result.stderr.strip()[-300:] if result.status else "")

    def passes(self, answer: str) -> bool:
        """Return whether the task's judge accepts the project and the answer."""
        task = self._task
        if task.slurm:
            self._wait_for_jobs()
        digests = {name: hashlib.sha256(task.files[name].encode()).hexdigest() for name in task.keep}
        unchanged_checks = "".join(
            f'is "$(sha256sum <{shlex.quote(name)})" "{digest} -"\n' for name, digest in digests.items()
        )
        judged = self._run_ofa("exec", "--", "bash", "-c", _JUDGE_PRELUDE + unchanged_checks + task.judge, stdin=answer)
        return judged.status == 0 and (not task.check or self._run_ofa("check", task.check).status == 0)

    def cancel_jobs(self) -> None:
        if any(Context(self._environ, self._project).project_state("jobs").iterdir()):
            self._run_ofa("exec", "--", "scancel", "--me")

    def _wait_for_jobs(self) -> None:
        context, deadline = Context(self._environ, self._project), time.monotonic() + self._timeout_seconds
        ledger = Ledger(context, Slurm.for_context(context))

        def sleep_and_check_deadline(pause: float) -> bool:
            time.sleep(pause)
            return time.monotonic() > deadline

        for job_id in {job.id for job in ledger.project_jobs()}:
            wait_for_job(context, ledger, job_id, sleep_and_check_deadline)

    def _score(self, result: RunResult, answer: str, seconds: float, note: str = "") -> Score:
        timeout_note = f"stopped after {self._timeout_seconds:g} s" if result.status is None else ""
        ok = not timeout_note and self.passes(answer)
        return Score(self._task.name, self._task.level, ok, result.status, seconds=seconds, note=timeout_note or note)

    def _run_timed(self, *arguments: str, variables: Mapping[str, str] = {}) -> tuple[RunResult, float]:
        started = time.monotonic()
        result = run([*OFA, *arguments], self._project, {**self._environ, **variables}, self._timeout_seconds)
        self.transcript = result.stdout + result.stderr
        return result, round(time.monotonic() - started, 1)

    def _run_ofa(self, *arguments: str, stdin: str = "") -> RunResult:
        return run([*OFA, *arguments], self._project, self._environ, self._timeout_seconds, stdin)


@contextlib.contextmanager
def fresh_attempt(context: Context, task: Task, project: Path, seconds: float) -> Iterator[Attempt]:
    """Yield an attempt in an emptied project, and cancel its jobs afterwards."""
    empty_project(context, project)
    attempt = Attempt(context, task, project, seconds)
    try:
        yield attempt
    finally:
        attempt.cancel_jobs()
