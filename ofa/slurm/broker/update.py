"""scontrol update, for this project's jobs and for the listed fields only.

A job's paths, command and user stay as they are: slurmstepd opens those paths, and its working directory marks the job
as ours. A change of size is made first and judged afterwards, as a submission is, so simultaneous requests see each
other. Meanwhile the job is not admitted, so it runs nothing if it starts.
"""

from __future__ import annotations

import contextlib
import re
import shlex
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ofa.common import walltime
from ofa.common.errors import SlurmError
from ofa.slurm.broker.admission import Component
from ofa.slurm.broker.caller import Caller
from ofa.slurm.broker.context import BrokerContext
from ofa.slurm.broker.control import require_own_jobs
from ofa.slurm.broker.network import NOT_APPROVED
from ofa.slurm.cancel_guard import CancelGuard
from ofa.slurm.grammar import Options, max_nodes
from ofa.slurm.ledger import QueuedJob
from ofa.slurm.limits import check_request
from ofa.slurm.options import COUNT, DATE, DURATION, LINE, NAMES, SIGNED, SIZE, ValueType
from ofa.slurm.spool import ADMITTED, UPDATING, JobRequest
from ofa.slurm.submit_filters import read_back


class _Field(NamedTuple):
    value_type: ValueType
    shown_as: str = ""  # its name in `scontrol show job`, if it can change the job's size or cost
    option: str = ""  # the sbatch option that means the same, if a limit applies to that


_TIME = ValueType(rf"[+-]?(?:{DURATION.pattern})", DURATION.description)
_NODES = ValueType(r"[1-9][0-9]{0,8}(-[1-9][0-9]{0,8})?", "a number or MIN-MAX")
_DEPENDENCY = ValueType(r"((after[a-z]*(:[0-9_+*]+)+|singleton)[,?]?){0,1000}|0", "a dependency, such as afterok:12")
# Slurm leaves a count of nodes in Features, such as gpu*2, out of the size that it shows. So it does with ReqNodeList.
_FEATURES = ValueType(r"[\w.:=&|()-]{0,1000}", "features without counts, such as a&b")
_FIELDS = {
    "TimeLimit": _Field(_TIME, "TimeLimit", "time"),
    "Partition": _Field(NAMES, "Partition", "partition"),
    "NumNodes": _Field(_NODES, "NumNodes", "nodes"),
    "Gres": _Field(NAMES, "TresPerNode", "gres"),
    "Features": _Field(_FEATURES, "Features"),
    "CPUsPerTask": _Field(COUNT, "CPUs/Task"),
    "ReservationName": _Field(NAMES, "Reservation"),
    **{name: _Field(COUNT, name) for name in ("NumTasks", "NumCPUs", "MinCPUsNode")},
    **{name: _Field(SIZE, name) for name in ("MinMemoryNode", "MinMemoryCPU")},
    **{name: _Field(NAMES, name) for name in ("Account", "QOS")},
    "Dependency": _Field(_DEPENDENCY),  # not expand, which gives one job another's nodes
    "TimeMin": _Field(DURATION),
    "Nice": _Field(SIGNED),
    **dict.fromkeys(("JobName", "Name", "Comment"), _Field(LINE)),
    **dict.fromkeys(("StartTime", "EligibleTime", "Deadline"), _Field(DATE)),
    **dict.fromkeys(("ArrayTaskThrottle", "Requeue"), _Field(COUNT)),
    **dict.fromkeys(("ExcNodeList", "MailType", "WCKey"), _Field(NAMES)),
}
_KEYS = {name.lower(): name for name in ("JobId", *_FIELDS)}
_KEYS.update(job="JobId", reservation="ReservationName", trespernode="Gres")
_SPREADING = {"NumTasks", "NumCPUs", "CPUsPerTask", "MinMemoryCPU"}
_MEMORY = ("MinMemoryNode", "MinMemoryCPU")


def update_job(broker: BrokerContext, caller: Caller, arguments: Sequence[str], operands: Sequence[str]) -> int:
    """Carry out `scontrol update`, given the words after that, and return its exit status."""
    changes = parse_changes(operands)
    job_ids = require_own_jobs(broker, [changes.pop("JobId")])
    named = {re.split(r"\D", job_id)[0] for job_id in job_ids}
    jobs = [job for job in broker.ledger.project_jobs(max_age=1) if named & {job.id, job.own_id}]
    judged = {name for name in changes if _FIELDS[name].shown_as}
    if not judged or (judged == {"TimeLimit"} and _is_no_longer(changes["TimeLimit"], jobs)):
        return broker.forward(caller, "scontrol", [*arguments, *_command(",".join(job_ids), changes)])
    before = broker.slurm.show("job", job_ids[0])[0]
    if {job.id for job in jobs} != {*job_ids} or job_ids[1:] or "HetJobId" in before:
        raise SlurmError(
            f"{', '.join(sorted(judged))} can be changed only for one whole job or array at a time, and not for a "
            "heterogeneous job. Name it by its number, or cancel it and submit it again."
        )
    if judged != {"TimeLimit"} and not all(job.is_pending for job in jobs):
        raise SlurmError(f"Job is no longer pending execution for job {job_ids[0]}")
    return _change_size(broker, caller, arguments, jobs, changes, before)


