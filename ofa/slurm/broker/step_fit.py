"""Deciding whether an srun can start at once in the model's one-node allocation, and so need not queue."""

from __future__ import annotations

import re

from ofa.common import walltime
from ofa.slurm.commands import Slurm, parse_megabytes, parse_resources
from ofa.slurm.grammar import Options
from ofa.slurm.limits import gpu_count

# Any other option says where or when to run, and so asks for a job of its own.
_WITHIN_A_JOB = {
    *("nodes", "ntasks", "ntasks-per-node", "cpus-per-task", "mem", "mem-per-cpu", "time", "partition", "account"),
    *("gres", "gpus", "gpus-per-node", "gpus-per-task", "gpu-bind", "cpu-bind", "mem-bind", "distribution", "mpi"),
    *("job-name", "label", "unbuffered", "pty", "quiet", "verbose", "overlap", "exact", "kill-on-bad-exit"),
    *("input", "output", "error", "open-mode", "chdir", "export", "clusters", "multi-prog", "bcast"),
}


def fits_in_job(slurm: Slurm, job_id: str, gpus: int, options: Options) -> bool:
    """Return whether the running job, which has `gpus` GPUs, has all that the options ask for."""
    if not options.keys() <= _WITHIN_A_JOB or not re.fullmatch(r"1(-.*)?", options.get("nodes") or "1"):
        return False
    columns = ["Partition", "Account", "TimeLeft", "tres-alloc"]
    rows = slurm.table("squeue", [f"--jobs={job_id}", "--states=RUNNING"], columns, check=False)
    if len(rows) != 1:
        return False
    partition, account, time_left, resources = rows[0]
    allocated = parse_resources(resources)
    cpus = int(options.get("ntasks") or options.get("ntasks-per-node") or 1) * int(options.get("cpus-per-task") or 1)
    memory = max(parse_megabytes(options.get("mem")), cpus * parse_megabytes(options.get("mem-per-cpu")))
    any_gpu = re.fullmatch(r"(gpu(:[0-9]+)?)?", options.get("gres") or "") and not any(
        ":" in (options.get(name) or "") for name in ("gpus", "gpus-per-node", "gpus-per-task")
    )
    return (
        partition in (options.get("partition") or partition).split(",")
        and options.get("account", account) == account
        and (walltime.minutes(options.get("time") or "1") or 0) <= (walltime.minutes(time_left) or 0)
        and cpus <= int(allocated.get("cpu", 0))
        and memory <= parse_megabytes(allocated.get("mem"))
        and bool(any_gpu)
        and gpu_count(options, 1) <= gpus
    )
