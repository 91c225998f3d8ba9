"""What the sandbox around a job costs it."""

import os
import re
import signal
from pathlib import Path

import pytest
from support.site import wait_for

FILLS_MEMORY = """python3 -c "import time; data = b'x' * ({} << 20); time.sleep(2.5); print('done')\""""


@pytest.mark.parametrize(
    ("options", "launcher", "megabytes"),
    [("--mem=50", "", 30), ("--mem-per-cpu=60 -N2 -n2", "srun", 35), ("-N2 -n2 --mem=500", "srun --mem=60", 35)],
)
def test_a_job_that_fits_its_memory_is_not_killed_for_the_wrappers(user, options, launcher, megabytes):
    log = user.job(f"{launcher} {FILLS_MEMORY.format(megabytes)}", options)
    assert log == "done\n" * (2 if launcher else 1)


def test_a_job_is_told_the_memory_that_it_asked_for(user):
    assert user.job("echo $SLURM_MEM_PER_NODE; srun printenv SLURM_MEM_PER_NODE", "--mem=50") == "50\n50\n"


@pytest.mark.parametrize(
    ("options", "setting", "granted"),
    [
        ("--mem=1G", 128, "1153M"),
        ("", 128, "2129M"),
        ("--mem-per-cpu=100 -n4", 128, "133M"),
        ("--mem=16000", 128, "16000M"),  # all that a node has
        ("--mem=0", 128, "0"),
        ("--mem=1000", 0, "1000M"),
    ],
)
def test_the_request_grows_only_where_slurm_would_treat_it_alike(user, options, setting, granted):
    user.configure(f"[scheduler]\nwrapper_mb = {setting}\n")
    job = user.inside(f"sbatch --parsable --hold {options} --wrap true").stdout.strip()
    assert user.output(f"squeue -h --noconvert -o %m -j {job}").strip() == granted


def kilobytes_with(user, ranks):
    """Return the resident memory of all of ofa's processes on the node, while that many ranks run."""
    script = "touch up.$SLURM_PROCID; exec sleep 100"
    step = user.start(["ofa", "exec", "--", "srun", "-N1", f"-n{ranks}", "--overcommit", "sh", "-c", script])
    wait_for(lambda: len(list(user.project.glob("up.*"))) == ranks, "the ranks", seconds=90)
    ours = [pid for pid, command in user.processes().items() if re.match(r"\S+(ofa-task |.*node\.step)", command)]
    statuses = "".join(Path(f"/proc/{pid}/status").read_text() for pid in ours)
    assert len(ours) >= 2 * ranks + 1
    user.output("scancel --signal=KILL --me; rm up.*")
    step.finish()
    return sum(map(int, re.findall(r"VmRSS:\s+(\d+)", statuses)))


def test_each_further_rank_costs_under_a_megabyte(user):
    one, many = (kilobytes_with(user, ranks) for ranks in (1, 33))
    assert 0 < (many - one) / 32 < 1024


def test_a_signal_for_the_task_alone_reaches_its_command_once(user):
    """That is how Slurm signals a step under cgroups."""
    script = "trap 'echo got >>signals' USR1 URG; touch up; until [ -e end ]; do sleep 0.1; done"
    step = user.start(["ofa", "exec", "--", "srun", "-w", "node1", "bash", "-c", script])
    wait_for((user.project / "up").exists, "the task")
    task = min(pid for pid, command in user.processes().items() if re.match(r"\S+ofa-task ", command))
    for count, number in enumerate((signal.SIGUSR1, signal.SIGURG), start=1):
        os.kill(task, number)
        wait_for(lambda count=count: user.run("cat signals").stdout.count("got") == count, "the trap")
    user.output("sleep 0.5; touch end")
    assert step.finish().status == 0 and user.read("signals") == "got\ngot\n"
    assert user.output("srun -w node1 ls /dev/shm").count(f"ofa-task-{user.account.pw_uid}-") == 0
