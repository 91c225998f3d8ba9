import pytest
from support.stand_in_slurm import call_broker

from ofa.common.errors import SlurmError
from ofa.slurm.broker.admission import Admission, Component
from ofa.slurm.broker.context import ChatHooks
from ofa.slurm.broker.network import NETWORK_NOTE
from ofa.slurm.broker.server import Broker
from ofa.slurm.commands import Slurm
from ofa.slurm.grammar import Grammar
from ofa.slurm.ledger import Ledger
from ofa.slurm.spool import ADMITTED, SCRIPT, JobRequest

SBATCH = Grammar("sbatch")
SITE = '[limits]\nmax_nodes = 4\nmax_time = "2:00:00"\nmax_gpus = 4\nmax_active_jobs = 2\n'


class User:
    def __init__(self, refusal=None):
        self.refusal, self.questions = refusal, []

    def __call__(self, request, script):
        self.questions.append(f"{request}\n{script}")
        return self.refusal


@pytest.fixture
def context(cluster):
    return cluster.context(site=SITE)


def admission(context, user=None, may_give_network=True):
    slurm = Slurm.for_context(context)
    return Admission(context, slurm, Ledger(context, slurm), user, may_give_network)


def admit(context, job_id, spool, options, may_have_network=True):
    admission(context).admit([job_id], [Component(spool, options)], may_have_network)


def test_the_user_is_shown_the_cost_as_slurm_would_place_the_job(cluster, context):
    cluster.program("sbatch", "echo 'sbatch: Job 1 to start on nodes n[1-2] in partition gpu' >&2")
    cluster.prints("scontrol", "n1", "n2")
    cluster.prints("sinfo", "30:00|1:00:00")
    user = User()
    admission(context, user).approve_job(SBATCH, [{"ntasks": "9", "gres": "gpu", "array": "0-1"}], "./solver")
    assert "2 array tasks, each 2 nodes, 2 GPUs, 30 min in gpu: up to 2.00 node-hours." in user.questions[0]
    assert user.questions[0].endswith("./solver") and cluster.calls("sbatch")[0].endswith("--test-only")


def test_nobody_is_asked_about_a_job_that_exceeds_a_limit(context):
    user = User()
    with pytest.raises(SlurmError, match="max_nodes"):
        admission(context, user).approve_job(SBATCH, [{"nodes": "5"}], "")
    assert user.questions == []


@pytest.mark.parametrize(
    ("options", "script", "has_network"),
    [
        ({}, "#SBATCH -n1", False),
        ({"nodes": "1", "ntasks": "8"}, "", False),
        ({"nodes": "1-2"}, "", True),
        ({"ntasks": "8"}, "", True),
        ({"nodelist": "n1"}, "", False),
        ({"nodelist": "n[1-2]"}, "", True),
        ({"nodelist": "n1,n2"}, "", True),
        ({"gpus": "a100:1"}, "", False),
        ({"gpus": "a100:1,v100:1"}, "", True),
        ({"gpus": "2"}, "", True),
        ({"constraint": "[a*1&b*1]"}, "", True),
        ({}, "sbatch next.sh", True),
        ({}, "salloc -N2 ./next", True),
    ],
)
def test_a_job_may_have_a_network_only_if_the_user_was_told(context, options, script, has_network):
    user = User()
    assert admission(context, user).approve_job(SBATCH, [options], script) is has_network
    assert (NETWORK_NOTE in user.questions[0]) is has_network


def test_a_job_without_a_network_cannot_submit_one_that_has(context):
    in_job = admission(context, may_give_network=False)
    with pytest.raises(SlurmError, match="approved as having none"):
        in_job.approve_job(SBATCH, [{"nodes": "2"}], "")
    assert not in_job.approve_job(SBATCH, [{"ntasks": "500"}], "") and not in_job.approve_step(2, "7", "")


def test_a_job_that_slurm_spreads_unasked_is_announced_or_else_refused(cluster, context):
    cluster.program("sbatch", "echo 'sbatch: Job 1 to start on nodes n[1-2] in partition wide' >&2")
    cluster.prints("scontrol", "n1", "n2")
    assert admission(context, User()).approve_job(SBATCH, [{"nodes": "1"}], "")
    spool = cluster.queue("7", context, admitted=False, nodes=2)
    with pytest.raises(SlurmError, match="approved as having none"):
        admit(context, "7", spool, {}, may_have_network=False)
    assert not (spool / ADMITTED).exists()


