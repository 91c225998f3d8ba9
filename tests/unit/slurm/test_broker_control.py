"""scancel and scontrol change only the jobs that ofa submitted for this project."""

import functools
import json

import pytest
from support.stand_in_slurm import call_broker

from ofa.slurm.broker.server import Broker

OURS, ARRAY, ARRAY_TASK, USERS, OTHER_PROJECTS, NOT_ADMITTED = "10", "20", "21", "30", "40", "50"


@pytest.fixture
def run(cluster):
    context = cluster.context()
    cluster.queue(OURS, context)
    cluster.queue(ARRAY, context, own_id=ARRAY_TASK)
    cluster.queue(USERS)
    cluster.queue(OTHER_PROJECTS, cluster.context(cluster.folder("home/other")))
    cluster.queue(NOT_ADMITTED, context, admitted=False)
    return functools.partial(call_broker, Broker(context), cluster.project)


@pytest.mark.parametrize("job_id", [OURS, f"{OURS}.batch", f"{ARRAY}_3", f"{ARRAY}_[1,3-5]", ARRAY_TASK])
def test_the_projects_jobs_can_be_changed(cluster, run, job_id):
    assert run("scancel", job_id) == run("scontrol", "hold", f"JobId={job_id}") == (0, "")
    assert (cluster.calls("scancel"), cluster.calls("scontrol")) == ([job_id], [f"hold {job_id}"])


@pytest.mark.parametrize("command", ["scancel", "scontrol hold", "scontrol release", "scontrol requeue"])
@pytest.mark.parametrize(
    "job_ids",
    [[USERS], [OTHER_PROJECTS], [NOT_ADMITTED], [OURS, USERS], [f"{OURS},{USERS}"], [f"{OURS} {USERS}"], [""]],
)
def test_no_other_job_can_be_changed(cluster, run, command, job_ids):
    status, printed = run(*command.split(), *job_ids)
    assert status == 1 and "not an active job that ofa submitted" in printed
    assert cluster.calls("scancel") == cluster.calls("scontrol") == []


def test_a_filter_reaches_only_the_projects_jobs(cluster, run):
    assert run("scancel", "--me", "--state=PD") == (0, "")
    assert cluster.calls("scancel") == [f"--state=PD {OURS} {ARRAY} {NOT_ADMITTED}"]


def test_a_filter_cancels_nothing_in_a_project_without_jobs(cluster):
    cluster.queue(USERS)
    assert call_broker(Broker(cluster.context()), cluster.project, "scancel", "--state=PD") == (0, "")
    assert cluster.calls("scancel") == []


@pytest.mark.parametrize(
    "command",
    [
        "scancel",
        "scancel --user=somebody-else",
        f"scontrol update JobId={OURS} WorkDir=/tmp",
        f"scontrol write batch_script {USERS}",
        "scontrol token",
        "scontrol show hostnames /etc/hosts",
        "scontrol show job -- --json",
        "scontrol show dwstat sessions",
    ],
)
def test_anything_else_is_refused(cluster, run, command):
    assert run(*command.split())[0] == 1
    assert cluster.calls("scancel") == cluster.calls("scontrol") == []


def test_a_read_only_chat_can_look_but_not_change(cluster, run):
    read_only = functools.partial(call_broker, Broker(cluster.context(read_only=True)), cluster.project)
    assert "read-only" in read_only("scancel", OURS)[1] and "read-only" in read_only("scontrol", "hold", OURS)[1]
    assert read_only("scontrol", "show", "job", OURS) == (0, "")
    assert (cluster.calls("scancel"), cluster.calls("scontrol")) == ([], [f"show jobs {OURS}"])


def test_the_log_names_a_refused_command_and_the_audit_log_has_the_rest(cluster, run, logged):
    run("squeue", "--private")
    run("private")
    assert logged.messages == ["Refused squeue", "Refused an unknown command"]
    (audit,) = (cluster.scratch / ".ofa/audit").iterdir()
    entry = json.loads(audit.read_text().splitlines()[0])
    assert (entry["request"], entry["verdict"]) == (["squeue", "--private"], "refused")


def test_cancelling_a_job_that_has_ended_is_no_error(cluster, run):
    assert run("scancel", "99", OURS) == (0, "")
    assert cluster.calls("scancel") == [OURS]


@pytest.mark.parametrize(
    "operands", ["", "add user x", "-i delete user x", "dump c file=/x", "load /x", "show ru", "show o", "list lost"]
)
def test_sacctmgr_only_lists(cluster, run, operands):
    cluster.program("sacctmgr", "")
    assert run("sacctmgr", *operands.split())[0] == 1
    assert run("sacctmgr", "-inP", "list", "assoc", "format=user%9") == (0, "")
    assert cluster.calls("sacctmgr") == ["--noheader --parsable2 --readonly show associations format=user%9"]


def test_a_sites_own_seff_answers(cluster, run):
    cluster.program("seff", "echo theirs")
    assert run("seff", "-d", "7_1") == (0, "theirs\n")
    assert run("seff", "-f", "/x", "7")[0] == 1
    assert cluster.calls("seff") == ["-d 7_1"]
