"""Reading back a new job, which the site's job_submit or cli_filter plug-in or its wrapper script may have rewritten.

The limits must hold for the job as it became. Its working directory must be its spool, which marks it as ofa's. So must
the folder of its log, since slurmstepd opens that outside any container and follows links.
"""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import NamedTuple

from ofa.common.errors import SlurmError
from ofa.slurm.commands import Slurm, parse_count, parse_resources
from ofa.slurm.grammar import Options, max_nodes
from ofa.slurm.limits import gpu_count, gpus_in_gres

_COLUMNS = (
    *("PriorityLong", "MaxNodes", "NumTasks", "Sockets", "OverSubscribe", "BatchFlag", "tres-alloc"),
    *("tres-per-job", "tres-per-node", "tres-per-socket", "tres-per-task", "STDIN", "STDOUT", "STDERR", "WorkDir"),
)
_UNSET = ("", "N/A", "(null)")
_FIX = "Ask the administrator to leave that alone for jobs whose working directory is in .ofa."


class SubmittedJob(NamedTuple):
    is_held: bool
    size: Options  # its nodes and GPUs, and whether it takes whole nodes


def read_back(slurm: Slurm, job_id: str, spool: Path, options: Options) -> SubmittedJob:
    """Return the job as it became, with its paths put back. Raise SlurmError if they cannot be."""
    fields = _fields(slurm, job_id)
    if moved := _moved_paths(fields, spool):
        for name, path in moved.items():  # one by one, since an older Slurm takes only some of them
            slurm.run("scontrol", ["update", f"JobId={job_id}", f"{name}={path}"])
        fields = _fields(slurm, job_id)
        # A job that has started may have opened them already.
        if _moved_paths(fields, spool) or not _is_held(fields):
            raise SlurmError(_moved_message(" and ".join(moved)))
    return SubmittedJob(_is_held(fields), _size(fields, options))


def refuse_moved_allocation(slurm: Slurm, session: int, spool: Path) -> None:
    """Raise SlurmError if the job that a session's srun asked for has another working directory than its spool."""
    rows = slurm.table("squeue", [f"--user={os.getuid()}", "--all"], ["AllocSID", "WorkDir"], polling=True)
    folders = [folder for asker, folder in rows if asker == str(session)]
    if folders and str(spool) not in folders:
        raise SlurmError(f"{_moved_message('WorkDir')} Until then, use sbatch.")


def _moved_message(names: str) -> str:
    return f"the site's submit filter changed the job's {names}, which ofa needs to keep it confined. {_FIX}"


def _fields(slurm: Slurm, job_id: str) -> dict[str, str]:
    rows = slurm.table("squeue", [f"--jobs={job_id}", "--all", "--noconvert"], _COLUMNS)
    if rows[1:]:  # the first component's id names all of a heterogeneous job
        wanted = slurm.table("squeue", [f"--jobs={job_id}", "--all", "--noconvert"], ["JobID", *_COLUMNS])
        rows = [row[1:] for row in wanted if row[0] == job_id] or rows
    if not rows:
        raise SlurmError(f"job {job_id} left the queue before it could be checked. Try again.")
    return dict(zip(_COLUMNS, rows[0]))


def _is_held(fields: dict[str, str]) -> bool:
    return fields["PriorityLong"] == "0"


def _moved_paths(fields: dict[str, str], spool: Path) -> dict[str, str]:
    """Return the right value of each path that is wrong, under its name in `scontrol update`."""
    moved = {} if fields["WorkDir"] == str(spool) else {"WorkDir": str(spool)}
    if fields["BatchFlag"] == "0":  # srun opens its own streams
        return moved
    if fields["STDIN"] not in (*_UNSET, os.devnull):
        moved["StdIn"] = os.devnull
    # Versions differ in whether they show a log with its folder, and with its pattern filled in.
    ours = rf"({re.escape(str(spool))}/)?(%j|[0-9]+)\.log"
    for name, column in (("StdOut", "STDOUT"), ("StdErr", "STDERR")):
        if fields[column] not in _UNSET and not re.fullmatch(ours, fields[column]):
            moved[name] = f"{spool}/%j.log"
    return moved


def _size(fields: dict[str, str], options: Options) -> Options:
    def gpus(column: str) -> int:
        return gpus_in_gres(fields[column].replace("=", ":"))

    nodes = max(parse_count(fields["MaxNodes"]), max_nodes(options), 1)
    total = max(
        gpu_count(options, nodes),
        parse_count(parse_resources(fields["tres-alloc"]).get("gres/gpu", "")),  # only where GPUs are accounted
        gpus("tres-per-job"),
        gpus("tres-per-node") * nodes,
        gpus("tres-per-socket") * max(parse_count(fields["Sockets"]), 1) * nodes,
        gpus("tres-per-task") * parse_count(fields["NumTasks"]),
    )
    size: dict[str, str | None] = {"nodes": str(nodes), "gpus": str(total)}
    if fields["OverSubscribe"] == "NO" or "exclusive" in options:
        size["exclusive"] = None if fields["OverSubscribe"] == "NO" else options["exclusive"]
    return size
