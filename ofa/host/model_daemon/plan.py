"""How the model is to be started for this run: in a new allocation, in the user's, or in place."""

from __future__ import annotations

import subprocess
import sys

from ofa.common.errors import ConfigError, SlurmError
from ofa.common.protocol import ModelPlan, StartModel
from ofa.common.struct import encode
from ofa.config.models import memory_for_weights
from ofa.sandbox.context import Context
from ofa.slurm.commands import Slurm, home_cluster, parse_count, with_cluster

STEP_OPTIONS = ("--nodes=1", "--ntasks=1", "--mpi=none", "--cpu-bind=none", "--export=ALL", "--chdir=/")


def uses_slurm(context: Context) -> bool:
    kind = context.settings.scheduler.kind
    return kind == "slurm" or (not kind and Slurm.for_context(context).is_configured())


def model_plan(context: Context, is_local: bool) -> ModelPlan:
    environ, scheduler = context.environ, context.settings.scheduler
    start = StartModel(
        apptainer=context.apptainer(),
        image=context.image(),
        weights=context.paths.models,
        may_share_network=context.settings.model.allow_shared_port,
    )
    launcher, allocates = [], False
    if not is_local and "SLURMD_NODENAME" not in environ and uses_slurm(context):
        slurm = Slurm.for_context(context)
        if "SLURM_JOB_ID" in environ:  # the shell of the user's own salloc, still on the login node
            launcher = [slurm.path("srun"), "--overlap", *STEP_OPTIONS]
        else:
            allocates = True
            if "--exclusive" in scheduler.extra_args:  # no other user is on the node
                start = start.replace(may_share_network=True)
            options = [*_memory_option(context, slurm), *allocation_options(context)]
            launcher = [slurm.path("salloc"), *options, slurm.path("srun"), *STEP_OPTIONS]
    return ModelPlan(
        argv=[*launcher, sys.executable, "-I", "-m", "ofa.host.model_daemon.node", encode(start)],
        environment=with_cluster(environ, home_cluster(environ)),
        allocates=allocates,
        identity=f"the image {start.image} and the weights in {start.weights}",
        idle_minutes=scheduler.idle_minutes,
        linger_minutes=scheduler.linger_minutes,
    )


def allocation_options(context: Context) -> list[str]:
    scheduler = context.settings.scheduler
    values = {
        "job-name": context.environ.get("OFA_JOB_NAME") or "ofa",
        "nodes": 1,
        "account": context.environ.get("OFA_ACCOUNT") or _discovered_account(context),
        "partition": scheduler.partition,
        "gres": "" if scheduler.gres == "none" else scheduler.gres,
        "mem": scheduler.mem,
        "ntasks-per-node": scheduler.ntasks_per_node,
        "time": scheduler.walltime,
    }
    for argument in scheduler.extra_args:
        if not argument.startswith("-") and argument == scheduler.extra_args[0]:
            raise ConfigError(f'scheduler.extra_args starts with {argument!r}. Write options, such as "--qos=high".')
    return [*scheduler.extra_args, *(f"--{name}={value}" for name, value in values.items() if value), "--no-bell"]


def _memory_option(context: Context, slurm: Slurm) -> list[str]:
    """Return --mem where the site sets none, since Slurm's default of a GB or two would get a real model killed."""
    scheduler = context.settings.scheduler
    needed = memory_for_weights(context.paths.models)
    if scheduler.mem or not needed or any(each.startswith("--mem") for each in scheduler.extra_args):
        return []
    try:
        key, value = ("PartitionName", scheduler.partition) if scheduler.partition else ("Default", "YES")
        partitions = slurm.show("partition", check=False)  # PrivateData may hide these, and the nodes
        partition = next((fields for fields in partitions if fields.get(key) == value), {})
        settings = [*partition.items(), *slurm.configuration().items()]  # the partition's come first, and win
        selection = ["--exact", "--noconvert", f"--partition={partition.get('PartitionName', '')}"]
        node_sizes = slurm.column("sinfo", selection, "%m", check=False)
    except SlurmError:  # salloc will say what is wrong
        return []
    defaults = [
        (key, value) for key, value in settings if key in ("DefMemPerCPU", "DefMemPerNode") and value.isdecimal()
    ]
    if not defaults or any("DefMemPerGPU" in f"{key}={value}" for key, value in settings):
        return []
    key, megabytes = defaults[0]
    wanted = min(needed, max(map(parse_count, node_sizes), default=needed))
    tasks = max(scheduler.ntasks_per_node, 1) if key == "DefMemPerCPU" else 1
    return [f"--mem={wanted}M"] if wanted > int(megabytes) * tasks else []


def _discovered_account(context: Context) -> str:
    command = context.settings.scheduler.account_discovery
    if not command:
        return ""
    fix = "Correct scheduler.account_discovery, or set OFA_ACCOUNT."
    try:
        result = subprocess.run(
            ["/bin/sh", "-c", command],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            cwd="/",
            env=context.environ,
            timeout=30,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise ConfigError(f"`{command}` gave no account in 30 s. {fix}") from None
    if result.returncode:
        raise ConfigError(f"`{command}` failed: {result.stderr.strip() or f'status {result.returncode}'}. {fix}")
    return "".join(result.stdout.split()[:1])
