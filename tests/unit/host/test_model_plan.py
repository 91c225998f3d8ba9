"""How much memory the model's job asks for where the site has not said."""

import os

import pytest
from support.stand_in_slurm import StandInCluster

from ofa.host.model_daemon.plan import _memory_option
from ofa.slurm.commands import Slurm


@pytest.mark.parametrize(
    ("partition", "site_wide", "option"),
    [
        ("DefMemPerNode=UNLIMITED", "DefMemPerCPU = 100", ["--mem=2500M"]),
        ("DefMemPerNode=9000", "DefMemPerCPU = 100", []),
        ("JobDefaults=DefMemPerGPU=9000", "DefMemPerCPU = 100", []),
        ("DefMemPerNode=UNLIMITED", "DefMemPerNode = UNLIMITED", []),
    ],
)
def test_only_a_default_that_is_too_small_is_replaced(tmp_path, partition, site_wide, option):
    cluster = StandInCluster(tmp_path)
    os.truncate(cluster.write("models/blobs/weights"), 1000 << 20)
    partitions = f"PartitionName=a\n   Default=NO DefMemPerNode=1\n\nPartitionName=b\n   Default=YES\n   {partition}\n"
    cluster.program("scontrol", f"[ $2 = config ] && echo '{site_wide}' || echo '{partitions}'")
    cluster.prints("sinfo", "2000", "2500+")
    context = cluster.context(OLLAMA_MODELS=tmp_path / "models")
    assert _memory_option(context, Slurm.for_context(context)) == option
    assert "--partition=b" in cluster.calls("sinfo")[0]
