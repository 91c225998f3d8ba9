"""Keeping a job's nodes and its network together: on several nodes it has one, and the user has been told so.

Slurm settles the number of nodes only when the job starts. So a job that could get several is approved with the
network, and one that was approved without it is held to one node.
"""

from __future__ import annotations

import re

from ofa.common.errors import SlurmError
from ofa.slurm.commands import Slurm
from ofa.slurm.grammar import Options, max_nodes
from ofa.slurm.ledger import QueuedJob

NETWORK_NOTE = "On more than one node, it and any job that it submits can use the nodes' network."
NOT_APPROVED = "a job on several nodes has a network, and this job was approved as having none."
_TOTALS = ("ntasks", "gpus")  # counts for the whole job, which Slurm may spread over nodes
_SPREADING = ("spread-job", "segment")


def may_span_nodes(options: Options) -> bool:
    """Return whether the options leave Slurm free to give the job several nodes."""
    if max_nodes(options):
        return max_nodes(options) > 1
    return (
        any(not re.fullmatch(r"([^,]*:)?0*[01]", options.get(name) or "1") for name in _TOTALS)
        or any(name in options for name in _SPREADING)
        or bool(re.search(r"[,\[ +]", options.get("nodelist") or ""))
        or "*" in f"{options.get('constraint')}{options.get('prefer')}"  # such as gpu*2, a count of nodes
    )


def submits_jobs(script: str) -> bool:
    return bool(re.search("sbatch|salloc", script))


def keep_to_one_node(slurm: Slurm, job: QueuedJob, options: Options) -> None:
    """Hold a job that has no network to one node. Raise SlurmError if Slurm has given it more."""
    nodes = max(job.nodes, max_nodes(options))
    if nodes > 1:
        raise SlurmError(f"Slurm gives it {nodes} nodes, but {NOT_APPROVED} Submit it from the chat with -N {nodes}.")
    if job.is_pending and may_span_nodes(options):
        # This fails if the job has started meanwhile. Then its wrapper says if it has several nodes.
        slurm.run("scontrol", ["update", f"JobId={job.id}", "NumNodes=1-1"])
