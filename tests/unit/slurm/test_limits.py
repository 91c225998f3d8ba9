import math
import os
import time
from pathlib import Path

import pytest

from ofa.common.errors import SlurmError
from ofa.config.settings import Limits
from ofa.slurm.ledger import QueuedJob
from ofa.slurm.limits import check_limits, check_request, gpu_count
from ofa.slurm.usage import Usage, read_usage

LIMITS = Limits(("short", "gpu"), 4, "2:00:00", 8, max_active_jobs=3, max_node_hours_per_day=10, max_jobs_per_day=5)
UNUSED = Usage(0, 0)


def queued(job_id="9", partition="short", nodes=1, minutes=60, left=None, is_pending=True):
    return QueuedJob(job_id, job_id, [partition], nodes, minutes, left or minutes, is_pending, Path("/spool"))


@pytest.mark.parametrize(
    ("key", "allowed", "refused"),
    [
        ("partitions", {"partition": "gpu,short"}, {"partition": "gpu,long"}),
        ("max_nodes", {"nodes": "1-4"}, {"nodes": "1-5"}),
        ("max_time", {"time": "2:00:00"}, {"time": "2:00:01"}),
        ("max_time", {}, {"time": "unlimited"}),
        ("max_gpus", {"nodes": "2", "gres": "gpu:4"}, {"nodes": "3", "gres": "gpu:3"}),
        ("max_active_jobs", {"array": "1-3"}, {"array": "0-3%1"}),
    ],
)
def test_a_request_may_reach_each_limit_but_not_pass_it(key, allowed, refused):
    check_request(LIMITS, allowed)
    with pytest.raises(SlurmError, match=rf"limits\.{key}\)"):
        check_request(LIMITS, refused)


@pytest.mark.parametrize(
    ("key", "job", "options"),
    [
        ("partitions", queued(partition="long"), {"partition": "short"}),
        ("max_nodes", queued(nodes=5), {"ntasks": "500"}),
        ("max_nodes", queued(nodes=1), {"nodes": "1-5"}),
        ("max_time", queued(minutes=math.inf), {"time": "5"}),
        ("max_gpus", queued(nodes=3), {"gpus-per-node": "3"}),
    ],
)
def test_a_job_is_judged_as_slurm_took_it(key, job, options):
    with pytest.raises(SlurmError, match=rf"limits\.{key}\)"):
        check_limits(LIMITS, [(job, options)], [job], UNUSED)


def test_other_jobs_count_as_active():
    job, others = queued(), [queued(name) for name in "123"]
    check_limits(LIMITS, [(job, {})], [job, *others[:2]], UNUSED)
    with pytest.raises(SlurmError, match="4 active jobs"):
        check_limits(LIMITS, [(job, {})], [job, *others], UNUSED)


def test_node_hours_are_those_used_and_those_that_queued_jobs_may_still_use():
    job, running = queued(nodes=2), queued("1", nodes=4, minutes=120, left=30, is_pending=False)
    check_limits(LIMITS, [(job, {})], [running, job], Usage(1, 6))
    with pytest.raises(SlurmError, match=r"10\.5 node-hours"):
        check_limits(LIMITS, [(job, {})], [running, job], Usage(1, 6.5))


def test_a_running_job_counts_once_toward_the_days_jobs():
    queue = [queued(), queued("1"), queued("2", is_pending=False)]
    check_limits(LIMITS, [(queue[0], {})], queue, Usage(3, 0))
    with pytest.raises(SlurmError, match="6 jobs today"):
        check_limits(LIMITS, [(queue[0], {})], queue, Usage(4, 0))


def test_usage_counts_only_the_last_day(cluster):
    context, now = cluster.context(), int(time.time())
    for job_id, (started, ended, nodes) in enumerate([(3, 1, 2), (26, 23, 4), (30, 25, 8)]):  # hours ago
        meter = context.paths.state_folder("usage") / f"{now - started * 3600}_{nodes}_{job_id}_0.v1"
        meter.touch()
        os.utime(meter, (now - ended * 3600,) * 2)
    assert read_usage(context) == (1, pytest.approx(2 * 2 + 1 * 4, abs=0.05))


@pytest.mark.parametrize(
    ("options", "count"),
    [
        ({"gres": "gpu"}, 2),
        ({"gres": "gpu:a100:4,tmp:9"}, 8),
        ({"gpus": "mi250:3"}, 3),
        ({"gpus-per-task": "2", "ntasks-per-node": "4"}, 16),
        ({"ntasks": "7", "ntasks-per-gpu": "2"}, 4),
    ],
)
def test_gpus_on_two_nodes(options, count):
    assert gpu_count(options, 2) == count