def parse_changes(operands: Sequence[str]) -> dict[str, str]:
    """Return each checked value under its field's full name. A time to add or subtract starts with its sign."""
    if len(operands) > 1 and operands[0].lower() in ("job", "jobid"):
        operands = [f"JobId={operands[1]}", *operands[2:]]
    changes = {}
    for operand in operands:
        match = re.fullmatch(r"(\w*)([+-]?)=(.*)", operand, re.ASCII | re.DOTALL)
        if not match:
            raise SlurmError(f"Invalid input: {operand[:60]}. Write FIELD=VALUE.")
        key, sign, value = match.groups()
        meant = {name for spelling, name in _KEYS.items() if len(key) > 2 and spelling.startswith(key.lower())}
        name = _KEYS.get(key.lower()) or (meant.pop() if len(meant) == 1 else None)
        if name is None or (sign and name != "TimeLimit"):
            raise SlurmError(
                f"{key[:60]}{sign} cannot be changed from ofa's sandbox, which updates only these fields of a job: "
                f"{', '.join(_FIELDS)}. Otherwise cancel the job and submit it again."
            )
        if name != "JobId" and not re.fullmatch(_FIELDS[name].value_type.pattern, sign + value, re.ASCII):
            raise SlurmError(f"{name} must be {_FIELDS[name].value_type.description}, not {value[:60]!r}.")
        changes[name] = sign + value
    if "JobId" not in changes:
        raise SlurmError("name the job to update, as JobId=NUMBER.")
    return changes


def _command(job_id: str, changes: Mapping[str, str]) -> list[str]:
    return ["update", f"JobId={job_id}", *(f"{name}={value}" for name, value in changes.items())]


def _is_no_longer(time_limit: str, jobs: Sequence[QueuedJob]) -> bool:
    minutes = walltime.minutes(time_limit)
    return time_limit.startswith("-") or bool(jobs and minutes and all(minutes <= job.minutes for job in jobs))


def _change_size(
    broker: BrokerContext,
    caller: Caller,
    arguments: Sequence[str],
    jobs: Sequence[QueuedJob],
    changes: dict[str, str],
    before: Mapping[str, str],
) -> int:
    job_id, spool = jobs[0].id, jobs[0].spool
    assert spool
    asked: Options = {_FIELDS[name].option: value for name, value in changes.items() if _FIELDS[name].option}
    check_request(broker.context.settings.limits, {"nodes": str(jobs[0].nodes), **asked})
    network = JobRequest.load(spool).may_have_network and broker.admission.may_give_network
    if not network and max_nodes(asked) > 1:
        raise SlurmError(f"{NOT_APPROVED} Cancel it, and submit it from the chat with -N {asked['nodes']}.")
    was = " ".join(f"{name}={value}" for name, value in _old_values(changes, before).items())
    count = f"Each of its {len(jobs)} array tasks" if jobs[1:] else "It"
    request = f"scontrol {shlex.join(_command(job_id, changes))}\n{count} now has {was}."
    broker.admission.approve_change(request, network)
    if (not network or broker.context.settings.limits.max_nodes == 1) and _SPREADING & changes.keys():
        changes.setdefault("NumNodes", "1-1")
    with contextlib.closing(CancelGuard(broker.slurm.environment)) as guard:
        try:
            (spool / ADMITTED).rename(spool / UPDATING)  # only one request can win this
        except FileNotFoundError:
            raise SlurmError(f"job {job_id} is being changed by another request. Try again.") from None
        guard.watch(job_id)
        before, size = broker.slurm.show("job", job_id)[0], _size(broker, jobs[0])
        status = broker.forward(caller, "scontrol", [*arguments, *_command(job_id, changes)])
        try:  # also after a failure, since Slurm keeps the changes that came before it
            broker.admission.judge([job_id], [Component(spool, {})], network, is_new=False)
            refusal = None
        except SlurmError as error:
            refusal = error
            broker.slurm.run("scontrol", _command(job_id, _old_values(changes, before)))
            if _size(broker, jobs[0]) != size:
                raise SlurmError(f"{error} The job could not be put back as it was, so it is cancelled.") from None
        (spool / UPDATING).rename(spool / ADMITTED)
        guard.disarm()
    if refusal:
        raise refusal
    return status


def _old_values(changes: Mapping[str, str], shown: Mapping[str, str]) -> dict[str, str]:
    """Return the changes that undo the given ones, as far as they bear on the job's size."""
    names = {*changes, "TimeLimit"}
    if names & {"NumNodes", *_SPREADING}:  # Slurm raises these to fit each other
        names |= {"NumNodes", "NumCPUs", "NumTasks"}
    if names & {*_MEMORY}:
        names = names - {*_MEMORY} | {name for name in _MEMORY if name in shown}
    values = {
        name: shown.get(field.shown_as, "") for name, field in _FIELDS.items() if name in names and field.shown_as
    }
    if "Gres" in values:  # scontrol adds the prefix itself, and takes an empty value for no change
        values["Gres"] = re.sub("gres[:/]", "", values["Gres"]) or "gpu:0"
    return {name: value.replace("(null)", "") for name, value in values.items() if value != "N/A"}


def _size(broker: BrokerContext, job: QueuedJob) -> tuple[object, ...]:
    """Return all that the limits go by. GPUs count only beyond the limit, since Slurm still shows removed ones."""
    assert job.spool
    shapes = {(*each.partitions, each.nodes, each.minutes) for each in broker.ledger.queue() if each.id == job.id}
    size = read_back(broker.slurm, job.id, job.spool, {}).size
    return shapes, size["nodes"], max(int(size["gpus"] or 0), broker.context.settings.limits.max_gpus)
