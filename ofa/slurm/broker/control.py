"""scancel and scontrol. They change only jobs that ofa submitted for this project."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

from ofa.common.errors import SlurmError
from ofa.config.paths import user_name
from ofa.slurm.broker.caller import Caller
from ofa.slurm.broker.context import BrokerContext
from ofa.slurm.grammar import Options
from ofa.slurm.options import WORDS
from ofa.slurm.spool import ADMITTED

_JOB_ID = re.compile(r"([0-9]+)(_[0-9]+|_\[[0-9,%-]+\])?(\.([0-9]+|batch))?")
_SCANCEL_FILTERS = {"me", "user", "name", "state", "partition", "account", "qos", "nodelist"}
_SHOWN = ("jobs", "steps", "nodes", "partitions", "reservations", "licenses", "topology", "config")
_HOST_LISTS = ("hostnames", "hostlist", "hostlistsorted")
_CHANGES = ("hold", "release", "requeue", "requeuehold")


def jobs_to_cancel(desk: BrokerContext, options: Options, operands: Sequence[str]) -> list[str]:
    """The ids to hand to scancel. Its filters can only narrow them."""
    if options.get("user", user_name()) not in (user_name(), str(os.getuid())):
        raise SlurmError("only your own jobs can be cancelled.")
    if operands:
        return _own(desk, operands)
    if not _SCANCEL_FILTERS & options.keys():
        raise SlurmError("No job identification provided")
    return sorted({job.id for job in desk.ledger.project_jobs()})


def scontrol_words(desk: BrokerContext, caller: Caller, operands: Sequence[str]) -> tuple[list[str], bool]:
    """The words to hand to scontrol, and whether they only read."""
    verb, *rest = operands or [""]
    if verb.lower() in _CHANGES and rest:
        return [verb.lower(), ",".join(_own(desk, [word.lower().removeprefix("jobid=") for word in rest]))], False
    if verb.lower() in ("ping", "version") and not rest:
        return [verb.lower()], True
    entity, _, name = (rest or [""])[0].partition("=")
    entity = {"jobid": "jobs", "nodename": "nodes", "partitionname": "partitions"}.get(entity.lower(), entity.lower())
    meant = [known for known in (*_SHOWN, *_HOST_LISTS) if len(entity) > 2 and known.startswith(entity)]
    if verb.lower() != "show" or not meant or len(rest) > 2:
        raise SlurmError(
            f"ofa's sandbox has scontrol {'|'.join(_CHANGES)} JOB, and scontrol show "
            f"{'|'.join(_SHOWN + _HOST_LISTS)}. To change a job otherwise, cancel it and submit it again."
        )
    default = caller.environment.get("SLURM_JOB_NODELIST", "") if meant[0] == "hostnames" else ""
    name = name or "".join(rest[1:]) or default
    if name and (name.startswith("-") or not re.fullmatch(WORDS.pattern, name, re.ASCII)):
        raise SlurmError(f"{name[:60]!r} must be {WORDS.description}.")
    return ["show", meant[0], *filter(None, [name])], True


def _own(desk: BrokerContext, operands: Sequence[str]) -> list[str]:
    admitted = [job for job in desk.ledger.project_jobs() if job.spool and (job.spool / ADMITTED).exists()]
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
