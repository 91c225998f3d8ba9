"""One run of the model's container, and the Slurm job that it is in: queued, starting, ready, ended."""

from __future__ import annotations

import collections
import logging
import os
import re
import shlex
import signal
import subprocess
import threading
import time
from typing import TYPE_CHECKING, Any

from ofa.common.errors import SlurmError, suppress
from ofa.common.ipc import in_background
from ofa.common.log import log_relayed
from ofa.common.protocol import ModelPlan, ModelStatus
from ofa.common.tunnel import Tunnel, read_greeting
from ofa.host.model_daemon.peers import clear_crashed
from ofa.listener.heartbeats import BEAT_SECONDS, Peer
from ofa.sandbox.apptainer import explain_failure
from ofa.slurm.cancel_guard import CancelGuard
from ofa.slurm.commands import Slurm

if TYPE_CHECKING:
    from ofa.common.protocol import ModelState

_JOB_LINE = re.compile(r"salloc: (Pending|Granted) job allocation ([0-9]+)")
_ROUTINE_LINE = re.compile(
    r"salloc: (job [0-9]+|Relinq|Waiting|Nodes .* ready|Job allocation .* revoked)|srun: error: .*: task 0"
)
_CANCEL_SECONDS = 5
_TIMED_OUT = re.compile("has exceeded its time limit|DUE TO TIME LIMIT")
_NO_CONTROLLER = re.compile("contact slurm controller|Socket timed out|Zero Bytes", re.IGNORECASE)
_ALLOCATION_FIX = (
    "Set OFA_PARTITION, OFA_ACCOUNT, OFA_GRES (none for no GPU) or OFA_WALLTIME, or [scheduler] in "
    "site.toml, to what `sinfo -o '%P %G %l'` offers. Or use --local to run the model here."
)
log = logging.getLogger(__name__)


