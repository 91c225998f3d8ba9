"""Checking scancel and scontrol, so that they change only jobs that ofa submitted for this project.

The user's other jobs are out of reach. A job that has not been admitted yet cannot be released.
"""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

from ofa.common.errors import SlurmError
from ofa.config.paths import user_name
from ofa.slurm.broker.caller import Caller
from ofa.slurm.broker.context import BrokerContext
from ofa.slurm.broker.listings import scontrol_show
from ofa.slurm.grammar import Options
from ofa.slurm.spool import ADMITTED

_JOB_ID = re.compile(r"([0-9]+)(\+[0-9]+|_[0-9]+|_\[[0-9,%-]+\])?(\.([0-9]+|batch|extern))?")
_SCANCEL_FILTERS = {"me", "user", "name", "state", "partition", "account", "qos", "nodelist", "reservation", "wckey"}
_CHANGES = ("hold", "uhold", "release", "requeue", "requeuehold")


def scancel(broker: BrokerContext, caller: Caller, arguments: list[str], options: Options, operands: list[str]) -> int:
    """Cancel those of the project's jobs that are named, on each cluster. Filters such as --name only narrow that."""
    if options.get("user", user_name()) not in (user_name(), str(os.getuid())):
        raise SlurmError("only your own jobs can be cancelled.")
    if not operands and not _SCANCEL_FILTERS & options.keys():
        raise SlurmError("No job identification provided")
    clusters = broker.on_clusters(options)
    if operands:
        named = _split_job_ids(operands)
        chosen = [_own_jobs(cluster, named) for cluster in clusters]
        # Tools cancel jobs that have ended meanwhile, which is no error to Slurm.
        others = sorted(set(named).difference(*chosen))
        active = {job_id for cluster in clusters for job_id in _active_jobs(cluster)} if others else set()
        for job_id in others:
            if not (match := _JOB_ID.fullmatch(job_id)) or match[1] in active:
                raise _not_ours(job_id)
    else:
        chosen = [sorted({job.id for job in cluster.ledger.project_jobs()}) for cluster in clusters]
    statuses = [each.forward(caller, "scancel", [*arguments, *ids]) for each, ids in zip(clusters, chosen) if ids]
    return max(statuses, default=0)


def scontrol_arguments(broker: BrokerContext, caller: Caller, operands: Sequence[str]) -> tuple[list[str], bool]:
    """Return the operands to give scontrol, and whether that command only reads."""
    verb, *rest = operands or [""]
    if verb.lower() in _CHANGES and rest:
        job_ids = require_own_jobs(broker, [operand.lower().removeprefix("jobid=") for operand in rest])
        return [verb.lower(), ",".join(job_ids)], False
    if verb.lower() in ("ping", "version", "completing") and not rest:
        return [verb.lower()], True
    if len(verb) > 2 and "show".startswith(verb.lower()):
        return ["show", *scontrol_show(rest, caller)], True
    raise SlurmError(f"ofa's sandbox has scontrol show, scontrol update, and scontrol {'|'.join(_CHANGES)} JOB.")


def require_own_jobs(broker: BrokerContext, operands: Sequence[str]) -> list[str]:
    """Return the job ids in the operands. Raise SlurmError unless each is an admitted job of this project."""
    job_ids = _split_job_ids(operands)
    for job_id in set(job_ids).difference(_own_jobs(broker, job_ids)):
        raise _not_ours(job_id)
    return job_ids


def _split_job_ids(operands: Sequence[str]) -> list[str]:
    return [part for operand in operands for part in re.findall(r"(?:\[[^\[\]]*\]|[^,])+", operand[:10_000])] or [""]


def _own_jobs(broker: BrokerContext, job_ids: Sequence[str]) -> list[str]:
    """Return those of the ids that are admitted jobs of this project."""
    admitted = [job for job in broker.ledger.project_jobs() if job.spool and (job.spool / ADMITTED).exists()]
    own = {job.id for job in admitted} | {job.own_id for job in admitted}
    return [job_id for job_id in job_ids if (match := _JOB_ID.fullmatch(job_id)) and match[1] in own]


def _active_jobs(broker: BrokerContext) -> set[str]:
    """Return the ids of everybody's queued and running jobs."""
    return {job_id for row in broker.slurm.column("squeue", ["--all"], "%F %A") for job_id in re.findall("[0-9]+", row)}


def _not_ours(job_id: str) -> SlurmError:
    return SlurmError(
        f"{job_id[:60]} is not an active job that ofa submitted for this project. "
        "Change other jobs yourself, outside ofa."
    )
