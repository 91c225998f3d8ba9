"""What `ofa install` proposes for site.toml, read from Slurm, the module system and this machine."""

from __future__ import annotations

import socket
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from ofa.common import walltime
from ofa.common.errors import SlurmError, tell
from ofa.config.settings import Limits
from ofa.host.install.allowances import Allowance, find_allowances, has_accounting, hides_nodes
from ofa.host.install.interconnect import interconnect_devices, step_folders
from ofa.host.install.placement import propose_placement, propose_unseen_placement
from ofa.host.install.proposal import Proposal
from ofa.host.install.scratch import find_scratch
from ofa.host.install.software import software_trees
from ofa.sandbox.context import Context
from ofa.slurm.commands import Slurm


def propose_settings(context: Context, weights: Path) -> list[Proposal]:
    """Return the settings that suit this cluster, this user's accounts and the models in `weights`."""
    proposals: list[Proposal] = []
    configuration: Mapping[str, str] = {}
    features: list[str] = []
    if (slurm := Slurm.for_context(context)).is_configured():
        try:
            configuration, features = slurm.configuration(), slurm.column("sinfo", [], "%f", check=False)
            proposals.append(Proposal("site.name", configuration["ClusterName"], "The cluster's name"))
            proposals.append(Proposal("site.login_host", socket.getfqdn(), "The host that users ssh to"))
            if hides_nodes(configuration) and not features:
                proposals += propose_unseen_placement(context, has_accounting(configuration))
            else:
                allowances = find_allowances(slurm, configuration)
                proposals += propose_placement(context, allowances, weights, has_accounting(configuration))
                proposals += _limits(allowances)
        except SlurmError as error:
            tell(f"Slurm gave no answer, so [scheduler] keeps its defaults: {error}")
    if scratch := find_scratch(context.environ, context.paths.home):
        proposals.append(Proposal("site.scratch", scratch, "Each user's scratch folder, which compute nodes see"))
    if "MODULESHOME" in context.environ:
        proposals.append(Proposal("sandbox.software", "host", "Software in the sandbox (host or image)"))
        proposals.append(Proposal("sandbox.read_only", software_trees(context), "Software trees, shown read-only"))
        # Only the site's own MPI can use these.
        if devices := interconnect_devices(configuration, features):
            proposals.append(Proposal("sandbox.devices", devices, "The interconnect's devices, for jobs"))
        if variables := step_folders(configuration):
            proposals.append(Proposal("sandbox.step_folders", variables, "Variables that name a step's own folder"))
    return proposals


def _limits(allowances: Sequence[Allowance]) -> Iterator[Proposal]:
    """Yield ofa's limits, lowered to the most that Slurm would give in any partition."""
    if not allowances:
        return
    defaults = Limits()
    nodes = int(min(defaults.max_nodes, max(allowance.nodes for allowance in allowances)))
    yield Proposal("limits.max_nodes", nodes, "Most nodes in a job of the assistant's")
    minutes = min(defaults.max_minutes, max(allowance.minutes for allowance in allowances))
    yield Proposal("limits.max_time", walltime.text(minutes), "Its longest time")
    if 0 < (gpus := max(allowance.gpus for allowance in allowances)) < defaults.max_gpus:
        yield Proposal("limits.max_gpus", int(gpus), "Its most GPUs")
    if 0 < (jobs := max(allowance.submitted_jobs for allowance in allowances)) < defaults.max_active_jobs:
        yield Proposal("limits.max_active_jobs", int(jobs), "Most jobs that wait or run")
