"""Running ofa as a user would, in a project that is thrown away afterwards: for doctor and eval."""

from __future__ import annotations

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ofa.sandbox.context import Context

OFA = (sys.executable, "-I", "-m", "ofa")


class RunResult(NamedTuple):
    status: int | None  # None if it ran out of time
    stdout: str
    stderr: str


@contextlib.contextmanager
def throwaway_project(context: Context) -> Iterator[Path]:
    """Yield an empty project in scratch, which compute nodes can see. Its parent folder is temporary too."""
    context.paths.state_folder()
    with tempfile.TemporaryDirectory(prefix="ofa-trial-", dir=context.paths.scratch) as top:
        project = Path(top, "project")
        project.mkdir()
        try:
            yield project
        finally:
            _remove_state(context, project)


def empty_project(context: Context, project: Path) -> None:
    """Make a throwaway project new again under the same path, which other agents put in their cached prompt."""
    _remove_state(context, project)
    project.rename(Path(tempfile.mkdtemp(dir=project.parent), "used"))  # it may hold folders that cannot be written
    project.mkdir()


def _remove_state(context: Context, project: Path) -> None:
    shutil.rmtree(Context(context.environ, project).project_state(), ignore_errors=True)


def run(command: Sequence[str], folder: Path, environ: Mapping[str, str], seconds: float, stdin: str = "") -> RunResult:
    pipe = subprocess.PIPE
    with subprocess.Popen(
        command, stdin=pipe, stdout=pipe, stderr=pipe, cwd=folder, env=environ, errors="replace", start_new_session=True
    ) as process:
        try:
            stdout, stderr = process.communicate(stdin, seconds)
            return RunResult(process.returncode, stdout, stderr)
        except subprocess.TimeoutExpired as timeout:
            return RunResult(
                None, *((output or b"").decode(errors="replace") for output in (timeout.stdout, timeout.stderr))
            )
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)  # squashfuse too, which frees whatever hangs on it
