"""What a user may have of each partition, under each of their accounts and QOS.

`--test-only` does not tell: Slurm accepts a job that is over a limit, or that its partition bars, and
leaves it waiting for ever.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ofa.common import walltime
from ofa.config.paths import user_name
from ofa.slurm.commands import Slurm, parse_count, parse_megabytes, parse_resources

Record = Mapping[str, str]
_LIMITS = ("MaxWall", "MaxTRES", "MaxTRESPerNode", "GrpTRES")
_ASSOCIATION = ("User", "Account", "ParentName", "Partition", "QOS", "DefaultQOS", "MaxJobs", "MaxSubmit", *_LIMITS)
_QOS = ("Name", "Flags", "MaxTRESPU", "MaxTRESPA", "MaxJobsPU", "MaxSubmitPU", *_LIMITS)
_QOS_NAMES = {"MaxJobsPU": "MaxJobs", "MaxSubmitPU": "MaxSubmit"}  # as an association has them


class Allowance(NamedTuple):
    """The most that one job may have. An empty account is the user's default, and no limit is infinity."""

    partition: str
    account: str
    qos: str
    is_default_qos: bool
    minutes: float
    nodes: float
    gpus: float
    megabytes: float
    running_jobs: float
    submitted_jobs: float
    partition_accounts: Sequence[str]  # empty if the partition takes any


def find_allowances(slurm: Slurm, configuration: Record) -> list[Allowance]:
    """Return each way in which this user can submit to a partition that is up."""
    associations, qos_by_name, default_account = [], {}, ""
    if has_accounting(configuration):
        cluster = f"cluster={configuration['ClusterName']}"
        associations = _sacctmgr(slurm, ["association", cluster], _ASSOCIATION)
        qos_by_name = {record["Name"]: record for record in _sacctmgr(slurm, ["qos"], _QOS)}
        defaults = _sacctmgr(slurm, ["user", user_name(), cluster], ["DefaultAccount"])
        default_account = defaults[0]["DefaultAccount"] if defaults else ""
    accounts = {record["Account"]: record for record in associations if not record["User"]}
    own = [record for record in associations if record["User"] == user_name()]
    is_limited = "limits" in configuration.get("AccountingStorageEnforce", "")
    found = []
    for partition in filter(_is_open, slurm.show("partition")):
        # With no accounting, or none that we may read, only the partition's own limits are known.
        for association in _associations_for(partition["PartitionName"], own) if own else [{}]:
            account = association.get("Account", "")
            ancestors = list(_ancestors(account, accounts))
            if own and not _admits(partition, "Accounts", [account, *(record["Account"] for record in ancestors)]):
                continue
            usual_qos = _default_qos(association)
            for name in _names(association.get("QOS", "")) or [""]:
                if name and not _admits(partition, "Qos", [name]):
                    continue
                qos, partition_qos = qos_by_name.get(name, {}), qos_by_name.get(partition.get("QoS", ""), {})
                order = [qos, partition_qos] if "OverPartQOS" in qos.get("Flags", "") else [partition_qos, qos]
                limits = _Limits([*order, association], ancestors) if is_limited else _Limits([], [])
                named_account = "" if account == default_account else account
                found.append(_allowance(partition, named_account, name, name in ("", usual_qos), limits))
    return found


def has_accounting(configuration: Record) -> bool:
    return "slurmdbd" in configuration.get("AccountingStorageType", "")


def hides_nodes(configuration: Record) -> bool:
    """Return whether PrivateData keeps the nodes or the partitions from all but Slurm's operators."""
    return bool({"nodes", "partitions"} & set(configuration.get("PrivateData", "").split(",")))


class _Limits(NamedTuple):
    """The records that limit a job. Of `ordered`, the first to set a limit wins. `ancestors` are its accounts."""

    ordered: Sequence[Record]
    ancestors: Sequence[Record]

    def first(self, field: str) -> str:
        return next((record[field] for record in self.ordered if record.get(field)), "")

    def has_flag(self, flag: str) -> bool:
        return any(flag in record.get("Flags", "") for record in self.ordered)

    def resource(self, name: str) -> float:
        """Return how much of a trackable resource a job may have. Memory is counted for a job on one node."""
        fields = ["MaxTRES", "MaxTRESPU", "MaxTRESPA", *(["MaxTRESPerNode"] if name == "mem" else [])]
        amounts = []
        for field in (*fields, "GrpTRES"):
            records = [*self.ordered, *self.ancestors] if field == "GrpTRES" else self.ordered
            given = [amount for record in records if (amount := parse_resources(record.get(field, "")).get(name))]
            amounts += given if field == "GrpTRES" else given[:1]
        return min(map(parse_megabytes if name == "mem" else parse_count, amounts), default=math.inf)


def _allowance(partition: Record, account: str, qos: str, is_default_qos: bool, limits: _Limits) -> Allowance:
    times = [limits.first("MaxWall"), "" if limits.has_flag("PartitionTimeLimit") else partition.get("MaxTime", "")]
    partition_nodes = "" if limits.has_flag("PartitionMaxNodes") else partition.get("MaxNodes", "")
    return Allowance(
        partition=partition["PartitionName"],
        account=account,
        qos=qos,
        is_default_qos=is_default_qos,
        minutes=min(walltime.minutes(time) or math.inf for time in times),
        nodes=min(limits.resource("node"), _count(partition_nodes), _count(partition.get("TotalNodes", ""))),
        gpus=limits.resource("gres/gpu"),
        megabytes=min(limits.resource("mem"), _count(partition.get("MaxMemPerNode", ""))),
        running_jobs=_count(limits.first("MaxJobs")),
        submitted_jobs=_count(limits.first("MaxSubmit")),
        partition_accounts=_names(partition.get("AllowAccounts", "")),
    )


def _sacctmgr(slurm: Slurm, what: Sequence[str], fields: Sequence[str]) -> list[Record]:
    text = slurm.output("sacctmgr", ["--noheader", "--parsable2", "show", *what, f"format={','.join(fields)}"])
    names = [_QOS_NAMES.get(field, field) for field in fields]
    return [dict(zip(names, row)) for line in text.splitlines() if len(row := line.split("|")) == len(fields)]


def _is_open(partition: Record) -> bool:
    return partition.get("State") == "UP" and "YES" not in (partition.get("ReqResv"), partition.get("RootOnly"))


def _associations_for(partition: str, associations: Sequence[Record]) -> list[Record]:
    """Return one association for each account: that for this partition, or else that for all of them."""
    by_account = {
        each["Account"]: each for name in ("", partition) for each in associations if each["Partition"] == name
    }
    return list(by_account.values())


def _ancestors(account: str, accounts: Mapping[str, Record]) -> Iterator[Record]:
    while account in accounts:
        yield accounts[account]
        account = accounts[account]["ParentName"]


def _admits(partition: Record, kind: str, names: Sequence[str]) -> bool:
    """Return whether a partition takes any of these accounts or QOS. Slurm ignores Deny where Allow is set."""
    if allowed := _names(partition.get(f"Allow{kind}", "")):
        return not set(allowed).isdisjoint(names)
    return set(_names(partition.get(f"Deny{kind}", ""))).isdisjoint(names)


def _default_qos(association: Record) -> str:
    names = _names(association.get("QOS", ""))
    return association.get("DefaultQOS") or (names[0] if len(names) == 1 else "normal")


def _names(text: str) -> list[str]:
    return [name for name in text.split(",") if name not in ("", "ALL")]


def _count(text: str) -> float:
    return parse_count(text) if text[:1].isdecimal() else math.inf
