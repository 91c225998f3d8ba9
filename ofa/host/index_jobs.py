"""ofa index --slurm: an array that embeds, then one job that embeds what is left and publishes."""

from __future__ import annotations

import shlex
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from ofa.common.errors import SlurmError, printable, tell
from ofa.host.model_daemon.plan import allocation_options
from ofa.sandbox.context import Context
from ofa.slurm.commands import Slurm, parse_count, parse_job_id

_CORES_A_JOB = 8
_ONLY_FOR_THE_MODEL = ("--gres=", "--job-name=", "--ntasks-per-node=", "--no-bell")


def index_in_jobs(context: Context, argv: Sequence[str], count: int) -> int:
    slurm = Slurm.for_context(context)
    slurm.environment["OFA_APPTAINER"] = str(context.apptainer())
    cores = min([_CORES_A_JOB, *map(parse_count, slurm.column("sinfo", ["--exact"], "%c", check=False))])
    logs = Path(tempfile.mkdtemp(dir=context.paths.state_folder("index-jobs")))
    options = [option for option in allocation_options(context) if not option.startswith(_ONLY_FOR_THE_MODEL)]
    options += ["--parsable", "--job-name=ofa-index", f"--cpus-per-task={cores}", f"--chdir={logs}"]
    command = shlex.join([sys.executable, "-I", "-m", "ofa", *argv])

    def submit(script: str, *more: str) -> str:
        text = f"#!/bin/sh\ncd / && {script}\n".encode(errors="surrogateescape")
        job_id = parse_job_id(slurm.output("sbatch", [*options, "--export=ALL", *more], text))
        if not job_id:
            raise SlurmError("Slurm's reply has no job id.")
        return job_id

    array = submit(f"{command} --share $SLURM_ARRAY_TASK_ID {count}", f"--array=0-{count - 1}", "--output=%a.log")
    try:
        last = submit(
            f"{command} && touch {shlex.quote(str(logs))}/done", f"--dependency=afterany:{array}", "--output=last.log"
        )
    except SlurmError:
        slurm.run("scancel", [array])
        raise
    tell(f"Job array {array} embeds, then job {last} publishes. They go on after Ctrl-C. Logs: {logs}")
    pause = 1.0
    while last in slurm.column("squeue", ["--me", "--name=ofa-index"], "%i", polling=True):
        time.sleep(pause)
        pause = min(30, pause * 1.1)
    for log in sorted(logs.glob("*.log")):
        print(printable(log.read_text(errors="replace")), end="", file=sys.stderr)
    if not (logs / "done").exists():
        raise SlurmError(
            f"Job {last} did not finish the index. Run this again to resume; OFA_WALLTIME gives it more time."
        )
    return 0
