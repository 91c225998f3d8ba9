"""sbcast and srun --bcast. slurmd would write the file outside any container, so Slurm's own copying is never used.

The caller opens the file, and a step with one task on each node writes it from inside that node's workbench.
"""

from __future__ import annotations

import os
import stat
import time
from collections.abc import Sequence
from pathlib import Path

from ofa.common.errors import SlurmError
from ofa.config.paths import within
from ofa.sandbox.workbench_files import KEPT_TEMPORARY
from ofa.slurm.broker.caller import Caller
from ofa.slurm.broker.context import BrokerContext
from ofa.slurm.broker.step import Part, Placement, place_step, run_step
from ofa.slurm.grammar import Grammar, Options, merge_options
from ofa.slurm.spool import expand_filename
from ofa.slurm.usage import DAY_SECONDS

_TEMPORARY = (Path("/tmp"), Path("/var/tmp"))
_MARGIN_SECONDS = 3600
_LONGEST_SECONDS = 365 * DAY_SECONDS
# Its arguments are the destination, the mode, the size, whether to replace a file, and the times to give it, if any.
_RECEIVE = """
fail() { echo "sbcast: error: $SLURMD_NODENAME: $1" >&2; /bin/rm -f -- "$draft"; exit 1; }
[ ! -d "$1" ] || fail "$1 is a folder. Name the file, or end the folder with /."
[ -n "$4" ] || [ ! -e "$1" ] || fail "$1 exists. Replace it with --force."
draft=$(/bin/mktemp -- "$1.XXXXXX") && /bin/cat >"$draft" && /bin/chmod "$2" "$draft" || fail "cannot write $1."
[ "$(/usr/bin/stat -c %s -- "$draft")" = "$3" ] || fail "$1 arrived incomplete. Try again."
[ -z "$5" ] || { /bin/touch -a -d "@$5" "$draft"; /bin/touch -m -d "@$6" "$draft"; }
/bin/mv -fT -- "$draft" "$1" || fail "cannot write $1."
"""
# Its arguments are the destination, and then the command. Tasks may share the file, so it is never rewritten in place.
_COPY_AND_RUN = """
_copy=$1 _program=$(type -P -- "$2" || echo "$2"); shift 2
[[ $_copy != */ ]] || _copy+=slurm_bcast_$SLURM_JOB_ID.${SLURM_STEP_ID}_$SLURMD_NODENAME
if ! cmp -s -- "$_program" "$_copy"; then
    _draft=$_copy.$SLURM_JOB_ID.$SLURM_STEP_ID.$SLURM_PROCID
    /bin/cp -p -- "$_program" "$_draft" && /bin/mv -fT -- "$_draft" "$_copy" || exit 1
fi
exec -- "$_copy" "$@"
"""


def sbcast(
    broker: BrokerContext, caller: Caller, grammar: Grammar, given_options: Options, operands: Sequence[str]
) -> int:
    """Carry out a caller's sbcast, and return its exit status."""
    options = merge_options(grammar.variables(caller.environment), given_options)
    if len(operands) != 2:
        raise SlurmError(f"Need two file names, have {len(operands)} names")
    source, destination = operands
    job_id = (options.get("jobid") or "").partition(".")[0]
    placement = place_step(broker, caller, job_id, f"sbcast {source} {destination}")
    if placement is None:
        raise SlurmError("Need a job id to run this command. Run from within a Slurm job or use the --jobid option.")
    destination = expand_filename(destination, {"SLURM_JOB_ID": placement.job_id, **placement.variables})
    if destination.endswith("/"):
        destination += os.path.basename(source)
    return _copy(broker, caller, placement, source, os.path.join(caller.folder, destination), options)


def bcast_command(
    broker: BrokerContext, caller: Caller, placement: Placement | None, options: Options, argv: Sequence[str]
) -> list[str]:
    """Return a command that copies the program as --bcast says, and runs the copy."""
    folder = os.path.join(caller.folder, options.get("chdir") or "")
    program = os.path.join(caller.folder, argv[0]) if "/" in argv[0] else argv[0]
    if placement and _is_temporary(broker, program):  # no other node has the caller's /tmp
        status = _copy(broker, caller, placement, program, program, {"force": None, "preserve": None}, is_last=False)
        if status:
            raise SlurmError(f"{program} could not be copied to the job's nodes.")
    destination = os.path.join(folder, options.get("bcast") or "")
    return ["/bin/bash", "-p", "-c", _COPY_AND_RUN, "srun", destination, program, *argv[1:]]


def _copy(
    broker: BrokerContext,
    caller: Caller,
    placement: Placement,
    source: str,
    destination: str,
    options: Options,
    is_last: bool = True,
) -> int:
    streams = caller.open_streams([source, "", ""], append=False)
    found = os.fstat(streams[0])
    if not stat.S_ISREG(found.st_mode):
        raise SlurmError(f"{source} is not a regular file.")
    times = [f"{found.st_atime:.0f}", f"{found.st_mtime:.0f}"] if "preserve" in options else []
    arguments = [destination, f"{found.st_mode & 0o777:o}", str(found.st_size), "force" * ("force" in options), *times]
    request = broker.build_request(caller, {"chdir": str(broker.context.view.project), "export": "NONE"}, [])
    request = placement.applied_to(request._replace(argv=["/bin/sh", "-c", _RECEIVE, "sbcast", *arguments]))
    if _is_temporary(broker, destination):
        _keep_temporary_folders(broker, placement)
    common: Options = {"job-name": "sbcast", "overlap": None, "mpi": "none", "cpus-per-task": "1"}
    counts = placement.nodes
    if node_list := options.get("nodelist"):
        common, counts = {**common, "nodelist": node_list}, [len(broker.slurm.hostnames(node_list))]
    inputs = {"SLURM_JOB_NUM_NODES": str(placement.nodes[0])}  # by which a task knows whether its job has a network
    for group, nodes in enumerate(counts):  # one by one, since only one component of a step gets srun's input
        shape: Options = {"nodes": str(nodes), "ntasks": str(nodes), "ntasks-per-node": "1"}
        part = Part(request, {**common, **shape, **({"het-group": str(group)} if counts[1:] else {})})
        os.lseek(streams[0], 0, os.SEEK_SET)
        if run_step(broker, caller, Grammar("srun"), [part], placement, streams, inputs, is_last and not counts[1:]):
            return 1
    return 0


def _is_temporary(broker: BrokerContext, path: str) -> bool:
    """Return whether the path is in a workbench's own /tmp."""
    full = Path(os.path.normpath(path))
    is_bound = any(within(full, folder.target) for folder in broker.context.view.folders)
    return not is_bound and any(within(full, folder) for folder in _TEMPORARY)


def _keep_temporary_folders(broker: BrokerContext, placement: Placement) -> None:
    """Have the job's steps from now on share one /tmp on each node, so that they find the file there."""
    job_id = placement.job_id
    if job_id not in broker.kept_temporary and KEPT_TEMPORARY not in placement.variables:
        left = max((job.minutes_left * 60 for job in broker.ledger.queue() if job.own_id == job_id), default=0)
        expiry = time.time() + min(left, _LONGEST_SECONDS) + _MARGIN_SECONDS
        broker.kept_temporary.setdefault(job_id, f"{expiry:.0f}-{os.urandom(8).hex()}")
