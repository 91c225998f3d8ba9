"""The batch script that Slurm really runs: a workbench around the caller's script."""

from __future__ import annotations

import contextlib
import os
import re
import signal
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from ofa.config.paths import user_name
from ofa.errors import exit_status
from ofa.sandbox.context import Context
from ofa.sandbox.mounts import Mount
from ofa.sandbox.workbench import workbench
from ofa.slurm.broker import Broker
from ofa.slurm.ledger import start_meter
from ofa.slurm.request import JobRequest

_SCRIPT = Path("/var/spool/slurm_script")
_HOST_ONLY = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT")
_METER_SECONDS = 60
# The workbench opens the job's files, so a link among them leads nowhere outside it.
_REDIRECT = """
if [ -z "$4" ]; then : >"$2" && : >"$3" || exit 1; fi
exec "${@:5}" <"$1" >>"$2" 2>>"$3"
"""
_APPEND = """{ cat >>"$1"; } 2>/dev/null || cat >>"$2" """


def expand_name(pattern: str, environ: Mapping[str, str]) -> str:
    """Fill in %j, %x and the rest, as described under "filename pattern" in sbatch(1)."""
    if "\\" in pattern:
        return pattern.replace("\\", "")
    job = environ["SLURM_JOB_ID"]
    numbers = {
        "A": environ.get("SLURM_ARRAY_JOB_ID", job),
        "a": environ.get("SLURM_ARRAY_TASK_ID", "4294967294"),
        "j": job,
        "J": job,
        "n": "0",
        "t": "0",
    }
    words = {
        "%": "%",
        "N": environ["SLURMD_NODENAME"],
        "s": "batch",
        "u": user_name(),
        "x": environ["SLURM_JOB_NAME"],
    }

    def replacement(match: re.Match[str]) -> str:
        width, letter = min(int(match[1] or 0), 10), match[2]
        return numbers[letter].zfill(width) if letter in numbers else words.get(letter, match[0])

    return re.sub(r"%([0-9]{0,9})(.)", replacement, pattern)


def run_job() -> int:
    spool = Path.cwd()
    request = JobRequest.load(spool)
    context = Context(os.environ, folder=Path(request.project))
    job_id = os.environ["SLURM_JOB_ID"]
    files = [expand_name(name, os.environ) for name in (request.input, request.output, request.error)]
    # Slurm signals every process of the job, the script's included; we stay to finish the log.
    signal.signal(signal.SIGTERM, lambda *_: None)
    status = exit_status(lambda: _run_script(context, spool, request, files))
    (spool / f"{job_id}.status").write_text(str(status))
    # Slurm's own lines, such as the time limit's, went to the spool. So did any failure to start.
    log = spool / f"{job_id}.log"
    if log.stat().st_size:
        targets = [os.path.join(request.folder, files[2]), f"slurm-{job_id}.out"]
        with log.open("rb") as lines, open(os.devnull, "wb") as nowhere:
            streams = (lines.fileno(), nowhere.fileno(), nowhere.fileno())
            with workbench(context, ["sh", "-c", _APPEND, "sh", *targets], streams) as (container, _):
                container.wait()
    return status


def _run_script(context: Context, spool: Path, request: JobRequest, files: list[str]) -> int:
    from_slurm = {name: value for name, value in os.environ.items() if name.startswith("SLURM")}
    environment = {**request.environment, **from_slurm, "SLURM_SUBMIT_DIR": request.submit_folder}
    for name in _HOST_ONLY:
        environment.pop(name, None)
    # Naming the interpreter also works where scratch is mounted noexec.
    first_line = os.fsdecode((spool / "script").read_bytes().partition(b"\n")[0])
    script = [*first_line[2:].strip().split(None, 1), str(_SCRIPT), *request.arguments]
    append = "append" if request.append or "SLURM_RESTART_COUNT" in os.environ else ""
    meter = start_meter(context, int(os.environ["SLURM_JOB_NUM_NODES"]))
    with workbench(
        context,
        ["/bin/bash", "-c", _REDIRECT, "ofa", *files, append, *script],
        (0, 1, 2),
        environment=environment,
        folder=request.folder,
        extra_mounts=[Mount(spool / "script", _SCRIPT)],
    ) as (container, listener):
        Broker(context).serve_in_background(listener)
        for number in (signal.SIGUSR1, signal.SIGUSR2, signal.SIGINT):
            signal.signal(number, lambda received, _: container.signal(received))
        while True:
            try:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    return container.wait(_METER_SECONDS)
            finally:
                meter.touch()


if __name__ == "__main__":
    sys.exit(exit_status(run_job))
