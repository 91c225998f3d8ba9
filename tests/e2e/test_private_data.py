"""A site whose PrivateData hides other users' jobs and usage, and all nodes and partitions."""

import os

import pytest
from support.reconfigure import reconfigured
from support.site import wait_for


@pytest.fixture(scope="module", autouse=True)
def private_data(site):
    files = {
        "slurm.conf": "PrivateData=accounts,events,jobs,nodes,partitions,reservations,usage,users\n",
        "slurmdbd.conf": "PrivateData=accounts,events,jobs,reservations,usage,users\n",
    }
    with reconfigured(site, files):
        yield


def test_a_chat_gets_its_model_and_its_jobs_are_approved_and_reported(user):
    assert "denied" in user.run("sinfo").stderr
    user.script_model(
        {"calls": [["bash", {"command": "sbatch -W -t3 -o log --wrap='echo Error: no; exit 3'"}]]}, {"text": "Done."}
    )
    chat = user.terminal(["ofa", "--no-rag", "--approve", "auto"])
    chat.expect("ofa>")
    chat.type("go")
    chat.expect("1 node, 3 min in main")
    chat.type("y")
    chat.expect("Done.")
    assert user.model_status()["seconds_left"] > 0
    job = user.output("squeue --me -h -tFAILED -nwrap -S-i -o%i").split()[0]
    assert job in user.output("ofa jobs")
    assert "Error: no" in user.output(f"ofa jobs {job}")


def test_limits_hold_though_no_node_can_be_seen(user):
    user.configure("[limits]\nmax_gpus = 1\nmax_active_jobs = 1\n")
    assert "limits.max_gpus" in user.inside("sbatch -H --exclusive --gres=gpu:1 --wrap=true").stderr
    user.configure("[limits]\nmax_gpus = 2\nmax_active_jobs = 1\n")
    result = user.inside("sbatch -H --exclusive --gres=gpu:1 --wrap=true; sbatch --wrap=true")
    assert result.stdout.count("Submitted") == 1 and "limits.max_active_jobs" in result.stderr
    (job,) = user.queue()
    assert "PENDING" in user.output(f"ofa jobs {job}")
    assert user.inside("scancel --me; srun echo ran").stdout == "ran\n"
    wait_for(lambda: not user.queue(), "an empty queue")


def test_install_and_the_models_memory_do_without_sinfo(user):
    program = """
import os
from ofa.host.install import placement, proposals
from ofa.host.model_daemon.plan import model_plan
from ofa.sandbox.context import Context
context = Context(os.environ)
found = proposals.propose_settings(context, context.paths.models)
print(*(f"{each.key}={each.value}" for each in found), repr(placement.refusal(context, found)))
print(*model_plan(context, False).argv)
"""
    user.script_model()
    user.environment["OFA_ROOT"] = user.site.prefix
    os.truncate(user.write(user.home / "weights/blobs/large", ""), 1000 << 20)
    proposed, command = user.output([user.site.prefix / "current/python/bin/python3", "-Ic", program]).splitlines()
    assert "site.name=ofatest" in proposed and "scheduler.gres=gpu:1" in proposed and proposed.endswith(" ''")
    assert "scheduler.account_discovery=sacctmgr" in proposed and " --mem=3000M " in command
