"""Checking scancel and scontrol, so that they change only jobs that ofa submitted for this project.

The user's other jobs are out of reach. `scontrol update` is refused, since it could raise a job's size past the limits
or point its log at any file. A job that has not been admitted yet cannot be released.
"""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

from ofa.common.errors import SlurmError
from ofa.config.paths import user_name
from ofa.slurm.broker.caller import Caller
from ofa.slurm.broker.context import BrokerContext
from ofa.slurm.grammar import Options
from ofa.slurm.options import NAMES
from ofa.slurm.spool import ADMITTED

_JOB_ID = re.compile(r"([0-9]+)(_[0-9]+|_\[[0-9,%-]+\])?(\.([0-9]+|batch))?")
_SCANCEL_FILTERS = {"me", "user", "name", "state", "partition", "account", "qos", "nodelist"}
_SHOWN = ("jobs", "steps", "nodes", "partitions", "reservations", "licenses", "topology", "config")
_HOST_LISTS = ("hostnames", "hostlist", "hostlistsorted")
_CHANGES = ("hold", "release", "requeue", "requeuehold")


def jobs_to_cancel(broker: BrokerContext, options: Options, operands: Sequence[str]) -> list[str]:
    """Return the job ids to give scancel. Its filters, such as --name, can only narrow that list."""
    if options.get("user", user_name()) not in (user_name(), str(os.getuid())):
        raise SlurmError("only your own jobs can be cancelled.")
    if operands:
        return _require_own_jobs(broker, operands)
    if not _SCANCEL_FILTERS & options.keys():
        raise SlurmError("No job identification provided")
    return sorted({job.id for job in broker.ledger.project_jobs()})


def scontrol_arguments(broker: BrokerContext, caller: Caller, operands: Sequence[str]) -> tuple[list[str], bool]:
    """Return the operands to give scontrol, and whether that command only reads."""
    verb, *rest = operands or [""]
    if verb.lower() in _CHANGES and rest:
        job_ids = _require_own_jobs(broker, [operand.lower().removeprefix("jobid=") for operand in rest])
        return [verb.lower(), ",".join(job_ids)], False
    if verb.lower() in ("ping", "version") and not rest:
        return [verb.lower()], True
    entity, _, name = (rest or [""])[0].partition("=")
    entity = {"jobid": "jobs", "nodename": "nodes", "partitionname": "partitions"}.get(entity.lower(), entity.lower())
    matches = [known for known in (*_SHOWN, *_HOST_LISTS) if len(entity) > 2 and known.startswith(entity)]
    if verb.lower() != "show" or not matches or len(rest) > 2:
        raise SlurmError(
            f"ofa's sandbox has scontrol {'|'.join(_CHANGES)} JOB, and scontrol show "
            f"{'|'.join(_SHOWN + _HOST_LISTS)}. To change a job otherwise, cancel it and submit it again."
        )
    default = caller.environment.get("SLURM_JOB_NODELIST", "") if matches[0] == "hostnames" else ""
    name = name or "".join(rest[1:]) or default
    if name and (name.startswith("-") or not re.fullmatch(NAMES.pattern, name, re.ASCII)):
        raise SlurmError(f"{name[:60]!r} must be {NAMES.description}.")
    return ["show", matches[0], *filter(None, [name])], True


def _require_own_jobs(broker: BrokerContext, operands: Sequence[str]) -> list[str]:
    """Return the job ids in the operands. Raise SlurmError unless each is an admitted job of this project."""
    admitted = [job for job in broker.ledger.project_jobs() if job.spool and (job.spool / ADMITTED).exists()]
    own = {job.id for job in admitted} | {job.own_id for job in admitted}
    job_ids = [part for operand in operands for part in re.findall(r"(?:\[[^\[\]]*\]|[^,])+", operand[:10_000])]
    for job_id in job_ids or [""]:
        match = _JOB_ID.fullmatch(job_id)
        if not match or match[1] not in own:
            raise SlurmError(
                f"{job_id[:60]} is not an active job that ofa submitted for this project. "
                "Change other jobs yourself, outside ofa."
            )
    return job_ids
