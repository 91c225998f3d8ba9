"""A user who lands on another login node each time."""

import os
import time

import pytest
from support.login_nodes import FIRST, SECOND, LoginNode
from support.site import wait_for

ASK = "ofa --no-rag hi"


@pytest.fixture
def nodes(user):
    user.script_model({"text": "Hello there."})
    user.configure("[scheduler]\nlinger_minutes = 5\n")
    both = [LoginNode(user, FIRST, [SECOND]), LoginNode(user, SECOND, [FIRST])]
    yield both
    for node in both:
        node.crash()


def test_the_model_and_the_server_are_found_shared_and_stopped(user, nodes):
    first, second = (node.user for node in nodes)
    server = first.start("ofa --serve")
    job = wait_for(lambda: (status := second.model_status())["state"] == "ready" and status["job"], "the model")
    shown = second.output("ofa status")
    assert (
        f"(job {job})" in shown and f"held by {FIRST}" in shown and f"Serving on {FIRST} at http://127.0.0.1:" in shown
    )
    assert second.model_status()["url"] is None  # that port on this host may be anyone's
    answer = second.run(ASK)
    assert (answer.stdout, user.queue()) == ("Hello there.\n", [job]), answer
    stopped = second.output("ofa stop")
    assert f"Stopped the server on {FIRST}" in stopped and stopped.count(f"Stopped the model of job {job}.") == 1
    assert server.finish().status == 0
    user.assert_nothing_is_left()
    assert list(user.state.glob("heartbeats/*")) == []


def test_a_place_in_the_queue_is_shared_and_kept_for_whoever_stays(user, nodes):
    first, second = (node.user for node in nodes)
    user.configure('[scheduler]\nlinger_minutes = 0\nextra_args = ["--hold"]\n')
    leaving = first.start("timeout 100 ofa --no-rag hi")
    (job,) = wait_for(user.queue, "the job")
    staying = second.start(ASK)
    wait_for(lambda: f"Queued (job {job})" in staying.stderr, "the same place")
    os.kill(next(pid for pid, command in user.processes().items() if command.startswith("timeout 100")), 2)
    leaving.finish()
    wait_for(lambda: first.model_status()["chats"] == 1, "one chat")
    user.output(["scontrol", "release", job])
    assert staying.finish().stdout == "Hello there.\n" and "again" not in staying.stderr, staying
    user.assert_nothing_is_left()


def test_a_model_that_cannot_be_reached_gives_way_to_a_new_one(user, nodes):
    first, second = (node.user for node in nodes)
    first.output(ASK)
    (job,) = user.queue()
    (user.state / f"run/{FIRST}/daemon/worker.sock").unlink()
    answer = second.run(ASK)
    assert answer.stdout == "Hello there.\n" and f"which {FIRST} holds, was not reached" in answer.stderr, answer
    assert len(queue := user.queue()) == 1 and queue != [job]


@pytest.mark.parametrize("command", ["ofa stop", ASK])
def test_the_job_of_a_crashed_node_is_released(user, nodes, command):
    first, second = (node.user for node in nodes)
    first.output(ASK)
    (job,) = user.queue()
    nodes[0].crash()
    (heartbeat,) = user.state.glob("heartbeats/*.json")
    os.utime(heartbeat, (time.time() - 60,) * 2)
    assert user.queue() == [job] and f"{FIRST}, which does not answer" in second.output("ofa status")
    second.output(command)
    wait_for(lambda: job not in user.queue(), "the release")
    assert len(user.queue()) == (command == ASK) and not heartbeat.exists()