def test_a_step_needs_approval_only_for_several_nodes(context):
    refusing = admission(context, User("no"))
    assert not refusing.approve_step(1, "7", "hostname")
    with pytest.raises(SlurmError, match="not submitted: no"):
        refusing.approve_step(2, "7", "hostname")


def test_of_simultaneous_jobs_the_lower_ids_are_admitted(cluster, context):
    cluster.queue("1")  # the user's own job does not count
    spools = {job_id: cluster.queue(job_id, context, admitted=False) for job_id in ("8", "9", "10")}
    with pytest.raises(SlurmError, match="max_active_jobs"):
        admit(context, "10", spools["10"], {})
    admit(context, "9", spools["9"], {})
    assert [job_id for job_id, spool in spools.items() if (spool / ADMITTED).exists()] == ["9"]


def test_admitted_jobs_count_even_with_later_ids_or_in_another_project(cluster, context):
    spool = cluster.queue("7", context, admitted=False)
    cluster.queue("8", context)
    cluster.queue("9", cluster.context(cluster.folder("home/other")))
    with pytest.raises(SlurmError, match="max_active_jobs"):
        admit(context, "7", spool, {})


def test_a_default_time_is_cut_to_the_limit_but_a_chosen_one_is_refused(cluster, context):
    spool = cluster.queue("7", context, admitted=False, time="UNLIMITED")
    with pytest.raises(SlurmError, match="max_time"):
        admit(context, "7", spool, {"time": "5"})
    admit(context, "7", spool, {})
    assert cluster.calls("scontrol") == ["update JobId=7 TimeLimit=2:00:00"]


def test_an_exclusive_job_counts_all_of_its_nodes_gpus(cluster, context):
    cluster.prints("sinfo", "gpu:a100:4(S:0-1)")
    spool = cluster.queue("7", context, admitted=False, nodes=2)
    admit(context, "7", spool, {"gpus": "1"})
    with pytest.raises(SlurmError, match="8 GPUs"):
        admit(context, "7", spool, {"gpus": "1", "exclusive": None})


def take_jobs(cluster, nodes):
    """Make sbatch queue job 7 with this many nodes, and keep the script and the environment that it was given."""
    row = "\x1f".join(["7", "7", "short", str(nodes), "5:00", "5:00", "PD", "${argument#--chdir=}"])
    cluster.program(
        "sbatch",
        f"{{ /bin/cat; /usr/bin/env; }} >{cluster.top}/given; echo 7\n"
        f'for argument; do case $argument in --chdir=*) echo "{row}" >{cluster.top}/squeue.out; esac; done',
    )


def changes(cluster):
    return [call for call in cluster.calls("scontrol") if "show" not in call.split()]


def test_slurm_gets_a_held_wrapper_and_nothing_that_the_workbench_wrote(cluster, context):
    take_jobs(cluster, nodes=1)
    script = "#!/bin/sh\n#SBATCH -t 5 -o chosen.log\n./chosen\n"
    reply = call_broker(Broker(context), cluster.project, "sbatch", "job.sh", script=script, LD_PRELOAD="chosen.so")
    assert reply == (0, "Submitted batch job 7\n")
    (spool,) = context.project_state("jobs").iterdir()
    (arguments,), given = cluster.calls("sbatch"), (cluster.top / "given").read_text()
    assert {"--hold", "--time=5", f"--chdir={spool}"} <= set(arguments.split())
    assert f"-m ofa.slurm.job {spool}\n" in given and "chosen" not in arguments + given
    assert (spool / SCRIPT).read_text() == script and JobRequest.load(spool).environment == {"LD_PRELOAD": "chosen.so"}
    assert changes(cluster) == ["release 7"]


def test_a_job_that_slurm_makes_too_large_is_cancelled_and_never_released(cluster, context):
    take_jobs(cluster, nodes=5)
    status, printed = call_broker(Broker(context), cluster.project, "sbatch", "-n500", "--wrap=true")
    assert status == 1 and "max_nodes" in printed
    assert cluster.calls("scancel")[0] == "7" and changes(cluster) == []
    assert list(context.project_state("jobs").iterdir()) == []


def test_a_job_that_the_user_refuses_is_not_submitted(cluster, context):
    broker = Broker(context, ChatHooks(User("too long")))
    status, printed = call_broker(broker, cluster.project, "sbatch", "--wrap=true")
    assert status == 1 and "not submitted: too long" in printed
    assert all(call.endswith("--test-only") for call in cluster.calls("sbatch"))
