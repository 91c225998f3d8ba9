"""Whether a step can start at once in the model's allocation, which is one node."""

from __future__ import annotations

import re

from ofa.common import walltime
from ofa.slurm.commands import Slurm
from ofa.slurm.grammar import Options
from ofa.slurm.limits import gpu_count

# Any other option says where or when to run, and so asks for a job of its own.
_WITHIN_A_JOB = {
    *("nodes", "ntasks", "ntasks-per-node", "cpus-per-task", "mem", "mem-per-cpu", "time", "partition", "account"),
    *("gres", "gpus", "gpus-per-node", "gpus-per-task", "gpu-bind", "cpu-bind", "mem-bind", "distribution", "mpi"),
    *("job-name", "label", "unbuffered", "pty", "quiet", "verbose", "overlap", "exact", "kill-on-bad-exit"),
    *("input", "output", "error", "open-mode", "chdir", "export"),
}
_MEGABYTES = {"k": 1 / 1024, "m": 1, "": 1, "g": 1024, "t": 1024**2, "p": 1024**3}


def fits_in_job(slurm: Slurm, job_id: str, gpus: int, options: Options) -> bool:
    if not options.keys() <= _WITHIN_A_JOB or not re.fullmatch(r"1(-.*)?", options.get("nodes") or "1"):
        return False
    fields = "Partition:|,Account:|,TimeLeft:|,tres-alloc:"
    reply = slurm.run("squeue", [f"--jobs={job_id}", "--states=RUNNING", "--noheader", f"--Format={fields}"])
    if reply.stdout.count(b"|") != 3:
        return False
    partition, account, left, resources = reply.stdout.decode().strip().split("|")
    has = dict(entry.partition("=")[::2] for entry in resources.split(","))
    cpus = int(options.get("ntasks") or options.get("ntasks-per-node") or 1) * int(options.get("cpus-per-task") or 1)
    memory = max(megabytes(options.get("mem")), cpus * megabytes(options.get("mem-per-cpu")))
    any_gpu = re.fullmatch(r"(gpu(:[0-9]+)?)?", options.get("gres") or "") and not any(
        ":" in (options.get(name) or "") for name in ("gpus", "gpus-per-node", "gpus-per-task")
    )
    return (
        partition in (options.get("partition") or partition).split(",")
        and options.get("account", account) == account
        and (walltime.minutes(options.get("time") or "1") or 0) <= (walltime.minutes(left) or 0)
        and cpus <= int(has.get("cpu", 0))
        and memory <= megabytes(has.get("mem"))
        and bool(any_gpu)
        and gpu_count(options, 1) <= gpus
    )


def megabytes(size: str | None) -> float:
    match = re.match(r"([0-9.]+)([kmgtp]?)", (size or "").lower())
    return float(match[1]) * _MEGABYTES[match[2]] if match else 0
