"""Two real clusters behind one login, whose job ids repeat."""

import contextlib
import json

import pytest
from support.second_cluster import second_cluster
from support.site import User

HELD = "sbatch --parsable --hold -t1 --mem=200 --wrap true"


@pytest.fixture(scope="module", autouse=True)
def far(site):
    with contextlib.closing(User(site)) as user:
        last = int(user.output(HELD))
    with second_cluster(site, first_job_id=last + 3):
        yield


def queue(user, cluster):
    return [line for line in user.output(f"squeue -M {cluster} -h -o %i").split() if line.isdecimal()]


def test_an_id_is_ours_only_on_the_cluster_that_gave_it_to_us(user):
    ours = user.inside(f"{HELD} -M far").stdout.removesuffix(";far\n")
    while int(users_own := user.output(HELD).strip()) < int(ours):
        user.output(f"scancel {users_own}")
    assert users_own == ours
    for change in ("scancel", "scancel -M ofatest", "scontrol release", "srun --overlap --jobid"):
        refused = user.inside(f"{change} {users_own} {'true' * change.startswith('srun')}")
        assert refused.status == 1 and "ofa submitted for this project" in refused.stderr, refused
    assert user.inside(f"scancel --clusters=all {users_own}").status == 0
    assert (queue(user, "ofatest"), queue(user, "far")) == ([users_own], [])


def test_the_limits_count_the_jobs_on_every_cluster(user):
    user.configure("[limits]\nmax_active_jobs = 2\n")
    result = user.inside(f"{HELD}; {HELD} -M far; {HELD}; {HELD} -M far; scancel -M all --me; {HELD} -M typo; {HELD}")
    assert len(result.stdout.split()) == 3 and result.stderr.count("would make 3 active jobs") == 2, result


def test_a_job_runs_confined_on_the_named_cluster_with_its_steps(user):
    secret = user.write(user.home / "secret", "canary")
    log = user.job(f"srun printenv SLURM_CLUSTER_NAME SLURMD_NODENAME; cat {secret}", SLURM_CLUSTERS="far")
    assert log.startswith("far\nfar1\n") and "No such file" in log
    assert "job.sh" in user.output("ofa jobs", SLURM_CLUSTERS="far")
    # Only one of the two has that node.
    assert user.inside("srun -M ofatest,far -w far1 printenv SLURMD_NODENAME").stdout == "far1\n"


def test_the_model_runs_on_the_first_of_slurm_clusters(user):
    steps = [f"srun {option} printenv SLURM_CLUSTER_NAME SLURM_JOB_ID" for option in ("-M far", "-M ofatest")]
    user.script_model({"calls": [["bash", {"command": step}] for step in steps]}, {"echo": True})
    user.configure('[scheduler]\nlinger_minutes = 1\ngres = "none"\n')
    request = json.loads(user.output("ofa --no-rag --approve all go", SLURM_CLUSTERS="far,ofatest"))
    beside_the_model, here = (message["content"] for message in request["messages"][-2:])
    model = user.model_status()["job"]
    assert queue(user, "far") == [model] and f"far\n{model}" in beside_the_model and "ofatest" in here
