"""The model daemons of the user's other login nodes: borrowing a model from one, and clearing up after a crash."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Collection, Mapping, Sequence

from ofa.common.errors import OfaError, SlurmError, suppress
from ofa.common.protocol import ModelPlan
from ofa.config.paths import Paths
from ofa.listener.heartbeats import BEAT_SECONDS, Peer, ask_to_stop, find_peers, forget
from ofa.slurm.commands import Slurm, home_cluster

_JOB_ID_SECONDS = 5


def other_daemons(environ: Mapping[str, str]) -> list[Peer]:
    return [peer for peer in find_peers(Paths.find(environ), environ) if peer.says.model]


def find_lender(plan: ModelPlan, unreachable: Collection[str]) -> Peer | None:
    """Return the daemon whose allocation this plan can use. If there is none, release those that nobody is using."""
    clear_crashed(other_daemons(plan.environment), plan.environment)
    deadline = time.monotonic() + _JOB_ID_SECONDS
    while True:
        daemons = [peer for peer in other_daemons(plan.environment) if not peer.is_silent]
        holders = [peer for peer in daemons if peer.says.worker_socket]
        if all(peer.says.submitted for peer in holders) or time.monotonic() > deadline:
            break
        time.sleep(0.1)
    unused = []
    with suppress(OfaError, OSError):  # salloc will say what is wrong
        for peer in holders:
            if peer.says.model and (job := _queued_job(peer, plan.environment)):
                if peer.says.identity == plan.identity and job not in unreachable:
                    return peer
                if not peer.says.model.chats and all(other.says.lender != peer.path for other in daemons):
                    unused.append(peer)
        ask_to_stop(unused)
    return None


def borrowing_plan(plan: ModelPlan, lender: Peer) -> ModelPlan:
    srun = Slurm(plan.environment).path("srun")
    argv = [sys.executable, "-I", "-m", "ofa.host.model_daemon.borrow", str(lender.path), srun]
    return plan.replace(argv=argv, allocates=False)


def clear_crashed(daemons: Sequence[Peer], environ: Mapping[str, str]) -> None:
    """Cancel the jobs of daemons that have fallen silent. Slurm would keep them until their time limit."""
    silent = [peer for peer in daemons if peer.is_silent]
    if any(peer.says.submitted for peer in silent):
        time.sleep(2 * BEAT_SECONDS)  # hosts' clocks may differ, so watch for a beat
    for peer in silent:
        if peer.again() == peer:
            with suppress(OSError, SlurmError):  # then its file stays, for the next try
                cancel_job(peer, environ)


def cancel_job(peer: Peer, environ: Mapping[str, str]) -> None:
    """Cancel the job that a daemon which does not answer has left, if any, and forget that daemon."""
    if job := _queued_job(peer, environ):
        _slurm(environ).output("scancel", [job])
    forget(peer.path)


def _queued_job(peer: Peer, environ: Mapping[str, str]) -> str | None:
    """Return the id of the daemon's job if our queue has it. Ids are reused, and clusters may share a scratch."""
    job = peer.says.model and peer.says.model.job
    if not job or not peer.says.submitted:
        return None
    rows = _slurm(environ).table("squeue", [f"--user={os.getuid()}", "--all"], ["%A", "%V"])
    return job if [job, peer.says.submitted] in rows else None


def _slurm(environ: Mapping[str, str]) -> Slurm:
    return Slurm({**environ, "SLURM_TIME_FORMAT": "%s"}).on_cluster(home_cluster(environ))
