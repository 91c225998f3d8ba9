"""Runs a trial's commands in a throwaway project. A bad status, or no answer, becomes a failure with its fix."""

from __future__ import annotations

import contextlib
import functools
import secrets
from collections.abc import Mapping, Sequence
from pathlib import Path

from ofa.host.doctor.failure import Failed
from ofa.host.trial_project import OFA, RunResult, run, throwaway_project
from ofa.sandbox.apptainer import apptainer_argv, apptainer_environment, explain_failure
from ofa.sandbox.context import Context

START_SECONDS = 60
QUEUE_SECONDS = 600
BUSY = "The job may still be waiting. Check `sinfo`, or try again when the partition is less busy."


class Runner:
    def __init__(self, environ: Mapping[str, str]) -> None:
        self._environ = environ
        self._cleanup = contextlib.ExitStack()
        self.secret = secrets.token_hex(8)

    def close(self) -> None:
        self._cleanup.close()

    @functools.cached_property
    def context(self) -> Context:
        return Context(self._environ)

    @functools.cached_property
    def project(self) -> Path:
        return self._cleanup.enter_context(throwaway_project(self.context))

    def in_image(self, *arguments: str, timeout_fix: str = "Check the file system that holds the image.") -> str:
        apptainer = self.context.apptainer()
        variables = apptainer_environment(apptainer, self.context.environ)
        command = ["env", "-i", *(f"{name}={value}" for name, value in variables.items())]
        command += [*apptainer_argv(apptainer, self.context.image(), [], network=True), *arguments]
        result = self.run(command, timeout_fix=timeout_fix, cwd=Path("/"))
        if result.status:
            raise Failed.from_message(explain_failure(result.stderr))
        return result.stdout.strip()

    def ofa(self, *arguments: str, queues: bool = False) -> str:
        command = [*OFA, *arguments]
        result = self.run(command, QUEUE_SECONDS, BUSY) if queues else self.run(command)
        if result.status:
            output = " ".join(line for line in result.stderr.splitlines() if "Also bound" not in line)
            if queues:
                raise Failed(
                    output or f"The job ended with status {result.status}.",
                    "Check the account and the partition, and that compute nodes see ofa's prefix and OFA_SCRATCH.",
                )
            raise Failed.from_message(output)
        return result.stdout

    def run(
        self,
        command: Sequence[str],
        seconds: float | None = None,
        timeout_fix: str = "Check the node's load, and the file system that holds the image.",
        cwd: Path | None = None,
        **variables: str,
    ) -> RunResult:
        seconds = seconds or START_SECONDS
        environ = {**self.context.environ, "DOCTOR_SECRET": self.secret, **variables}
        result = run(command, cwd or self.project, environ, seconds)
        if result.status is None:
            raise Failed(f"There was no answer in {seconds:g} s.", timeout_fix)
        return result
