"""One life of the model: queued, starting, ready, ended."""

from __future__ import annotations

import collections
import contextlib
import os
import re
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ofa.host.plan import Plan
from ofa.sandbox.apptainer import explain_failure
from ofa.tunnel import Tunnel, read_greeting
from ofa.wire import in_background

_JOB_LINE = re.compile(r"salloc: (Pending|Granted) job allocation ([0-9]+)")
_CHATTER = re.compile(
    r"salloc: (job [0-9]+|Relinq|Waiting|Nodes .* ready|Job allocation .* revoked)|srun: error: .*: task 0"
)
_ALLOCATION_FIX = (
    "Set OFA_PARTITION, OFA_ACCOUNT, OFA_GRES (none for no GPU) or OFA_WALLTIME, or [scheduler] in "
    "site.toml, to what `sinfo -o '%P %G %l'` offers. Or use --local to run the model here."
)


class Allocation:
    """`changed` guards the state, and is notified when it moves on."""

    def __init__(self, plan: Plan, changed: threading.Condition, job_file: Path) -> None:
        self.plan = plan
        self.state = "queued" if plan.allocates else "starting"
        self.details: dict[str, Any] = {}
        self.failure = ""
        self._changed = changed
        self._job_file = job_file
        self._job = "" if plan.allocates else plan.environment.get("SLURM_JOB_ID", "")
        self._granted = not plan.allocates
        self._messages: collections.deque[str] = collections.deque(maxlen=5)
        self._process = subprocess.Popen(
            plan.command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            cwd="/",
            env=plan.environment,
            start_new_session=True,
        )
        assert self._process.stdin and self._process.stdout
        self.tunnel = Tunnel(self._process.stdout, self._process.stdin)
        self._life = in_background(self._live)

    def status(self) -> dict[str, Any]:
        return {"state": self.state, "job": self._job or None, **self.details}

    def release(self, reason: str) -> None:
        assert self._process.stdin
        self.failure = self.failure or reason
        ready = self.state == "ready"
        self._update("ending")
        with contextlib.suppress(OSError):
            self._process.stdin.close()  # all that a running worker needs
        for number in ([None] if ready else []) + [signal.SIGTERM, signal.SIGKILL]:
            if number and self._process.poll() is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(self._process.pid, number)
            self._life.join(timeout=5)
        self._life.join()

    def _update(self, state: str | None = None, **details: object) -> None:
        with self._changed:
            if state and (self.state not in ("ending", "ended") or state == "ended"):
                self.state = state
            self.details.update(details)
            self._changed.notify_all()

    def _live(self) -> None:
        assert self._process.stdout
        listener = in_background(self._read_messages)
        in_background(self._end_with_process)
        if greeting := read_greeting(self._process.stdout):
            self._update("ready", **greeting)
            in_background(self._ask_slurm)
            self.tunnel.run()
            self._update("ending")
        self._process.wait()
        listener.join(timeout=2)
        self.failure = self.failure or self._explain(was_ready=bool(greeting))
        cancel_recorded_job(self._job_file, self.plan.environment)
        self._update("ended")

    def _end_with_process(self) -> None:
        # If salloc is killed, srun lives on and the allocation with it.
        self._process.wait()
        cancel_recorded_job(self._job_file, self.plan.environment)
        assert self._process.stdin
        with contextlib.suppress(OSError):
            self._process.stdin.close()

    def _read_messages(self) -> None:
        assert self._process.stderr
        for raw in self._process.stderr:
            line = raw.decode(errors="replace").strip()
            if match := _JOB_LINE.match(line):
                self._job = match[2]
                self._job_file.write_text(self._job)
                self._granted = match[1] == "Granted"
                if self._granted:
                    self._update("starting", reason=None, start=None)
                else:
                    in_background(self._watch_queue)
            elif line and not _CHATTER.match(line):
                self._messages.append(line)

    def _watch_queue(self) -> None:
        pause = 0.5
        while self.state == "queued":
            self._ask_slurm()
            time.sleep(pause)
            pause = min(pause * 1.5, 30)

    def _ask_slurm(self) -> None:
        if not self._job:
            return
        arguments = [f"--jobs={self._job}", "--noheader", "--format=%T|%S|%e|%r"]
        fields = _slurm("squeue", arguments, self.plan.environment).strip().split("|", 3)
        if len(fields) == 4:
            start, end = (int(field) if field.isdecimal() else None for field in fields[1:3])
            if fields[0] == "PENDING" and self.state == "queued":
                self._update(reason=None if fields[3] == "None" else fields[3], start=start)
            elif fields[0] == "RUNNING":
                self._update(end=end)

    def _explain(self, was_ready: bool) -> str:
        said = [line.removeprefix("salloc: error: ").removeprefix("ofa: ") for line in self._messages]
        if was_ready:
            return f"The model stopped: {' '.join(said[-2:]) or 'its job or process was ended'}"
        if self._granted:
            return "The model did not start: " + explain_failure("\n".join(said))
        if self._job and not said:
            return f"Job {self._job} was cancelled while it waited."
        return f"Slurm refused the model's allocation: {'; '.join(said).rstrip('.')}. {_ALLOCATION_FIX}"


def cancel_recorded_job(job_file: Path, environment: Mapping[str, str]) -> None:
    with contextlib.suppress(FileNotFoundError):
        _slurm("scancel", ["--quiet", job_file.read_text()], environment)
        job_file.unlink()


def _slurm(name: str, arguments: list[str], environment: Mapping[str, str]) -> str:
    """Best effort. The user's SQUEUE_* and SCANCEL_* defaults could hide our job."""
    kept = {key: value for key, value in environment.items() if not key.startswith(("SQUEUE_", "SCANCEL_"))}
    command = [shutil.which(name, path=environment["PATH"]) or name, *arguments]
    try:
        result = subprocess.run(
            command, capture_output=True, env={**kept, "SLURM_TIME_FORMAT": "%s"}, timeout=30, check=False
        )
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return result.stdout.decode(errors="replace")
