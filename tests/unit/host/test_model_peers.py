import os
import time

import pytest
from support.stand_in_slurm import StandInCluster

from ofa.common.protocol import Announcement, ModelPlan, ModelStatus
from ofa.host.model_daemon import peers
from ofa.listener.heartbeats import Heartbeat


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    monkeypatch.setattr(peers, "BEAT_SECONDS", 0.01)
    return StandInCluster(tmp_path)


@pytest.fixture
def holder(cluster):
    """Yield the heartbeat of a daemon on another host that holds job 7, and the list of its stops."""
    context, stops = cluster.context(), []
    model = ModelStatus(state="ready", job="7")
    says = Announcement(host="elsewhere", model=model, identity="same", submitted="100", worker_socket=cluster.top)
    heartbeat = Heartbeat(context.paths, context.environ)
    heartbeat.beat(lambda: says)
    heartbeat.start(lambda: says, lambda: stops.append(True))
    yield heartbeat, stops
    heartbeat.close()


def lender(cluster, identity="same", unreachable=(), **variables):
    environment = {**cluster.context().environ, **variables}
    plan = ModelPlan(
        argv=[], environment=environment, allocates=True, identity=identity, idle_minutes=1, linger_minutes=1
    )
    return peers.find_lender(plan, unreachable)


@pytest.mark.parametrize("reason", [{"identity": "other"}, {"unreachable": ["7"]}])
def test_an_unused_model_that_cannot_be_shared_is_released(cluster, holder, reason):
    cluster.prints("squeue", "7|100")
    assert lender(cluster).path == holder[0].path and holder[1] == []
    assert lender(cluster, **reason) is None and holder[1] == [True]


def test_the_model_of_another_cluster_is_left_alone(cluster, holder):
    cluster.prints("squeue", "7|999")
    assert lender(cluster) is None and holder[1] == []


def test_a_job_sees_no_other_daemon(cluster, holder):
    cluster.prints("squeue", "7|100")
    assert lender(cluster, SLURM_JOB_ID="3") is None


@pytest.mark.parametrize(("queued", "cancelled"), [("7|100", ["7"]), ("7|999", [])])
def test_a_crashed_daemons_job_is_cancelled_but_no_later_one_with_its_id(cluster, holder, queued, cancelled):
    cluster.prints("squeue", queued)
    crashed = holder[0].path.replace(holder[0].path.with_name("crashed.json"))
    holder[0].close()
    os.utime(crashed, (time.time() - 60,) * 2)
    assert lender(cluster) is None
    assert cluster.calls("scancel") == cancelled and not crashed.exists()


def test_a_daemon_that_only_seemed_silent_keeps_its_job(cluster, holder):
    cluster.prints("squeue", "7|100")
    environ = cluster.context().environ
    (peer,) = peers.other_daemons(environ)
    peers.clear_crashed([peer._replace(last_beat=0)], environ)
    assert cluster.calls("scancel") == [] and peer.path.exists()
