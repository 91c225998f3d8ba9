"""Answering the commands that only read, at a limited rate, so that a loop cannot overload Slurm's controller."""

from __future__ import annotations

import functools
import os
import re
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ofa.common.errors import SlurmError, suppress
from ofa.slurm.broker.caller import Caller
from ofa.slurm.broker.context import BrokerContext
from ofa.slurm.spool import JobRequest, expand_filename

BURST = 100
PER_SECOND = 2.0
_FRESH_SECONDS = 1.0


class _CachedAnswer(NamedTuple):
    key: tuple[object, ...]
    time: float
    status: int
    stdout: str
    stderr: str


class RateLimiter:
    """Lets a burst of calls through at once, and later ones at a steady rate."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._next_turn = 0.0

    def is_slowed(self) -> bool:
        """Return whether the burst is used up, so that a call would have to wait."""
        return self._next_turn > time.monotonic()

    def wait_turn(self, caller: Caller) -> None:
        with self._lock:
            now = time.monotonic()
            turn = max(self._next_turn, now - BURST / PER_SECOND)
            self._next_turn = turn + 1 / PER_SECOND
        if turn > now and caller.has_disconnected(turn - now):
            raise SlurmError("the caller left while its request waited its turn.")


class Queries:
    """Runs read-only commands. Once the rate limit applies, it reuses an answer that is under a second old."""

    def __init__(self, broker: BrokerContext) -> None:
        self._broker = broker
        self._rate_limiter = RateLimiter()
        self._last: _CachedAnswer | None = None

    def answer(self, caller: Caller, arguments: Sequence[str]) -> int:
        key, answer = (self._broker.queue_changes, caller.command, *arguments), self._last
        fresh = answer and answer.key == key and time.monotonic() - answer.time < _FRESH_SECONDS
        if not (answer and fresh and self._rate_limiter.is_slowed()):
            self._rate_limiter.wait_turn(caller)
            is_repeat = answer is not None and answer.key == key
            result = self._broker.slurm.run(caller.command, arguments, polling=is_repeat)
            stdout = self._hide_spools(os.fsdecode(result.stdout), caller.command)
            answer = _CachedAnswer(key, time.monotonic(), result.returncode, stdout, os.fsdecode(result.stderr))
            self._last = answer
        caller.write(answer.stdout, answer.stderr)
        return answer.status

    def _hide_spools(self, text: str, command: str) -> str:
        """Return Slurm's output with each job's own folder, script and logs in place of its spool's paths."""
        spool = re.escape(str(self._broker.context.paths.state)) + r"/projects/\w+/jobs/\w+"
        if not re.search(spool, text):
            return text
        records = re.split(r"(?m)^(?=JobId=)", text) if command == "scontrol" else [text]
        text = "".join(_with_own_files(record, spool) for record in records)
        return re.sub(spool, lambda found: getattr(_load_request(found[0]), "folder", found[0]), text)


def _with_own_files(record: str, spool: str) -> str:
    """Rewrite the script and the streams in one record of `scontrol show job`."""
    folder = re.search(f"WorkDir=({spool})", record)
    request = folder and _load_request(folder[1])
    if not request or not request.output:
        return record
    fields = {"JOB_ID": "JobId", "ARRAY_JOB_ID": "ArrayJobId", "ARRAY_TASK_ID": "ArrayTaskId", "JOB_NAME": "JobName"}
    found = {name: re.search(rf"\b{field}=(.*?)(?= \w+=|$)", record, re.MULTILINE) for name, field in fields.items()}
    job = {f"SLURM_{name}": match[1] for name, match in found.items() if match}
    for field, name in {"StdIn": request.input, "StdOut": request.output, "StdErr": request.error}.items():
        path = os.path.join(request.folder, expand_filename(name, job))
        record = re.sub(rf"\b{field}=({spool}\S*|/dev/null)", f"{field}={path}".replace("\\", r"\\"), record)
    script = os.path.normpath(os.path.join(request.submit_folder, request.argv[0]))
    return (
        record.replace("Command=(null)", f"Command={script}") if request.argv[0] not in ("wrap", "sbatch") else record
    )


@functools.lru_cache(maxsize=1000)
def _load_request(spool: str) -> JobRequest | None:
    with suppress(OSError, SlurmError):
        return JobRequest.load(Path(spool))
    return None
