"""Choosing the model's allocation: the best one that this user may have, and that Slurm accepts."""

from __future__ import annotations

import copy
import itertools
import math
import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ofa.common import walltime
from ofa.common.errors import OfaError, SlurmError, tell
from ofa.config.models import memory_for_weights
from ofa.config.settings import SchedulerSettings, Settings, overlay_settings
from ofa.host.hardware import suggested_model_gb
from ofa.host.install.allowances import Allowance, find_allowances
from ofa.host.install.proposal import Proposal
from ofa.host.model_daemon.plan import allocation_options
from ofa.sandbox.context import Context
from ofa.slurm.commands import Slurm, parse_count, parse_megabytes
from ofa.slurm.limits import gpus_in_gres

_DEFAULT_ACCOUNT = "sacctmgr -nP show user $USER format=DefaultAccount"
_ALL_ACCOUNTS = "sacctmgr -nP show assoc user=$USER format=Account"
_MAX_TRIED = 12  # of the allowances with GPUs, and again of those without
_LEAST_MEGABYTES = 1024  # a node with less has not had its memory configured
_UNSUITED = re.compile("debug|test|dev|preempt|scavenge|standby|requeue", re.IGNORECASE)


class _Candidate(NamedTuple):
    """An allowance, on those nodes of its partition that have the same GPUs and memory."""

    allowance: Allowance
    is_default: bool
    node_count: int
    gres: str
    node_megabytes: int

    @property
    def gpus(self) -> int:
        return gpus_in_gres(self.gres) if self.allowance.gpus else 0

    @property
    def most_megabytes(self) -> int:
        return int(min(self.node_megabytes, self.allowance.megabytes))


def propose_placement(
    context: Context, allowances: Sequence[Allowance], weights: Path, has_accounting: bool
) -> list[Proposal]:
    """Return the proposals for [scheduler]. If Slurm accepts no allocation, they are for the likeliest one."""
    columns = ["%P", "%D", "%G", "%m"]
    rows = Slurm.for_context(context).table("sinfo", ["--exact", "--noconvert"], columns)
    candidates = [
        _Candidate(allowance, name.endswith("*"), int(count), gres, parse_count(memory))
        for name, count, gres, memory in rows
        for allowance in allowances
        if allowance.partition == name.rstrip("*") and allowance.running_jobs and allowance.submitted_jobs
    ]
    needed = memory_for_weights(weights)
    candidates.sort(key=lambda candidate: _merit(candidate, needed), reverse=True)
    with_gpus = [candidate for candidate in candidates if candidate.gpus][:_MAX_TRIED]
    # Many sites keep their GPU nodes for jobs that use a GPU.
    without = sorted(candidates, key=lambda candidate: gpus_in_gres(candidate.gres) > 0)[:_MAX_TRIED]
    partitions = {row[0].rstrip("*") for row in rows}
    attempts = [
        (candidate, _proposals(candidate, gres, megabytes, partitions, has_accounting))
        for candidate in (*with_gpus, *(candidate._replace(gres="") for candidate in without))
        for megabytes, gres in itertools.product(_memory_choices(candidate, needed), _gres_choices(candidate))
    ]
    if not attempts:
        tell("Slurm shows no partition that you may use, so [scheduler] keeps its defaults.")
        return []
    chosen, proposals = next((attempt for attempt in attempts if not _test_only(context, attempt[1])), attempts[0])
    if not chosen.gpus and any(gpus_in_gres(row[2]) for row in rows):
        tell("Slurm gives none of your accounts a GPU, so the model is set to run on CPUs.")
    if _LEAST_MEGABYTES <= chosen.most_megabytes < needed:
        tell(f"The largest model in {weights} needs {needed} MB, and a job may have only {chosen.most_megabytes}.")
    return proposals


def propose_unseen_placement(context: Context, has_accounting: bool) -> list[Proposal]:
    """Return the proposals for [scheduler] where only a trial tells what there is."""
    tell("PrivateData hides the nodes or partitions, so only the default partition is tried. Check [scheduler].")
    account = [_account_proposal(_DEFAULT_ACCOUNT)] if has_accounting else []
    attempts = [[Proposal("scheduler.gres", gres, "The model's GPUs"), *account] for gres in ("gpu:1", "none")]
    return next((attempt for attempt in attempts if not _test_only(context, attempt)), attempts[0])


def refusal(context: Context, proposals: Sequence[Proposal]) -> str:
    """Return why the model's allocation would not start with these settings, or an empty string. Submit nothing."""
    if reason := _test_only(context, proposals):
        return reason
    slurm, scheduler = Slurm.for_context(context), _settings(proposals).scheduler
    qos = "".join(re.findall(r"--qos[= ](\S+)", " ".join(scheduler.extra_args))[-1:])
    try:
        allowances = find_allowances(slurm, slurm.configuration())
    except SlurmError as error:
        return "" if "permission denied" in str(error) else str(error)  # with PrivateData, the trial must do
    is_allowed = any(
        (not scheduler.partition or allowance.partition in scheduler.partition.split(","))
        and (allowance.qos == qos if qos else allowance.is_default_qos)
        and allowance.minutes >= (walltime.minutes(scheduler.walltime) or 0)
        and allowance.megabytes >= parse_megabytes(scheduler.mem)
        and allowance.gpus >= gpus_in_gres(scheduler.gres)
        for allowance in allowances
    )
    return "" if is_allowed else "No account of yours may have that time, memory and GPU in that partition and QOS."


