"""How many cores a process may use."""

import os

from ofa.common.cores import polite_cores, usable_cores


def test_threads_follow_affinity_and_slurm_and_spare_a_login_node(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)))
    assert usable_cores({"SLURM_CPUS_ON_NODE": "24"}) == 24
    assert usable_cores({"SLURM_CPUS_ON_NODE": "128"}) == 64
    assert polite_cores({}) == 4
    assert polite_cores({"SLURMD_NODENAME": "node1"}) == 64
