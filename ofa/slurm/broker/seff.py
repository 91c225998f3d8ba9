"""seff, from sacct, for a site that has not installed that script."""

from __future__ import annotations

from collections.abc import Sequence

from ofa.common.errors import SlurmError
from ofa.slurm.broker.caller import Caller
from ofa.slurm.commands import Slurm, parse_megabytes, parse_resources, parse_seconds
from ofa.slurm.grammar import Options

_COLUMNS = (
    *("JobIDRaw", "JobID", "Cluster", "User", "Group", "State", "ExitCode"),
    *("NCPUS", "NNodes", "ElapsedRaw", "TotalCPU", "ReqMem", "TRESUsageInTot"),
)


def seff(slurm: Slurm, caller: Caller, options: Options, operands: Sequence[str]) -> int:
    """Print how much of its processors and memory a job used, and return seff's status."""
    if len(operands) != 1 or options.keys() - {"d"}:
        raise SlurmError("give the id of one job, as in `seff 1234`.")
    rows = [
        dict(zip(_COLUMNS, row)) for row in slurm.table("sacct", [f"--jobs={operands[0]}", "--noconvert"], _COLUMNS)
    ]
    jobs = [row for row in rows if "." not in row["JobIDRaw"]]
    if not jobs:
        caller.write(stderr="Job not found.\n")
        return 2
    job = next((job for job in jobs if job["JobIDRaw"] == operands[0]), jobs[0])
    steps = [row for row in rows if row["JobIDRaw"].startswith(f"{job['JobIDRaw']}.")]
    caller.write("".join(f"{line}\n" for line in _report(job, steps)))
    return 0


def _report(job: dict[str, str], steps: Sequence[dict[str, str]]) -> list[str]:
    state, cores, nodes = job["State"].split()[0], int(job["NCPUS"]) or 1, int(job["NNodes"].partition("-")[0]) or 1
    ending = "" if state in ("PENDING", "RUNNING") else f" (exit code {job['ExitCode'].partition(':')[0]})"
    lines = [f"Job ID: {job['JobIDRaw']}", *([f"Array Job ID: {job['JobID']}"] if "_" in job["JobID"] else [])]
    lines += [f"Cluster: {job['Cluster']}", f"User/Group: {job['User']}/{job['Group']}", f"State: {state}{ending}"]
    lines += ["Cores: 1"] if cores == 1 else [f"Nodes: {nodes}", f"Cores per node: {cores // nodes}"]
    if state == "PENDING":
        return [*lines, "Efficiency not available for jobs in the PENDING state."]
    elapsed, used = int(job["ElapsedRaw"]), round(parse_seconds(job["TotalCPU"]))
    peak = max((_megabytes(parse_resources(step["TRESUsageInTot"]).get("mem", "0")) for step in steps), default=0)
    memory = parse_megabytes(job["ReqMem"])
    return [
        *lines,
        f"CPU Utilized: {_clock(used)}",
        f"CPU Efficiency: {_percent(used, elapsed * cores)} of {_clock(elapsed * cores)} core-walltime",
        f"Job Wall-clock time: {_clock(elapsed)}",
        f"Memory Utilized: {_size(peak)}",
        f"Memory Efficiency: {_percent(peak, memory)} of {_size(memory)} ({_size(memory / nodes)}/node)",
        *(["WARNING: The job is running, and these figures leave out its unfinished steps."] * (state == "RUNNING")),
    ]


def _megabytes(usage: str) -> float:
    """Return a step's use of memory, which is in bytes if it has no unit."""
    return int(usage) / 2**20 if usage.isdecimal() else parse_megabytes(usage)


def _percent(part: float, whole: float) -> str:
    return f"{part / whole if whole else 0:.2%}"


def _clock(seconds: int) -> str:
    days, seconds = divmod(seconds, 86400)
    return f"{f'{days}-' if days else ''}{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"


def _size(megabytes: float) -> str:
    units = (("TB", 2**20), ("GB", 2**10), ("MB", 1), ("KB", 2**-10))
    name, unit = next(((name, unit) for name, unit in units if megabytes >= unit), ("MB", 1))
    return f"{megabytes / unit:.2f} {name}"