class Allocation:
    """Starts a plan's command and follows it. The condition `changed` guards the state, and is notified of changes.

    With a `lender`, the job is that of a daemon on another login node.
    """

    def __init__(self, plan: ModelPlan, changed: threading.Condition, lender: Peer | None = None) -> None:
        self.plan = plan
        self.lender = lender
        self.state: ModelState = "queued" if plan.allocates or lender else "starting"
        self.submitted = ""  # when Slurm took the job
        self.missed_lender = False  # it ended by itself before the lender's model was reached
        self._details: dict[str, Any] = {}  # fields of ModelStatus
        self.failure = ""
        self.was_lost = False  # it was ready, and ofa did not end it
        self._changed = changed
        self._guard = CancelGuard(plan.environment) if plan.allocates else None
        self._job = "" if plan.allocates else plan.environment.get("SLURM_JOB_ID", "")
        if lender and lender.says.model:
            self._job = lender.says.model.job or ""
        self._granted = not plan.allocates
        self._timed_out = False
        self._messages: collections.deque[str] = collections.deque(maxlen=20)
        log.info("Starting the model: %s", shlex.join(plan.argv))
        self._process = subprocess.Popen(
            plan.argv,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            cwd="/",
            env=plan.environment,
            start_new_session=True,
        )
        assert self._process.stdin and self._process.stdout
        self.tunnel = Tunnel(self._process.stdout, self._process.stdin)
        self._follower = in_background(self._follow)

    def status(self) -> ModelStatus:
        if self.state == "queued" and self.lender and (lent := self.lender.says.model):
            return lent.replace(state="queued" if lent.state == "queued" else "starting")
        return ModelStatus(state=self.state, job=self._job or None, **self._details)

    def release(self, reason: str) -> None:
        assert self._process.stdin
        self.failure = self.failure or reason
        ready = self.state == "ready"
        self._update("ending")
        with suppress(OSError):
            self._process.stdin.close()  # all that a running worker needs
        for number in ([None] if ready else []) + [signal.SIGTERM, signal.SIGKILL]:
            if number and self._process.poll() is None:
                with suppress(ProcessLookupError):
                    os.killpg(self._process.pid, number)
            self._follower.join(timeout=5)
        self._follower.join()

    def _update(self, state: ModelState | None = None, **details: object) -> None:
        with self._changed:
            if state and (self.state not in ("ending", "ended") or state == "ended"):
                self.state = state
                log.info("The model is %s (job %s)", state, self._job or "none")
            self._details.update(details)
            self._changed.notify_all()

    def _follow(self) -> None:
        assert self._process.stdout
        stderr_reader = in_background(self._read_messages)
        ending = in_background(self._end_with_process, stderr_reader)
        if self.lender:
            in_background(self._watch_lender)
        if greeting := read_greeting(self._process.stdout):
            self._update("ready", worker=greeting)
            in_background(self._refresh_times)
            self.tunnel.run()
            self._update("ending")
        ending.join()
        stderr_reader.join(timeout=2)
        self.was_lost = bool(greeting) and not self.failure
        self.missed_lender = bool(self.lender) and not greeting and not self.failure
        self.failure = self.failure or self._explain(was_ready=bool(greeting))
        log.log(logging.WARNING if self.was_lost or not greeting else logging.INFO, "%s", self.failure)
        self._update("ended")

    def _end_with_process(self, stderr_reader: threading.Thread) -> None:
        # If salloc is killed, srun lives on and the allocation with it.
        self._process.wait()
        assert self._process.stdin
        with suppress(OSError):
            self._process.stdin.close()
        stderr_reader.join(timeout=1)  # the job's id may be unread
        with self._changed:
            guard, self._guard = self._guard, None
        if guard:
            guard.close(wait_seconds=_CANCEL_SECONDS)

    def _read_messages(self) -> None:
        assert self._process.stderr
        for raw in self._process.stderr:
            line = raw.decode(errors="replace").strip()
            if log_relayed(line):
                continue
            log.info("The model's job says: %s", line)
            if match := _JOB_LINE.match(line):
                self._job = match[2]
                with self._changed:
                    if self._guard:
                        self._guard.watch(self._job)
                self._granted = match[1] == "Granted"
                if self._granted:
                    self._update("starting", reason=None, start=None)
                    in_background(self._refresh_times)
                else:
                    in_background(self._watch_queue)
            elif line and not _ROUTINE_LINE.match(line):
                self._messages.append(line)
                self._timed_out |= bool(_TIMED_OUT.search(line))  # later lines can push this one out

    def _watch_queue(self) -> None:
        pause = 0.5
        while self.state == "queued":
            self._refresh_times()
            time.sleep(pause)
            pause = min(pause * 1.5, 30)

    def _watch_lender(self) -> None:
        while self.state != "ended" and self.lender and (lender := self.lender.again()):
            self.lender = lender
            clear_crashed([lender], self.plan.environment)
            time.sleep(BEAT_SECONDS)

    def _refresh_times(self) -> None:
        if not self._job:
            return
        slurm = Slurm({**self.plan.environment, "SLURM_TIME_FORMAT": "%s"}, timeout_seconds=30)
        rows = []
        with suppress(OSError, SlurmError):
            rows = slurm.table("squeue", [f"--jobs={self._job}"], ["%T", "%V", "%S", "%e", "%r"], polling=True)
        for state, submitted, *times, reason in rows[:1]:
            self.submitted = submitted
            start, end = (int(text) if text.isdecimal() else None for text in times)
            if state == "PENDING" and self.state == "queued":
                self._update(reason=None if reason == "None" else reason, start=start)
            elif state == "RUNNING":
                self._update(end=end)

    def _explain(self, was_ready: bool) -> str:
        lines = [line.removeprefix("salloc: error: ").removeprefix("ofa: ") for line in self._messages]
        if self._timed_out:
            return f"The model's job {self._job} reached its time limit, which OFA_WALLTIME sets."
        if was_ready:
            return f"The model stopped: {' '.join(lines[-2:]) or 'its job or process was ended'}"
        if self.lender:
            cause = " ".join(lines[-2:]) or "its job was ended"
            return f"The model of job {self._job}, which {self.lender.says.host} holds, was not reached: {cause}"
        if any(map(_NO_CONTROLLER.search, lines)):
            return "Slurm's controller does not answer. Ask again once `sinfo` works, or use --local."
        if self._granted:
            return "The model did not start: " + explain_failure("\n".join(lines))
        if self._job and not lines:
            return f"Job {self._job} was cancelled while it waited."
        return f"Slurm refused the model's allocation: {'; '.join(lines).rstrip('.')}. {_ALLOCATION_FIX}"