def _settings(proposals: Sequence[Proposal]) -> Settings:
    scheduler = {item.name: item.value for item in proposals if item.table == "scheduler"}
    return overlay_settings(Settings(), {"scheduler": scheduler}, "The proposals")


def _test_only(context: Context, proposals: Sequence[Proposal]) -> str:
    """Return what Slurm and the site's submit filter have against these settings, or an empty string."""
    trial = copy.copy(context)
    trial.settings = _settings(proposals)
    trial.environ = {name: value for name, value in context.environ.items() if name != "OFA_ACCOUNT"}
    try:
        # salloc has no --test-only. To a submit filter srun is interactive too, and sbatch is not.
        options = [option for option in allocation_options(trial) if option != "--no-bell"]
        result = Slurm.for_context(context).run("srun", [*options, "--test-only", "true"])
    except OfaError as error:
        return str(error)
    message = re.sub(r"srun: (error: )?", "", result.stderr.decode(errors="replace"))
    return f"`srun --test-only {shlex.join(options)}` says: {' '.join(message.split())}" if result.returncode else ""


def _merit(candidate: _Candidate, needed_megabytes: int) -> tuple[int, ...]:
    """Return a key by which the better candidate is the greater."""
    allowance = candidate.allowance
    return (
        candidate.most_megabytes >= needed_megabytes,
        allowance.running_jobs > 1,  # or the model would use up the user's one job
        allowance.minutes >= _usual_minutes(),
        not _UNSUITED.search(f"{allowance.partition} {allowance.qos}"),
        not allowance.account,
        allowance.is_default_qos,
        candidate.node_count,
        candidate.is_default,
    )


def _memory_choices(candidate: _Candidate, needed_megabytes: int) -> list[int]:
    """Return the sizes to try. The last is 0, for none, since some sites refuse --mem."""
    if not needed_megabytes:
        # For a model that is only expected, take no more than one GPU's share, which would leave another idle.
        share = candidate.node_megabytes // max(candidate.gpus, 1)
        needed_megabytes = min(suggested_model_gb(has_gpu=candidate.gpus > 0) << 10, share)
    megabytes = min(needed_megabytes, candidate.most_megabytes)
    return [megabytes, 0] if candidate.most_megabytes >= _LEAST_MEGABYTES else [0]


def _gres_choices(candidate: _Candidate) -> Iterator[str]:
    yield "gpu:1" if candidate.gpus else "none"
    if typed := re.search(r"\bgpu:([\w.-]+):[0-9]", candidate.gres):  # some sites ask for the type
        yield f"gpu:{typed[1]}:1"


def _proposals(
    candidate: _Candidate, gres: str, megabytes: int, partitions: set[str], has_accounting: bool
) -> list[Proposal]:
    allowance = candidate.allowance
    proposals = [
        Proposal("scheduler.gres", gres, "The model's GPUs"),
        Proposal("scheduler.partition", allowance.partition, "The model's partition", partitions),
    ]
    if megabytes:
        size = f"{megabytes}M" if megabytes % 1024 else f"{megabytes >> 10}G"
        proposals.append(Proposal("scheduler.mem", size, "Its memory, for the weights and the context"))
    if allowance.minutes < _usual_minutes():
        proposals.append(Proposal("scheduler.walltime", walltime.text(allowance.minutes), "Its time limit"))
    if not allowance.is_default_qos:
        proposals.append(Proposal("scheduler.extra_args", [f"--qos={allowance.qos}"], "More options for salloc"))
    if has_accounting:
        proposals.append(_account_proposal(_account_command(allowance)))
    return proposals


def _account_proposal(command: str) -> Proposal:
    return Proposal("scheduler.account_discovery", command, "A command that prints a user's account")


def _account_command(allowance: Allowance) -> str:
    """Return a command that gives any user an account that the partition takes, or else their default one."""
    if not allowance.account and len(allowance.partition_accounts) == 0:
        return _DEFAULT_ACCOUNT
    suitable = dict.fromkeys(filter(None, [allowance.account, *allowance.partition_accounts]))
    grep = shlex.join(["grep", "-Fx", *(word for account in suitable for word in ("-e", account))])
    choices = [f"{_ALL_ACCOUNTS} | {grep}", _DEFAULT_ACCOUNT]
    return " || ".join(choices if allowance.account else [f"{_DEFAULT_ACCOUNT} | {grep}", *choices])


def _usual_minutes() -> float:
    return walltime.minutes(SchedulerSettings().walltime) or math.inf
