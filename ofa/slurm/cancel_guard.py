"""Cancelling a job that nobody answers for any more, even if ofa was killed or the controller was down."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Mapping

from ofa.common.errors import suppress
from ofa.common.ipc import in_background

# A shell does the waiting, since it starts in a millisecond and most guards have nothing to do.
_AT_THE_END = (
    'while read -r line; do last=$line; done; [ -z "$last" ] || exec "$0" -I -m ofa.slurm.cancel_guard "$last"'
)
_TRY_SECONDS, _LONGEST_PAUSE_SECONDS = 3600, 30


class CancelGuard:
    """A process of its own. When its pipe closes, for whatever reason, it cancels the job last named to it."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        theirs, self.pipe = os.pipe()
        try:
            process = subprocess.Popen(
                ["/bin/sh", "-c", _AT_THE_END, sys.executable],
                stdin=theirs,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                env=environment,
                start_new_session=True,
            )
        finally:
            os.close(theirs)
        self._life = in_background(process.wait)

    def watch(self, job: str) -> None:
        """By its id, or by its working directory while it has none."""
        self._send(json.dumps(job))

    def stand_down(self) -> None:
        self._send("")

    def close(self, wait_seconds: float = 0) -> None:
        os.close(self.pipe)
        self._life.join(wait_seconds)

    def _send(self, line: str) -> None:
        with suppress(BrokenPipeError):
            os.write(self.pipe, f"{line}\n".encode())


def ask_slurm(name: str, arguments: list[str], environment: Mapping[str, str]) -> str | None:
    """None if it fails. The user's SQUEUE_* and SCANCEL_* defaults could hide our job."""
    kept = {key: value for key, value in environment.items() if not key.startswith(("SQUEUE_", "SCANCEL_"))}
    command = [shutil.which(name, path=environment["PATH"]) or name, *arguments]
    try:
        result = subprocess.run(
            command, capture_output=True, env={**kept, "SLURM_TIME_FORMAT": "%s"}, timeout=30, check=True
        )
    except (OSError, subprocess.SubprocessError):
        return None
    return os.fsdecode(result.stdout)


def _is_cancelled(job: str) -> bool:
    listing = ask_slurm("squeue", [f"--user={os.getuid()}", "--all", "--noheader", "--format=%F|%Z"], os.environ)
    if listing is None:
        return False
    found = {row[0] for line in listing.split("\n") if job in (row := line.split("|", 1))}
    return not found or ask_slurm("scancel", ["--quiet", *found], os.environ) is not None


def main() -> None:
    job, pause, deadline = json.loads(sys.argv[1]), 1.0, time.monotonic() + _TRY_SECONDS
    while shutil.which("squeue") and not _is_cancelled(job) and time.monotonic() < deadline:
        time.sleep(pause)
        pause = min(pause * 1.5, _LONGEST_PAUSE_SECONDS)


if __name__ == "__main__":
    main()
