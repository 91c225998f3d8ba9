"""Cancelling a job that ofa has abandoned, so that a killed ofa or a controller's outage leaves no job behind."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Mapping

from ofa.common.errors import SlurmError, suppress
from ofa.common.ipc import in_background
from ofa.slurm.commands import Slurm

# A shell does the waiting, since it starts in a millisecond and most guards have nothing to do.
_WAIT_THEN_CANCEL = (
    'while read -r line; do last=$line; done; [ -z "$last" ] || exec "$0" -I -m ofa.slurm.cancel_guard "$last"'
)
_RETRY_SECONDS, _LONGEST_PAUSE_SECONDS = 3600, 30


class CancelGuard:
    """A separate process that cancels the last job named to it once its pipe closes, for whatever reason."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        read_end, self.pipe = os.pipe()
        try:
            process = subprocess.Popen(
                ["/bin/sh", "-c", _WAIT_THEN_CANCEL, sys.executable],
                stdin=read_end,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                env=environment,
                start_new_session=True,
            )
        finally:
            os.close(read_end)
        self._reaper = in_background(process.wait)

    def watch(self, job: str) -> None:
        """Name the job to cancel, by its id, or by its working directory while its id is not known."""
        self._send(json.dumps(job))

    def disarm(self) -> None:
        """Leave the job alone when the pipe closes."""
        self._send("")

    def close(self, wait_seconds: float = 0) -> None:
        """Close the pipe, which cancels the job unless the guard is disarmed, and wait up to `wait_seconds`."""
        os.close(self.pipe)
        self._reaper.join(wait_seconds)

    def _send(self, line: str) -> None:
        with suppress(BrokenPipeError):
            os.write(self.pipe, f"{line}\n".encode())


def _try_to_cancel(slurm: Slurm, job: str) -> bool:
    """Return whether the job is now cancelled or gone."""
    with suppress(OSError, SlurmError):
        rows = slurm.table("squeue", [f"--user={os.getuid()}", "--all"], ["%F", "%Z"], polling=True)
        if job_ids := {row[0] for row in rows if job in row}:
            slurm.output("scancel", ["--quiet", *job_ids])
        return True
    return False


def main() -> None:
    """Cancel the job that the argument names, retrying for an hour while the controller is down."""
    job, pause, deadline = json.loads(sys.argv[1]), 1.0, time.monotonic() + _RETRY_SECONDS
    slurm = Slurm(os.environ, timeout_seconds=30)
    while shutil.which("squeue") and not _try_to_cancel(slurm, job) and time.monotonic() < deadline:
        time.sleep(pause)
        pause = min(pause * 1.5, _LONGEST_PAUSE_SECONDS)


if __name__ == "__main__":
    main()
