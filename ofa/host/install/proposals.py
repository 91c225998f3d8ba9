"""What `ofa install` proposes for site.toml, read from Slurm and the module system."""

from __future__ import annotations

import os
import re
import socket
import stat
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from ofa.common import walltime
from ofa.common.errors import SlurmError, tell
from ofa.config.paths import within
from ofa.config.settings import Limits, SchedulerSettings
from ofa.sandbox.context import Context
from ofa.sandbox.host_software import SYSTEM_FOLDERS
from ofa.sandbox.mounts import Mount
from ofa.slurm.commands import Slurm, parse_count
from ofa.slurm.limits import gpus_in_gres

_ACCOUNT_COMMAND = "sacctmgr -nP show user $USER format=DefaultAccount"


class Proposal(NamedTuple):
    """A suggested value for one setting, with the question that the wizard asks about it."""

    key: str  # TABLE.NAME
    value: str | int | list[str]
    question: str
    choices: Collection[str] = ()  # if empty, any value is allowed


class _NodeGroup(NamedTuple):
    """The nodes of one partition that have the same GPUs and memory."""

    partition: str
    node_count: int
    gpus: int
    megabytes: int
    time_limit: str

    @property
    def minutes(self) -> float:
        return walltime.minutes(self.time_limit) or 0


def propose_settings(context: Context) -> list[Proposal]:
    """Return the settings that this cluster's Slurm and module system suggest."""
    proposals: list[Proposal] = []
    if (slurm := Slurm.for_context(context)).is_configured():
        try:
            proposals += _proposals_from_slurm(slurm)
        except SlurmError as error:
            tell(f"Slurm gave no answer, so [scheduler] keeps its defaults: {error}")
    if "MODULESHOME" in context.environ:
        proposals.append(Proposal("sandbox.software", "host", "Software in the sandbox (host or image)"))
        proposals.append(Proposal("sandbox.read_only", software_trees(context), "Software trees, shown read-only"))
    return proposals


def _proposals_from_slurm(slurm: Slurm) -> Iterator[Proposal]:
    settings = slurm.configuration()
    yield Proposal("site.name", settings["ClusterName"], "The cluster's name")
    yield Proposal("site.login_host", socket.getfqdn(), "The host that users ssh to")
    all_rows = slurm.table("sinfo", ["--exact", "--noconvert"], ["%a", "%P", "%D", "%G", "%m", "%l"])
    rows = [row for row in all_rows if row[0] == "up"]
    rows.sort(key=lambda row: not row[1].endswith("*"))  # the default partition wins a tie
    groups = [
        _NodeGroup(name.rstrip("*"), int(node_count), gpus_in_gres(gres), parse_count(memory), limit)
        for _, name, node_count, gres, memory, limit in rows
    ]
    with_gpus = [group for group in groups if group.gpus]
    yield Proposal("scheduler.gres", "gpu:1" if with_gpus else "none", "The model's GPUs")
    if with_gpus:
        # A debug partition is often quicker, but allows a user one job, which the model would use up.
        model_minutes = walltime.minutes(SchedulerSettings().walltime) or 0
        best = max(
            with_gpus,
            key=lambda group: (group.minutes >= model_minutes, "debug" not in group.partition, group.node_count),
        )
        partitions = {row[1].rstrip("*") for row in all_rows}
        yield Proposal("scheduler.partition", best.partition, "The model's partition", partitions)
        yield Proposal("scheduler.mem", f"{best.megabytes // best.gpus}M", "Its memory (one GPU's share of a node)")
        if 0 < best.minutes < model_minutes:
            yield Proposal("scheduler.walltime", best.time_limit, "Its time limit")
    if "slurmdbd" in settings.get("AccountingStorageType", ""):
        yield Proposal("scheduler.account_discovery", _ACCOUNT_COMMAND, "A command that prints a user's account")
    if groups:
        defaults = Limits()
        sizes = [sum(other.node_count for other in groups if other.partition == group.partition) for group in groups]
        yield Proposal(
            "limits.max_nodes", min(defaults.max_nodes, max(sizes)), "Most nodes in a job of the assistant's"
        )
        longest = max(groups, key=lambda group: group.minutes)
        limit = longest.time_limit if 0 < longest.minutes < defaults.max_minutes else defaults.max_time
        yield Proposal("limits.max_time", limit, "Its longest time")


def software_trees(context: Context) -> list[str]:
    """Guess the folders that hold the site's software.

    Software usually lies beside its modulefiles, so /apps/modules/all gives /apps.
    """
    trees = set()
    for entry in [context.environ["MODULESHOME"], *context.environ.get("MODULEPATH", "").split(":")]:
        for folder in {Path(entry), Path(os.path.realpath(entry))} if os.path.isabs(entry) else ():
            named = [part for part in (*folder.parents, folder) if re.search("module|lmod", part.name, re.IGNORECASE)]
            tree = min(named, default=folder, key=lambda part: len(part.parts))
            trees.add(tree.parent if named and not context.view.policy.refusal(Mount.in_place(tree.parent)) else tree)
    system_folders = [Path(name) for name in SYSTEM_FOLDERS]
    return sorted(
        str(tree)
        for tree in trees
        if _is_public(tree)
        and not any(within(tree, other) for other in (*system_folders, context.paths.home, *(trees - {tree})))
    )


def _is_public(folder: Path) -> bool:
    return os.path.isdir(folder) and all(part.stat().st_mode & stat.S_IXOTH for part in (folder, *folder.parents))
