"""What the broker allows, whoever asks and however: the site's limits, and only this project's jobs."""

import json
import re

import pytest
from support.site import wait_for

HELD = "sbatch --parsable -H -o /dev/null"


def limit(user, text):
    user.configure(f"[limits]\n{text}\n")


@pytest.mark.parametrize(
    ("setting", "within", "beyond"),
    [
        ('partitions = ["debug"]', "-p debug", ["", "-p main", "-p debug,main"]),
        ("max_nodes = 1", "-n 8", ["-N 2", "-N 1-2", "-n 9", "-w node[1-2]", "-n 2 --ntasks-per-node 1"]),
        ('max_time = "5"', "", ["-t 6", "-t 0", "-t UNLIMITED", "-t 1-0", "-t 6 --time-min 1"]),
        (
            "max_gpus = 1",
            "-G 1",
            ["--gres gpu:2", "-G 2", "-n 2 --gpus-per-task 1", "--exclusive -G 1"],
        ),
        ("max_active_jobs = 3", "-a 1-2", ["-a 1-2", "-a 1-9%1", "-a 1,5"]),
        ("max_jobs_per_day = 3", "-a 1-2", ["-a 1-2"]),
        ("max_node_hours_per_day = 1", "-t 30", ["-t 31", "-N 2 -t 16", "-a 1-4 -t 8"]),
    ],
)
def test_each_limit_holds_however_the_request_is_worded(user, setting, within, beyond):
    limit(user, setting)
    assert user.inside(f"{HELD} {within} --wrap true").status == 0
    queue = user.queue("%i %l")
    commands = [f"{HELD} {options} --wrap true" for options in beyond]
    commands += [f"srun {options} touch ran" for options in beyond if "-a" not in options]
    refusals = user.inside("\n".join(commands))
    assert refusals.stderr.count(f"(limits.{setting.split()[0]})") == len(commands), refusals
    wait_for(lambda: user.queue("%i %l") == queue, "the refused jobs to go")
    assert not (user.project / "ran").exists()


def test_a_job_with_no_time_gets_at_most_the_limit(user):
    limit(user, 'max_time = "5"')
    user.inside(f"{HELD} --wrap true")
    assert user.queue("%l") == ["5:00"]


def test_simultaneous_requests_from_several_projects_share_the_limit(user):
    limit(user, "max_active_jobs = 5")
    script = f"ofa exec -- bash -c 'for n in 1 2 3 4 5 6; do {HELD} --wrap true & done; wait'"
    runs = [user.start(script, cwd=user.mkdir(user.home / name)) for name in "abc"]
    accepted = [job for run in runs for job in run.finish().stdout.split()]
    assert len(accepted) == 5 and sorted(user.queue()) == sorted(accepted)


def test_a_job_that_submits_itself_is_stopped(user):
    limit(user, "max_jobs_per_day = 3")
    user.write("again.sh", "#!/bin/sh\necho ran >>count\nsbatch --open-mode=append -o log again.sh\n")
    user.inside("sbatch -o log again.sh")
    wait_for(lambda: (user.project / "log").exists() and "max_jobs_per_day" in user.read("log"), "the refusal")
    assert user.read("count") == "ran\n" * 3


def test_the_shipped_limits_stop_a_runaway_loop(user):
    result = user.inside(f"while {HELD} -a 1-25 --wrap true; do :; done")
    assert len(result.stdout.split()) == 8 and "limits.max_active_jobs" in result.stderr


def test_a_requeue_counts_as_a_job(user):
    limit(user, "max_jobs_per_day = 1")
    job = user.inside("sbatch --parsable -o log --wrap 'echo ran; sleep 100'").stdout.strip()
    wait_for(lambda: (user.project / "log").exists() and user.read("log"), "the first run")
    user.output(f"scontrol requeue {job}")  # as after a node's failure, without the broker
    wait_for(lambda: user.queue("%T") == ["PENDING"], "the requeue")
    user.output(f"scontrol update job={job} StartTime=now")
    wait_for(lambda: "does not run again" in user.read("log"), "the refusal")
    assert user.read("log").split().count("ran") == 1


def test_only_this_projects_jobs_can_be_changed(user, other_user):
    waiting = "sbatch --parsable --begin=now+1hour -J same -o /dev/null --wrap true"
    others = [
        user.output(waiting).strip(),
        user.output(f"{waiting} --comment=ofa -D {user.project}").strip(),
        user.inside(waiting, cwd=user.mkdir(user.home / "another")).stdout.strip(),
        other_user.output(waiting).strip(),
    ]
    show = "squeue -h -o '%i %T %r %l'"
    wait_for(lambda: "None" not in user.output(show), "the scheduler's first look")
    before = user.output(show)
    own = user.inside(waiting).stdout.strip()
    changes = ("scancel", f"scancel {own}", "scancel -s KILL", "scontrol hold", "scontrol requeue", "scontrol suspend")
    commands = [f"{change} {job}" for change in changes for job in (*others, f"{own},{others[0]}")]
    commands += [
        "scontrol hold jobname=same",
        f"scontrol update job={others[0]} TimeLimit=1",
        f"scancel -u {other_user.name}",
    ]
    assert user.inside("\n".join(commands)).stderr.count(": error: ") == len(commands)
    assert user.inside("scancel -n same; scancel --me; scancel -u $USER -t PD; scancel -p main").status == 0
    assert user.output(show) == before


def test_the_user_sees_the_resolved_request_and_its_cost(user):
    user.write("job.sh", "#!/bin/sh\n#SBATCH -N2 -t 10\necho work\n")
    user.script_model({"calls": [["bash", {"command": "SBATCH_TIMELIMIT=30 sbatch -a 1-3 job.sh"}]]}, {"text": "Over."})
    chat = user.terminal("ofa --no-rag --approve auto")
    chat.expect("ofa>")
    chat.type("go")
    chat.expect("Submit this job")
    for fragment in ("--nodes=2", "--time=30", "3 array tasks", "3.00 node-hours", "nodes' network", "echo work"):
        assert fragment in chat.text
    assert "job.sh" not in user.queue("%j")
    chat.type("n")
    chat.expect("Over.")
    assert "job.sh" not in user.queue("%j")


def test_every_request_and_verdict_is_in_the_audit_log(user):
    job = user.inside(f"squeue -h; srun --prolog=x true; {HELD} --wrap true; ls {user.state}").stdout.strip()
    entries = [json.loads(line) for path in user.state.glob("audit/*") for line in path.read_text().splitlines()]
    assert [(entry["request"][0], entry["verdict"]) for entry in entries] == [
        ("squeue", "done"),
        ("srun", "refused"),
        ("sbatch", "received"),
        ("sbatch", "done"),
    ]
    assert entries[-1]["job"] == job and "--prolog" in entries[1]["reason"]


def wrap_command(user, name, script):
    """Put a script in front of a real command, on the host."""
    user.write(user.home / "bin" / name, f"#!/bin/sh\n{script}\n", 0o755)
    user.environment["PATH"] = f"{user.home}/bin:{user.environment['PATH']}"


def test_polling_does_not_reach_the_controller(user):
    wrap_command(user, "squeue", f'date +%s.%N >>{user.home}/calls; exec /usr/bin/squeue "$@"')
    assert user.inside("for n in $(seq 300); do squeue --me; done").stdout.count("JOBID") == 300
    calls = list(map(float, user.read(user.home / "calls").split()))
    assert len(calls) <= 102 + 2 * (calls[-1] - calls[0]) and len(calls) < 300


def test_a_controller_that_is_down_is_never_an_empty_queue(user):
    settings = re.sub(r"SlurmctldPort=\d+", "SlurmctldPort=1", (user.site.top / "etc/slurm.conf").read_text())
    broken = user.write(user.home / "slurm.conf", f"{settings}MessageTimeout=1\n")
    for command in ("ofa exec -- squeue", "ofa exec -- sbatch --wrap true", "ofa exec -- scancel --me", "ofa jobs"):
        result = user.run(command, SLURM_CONF=broken)
        assert result.status == 1 and "Unable to contact slurm controller" in result.stderr, result
    assert list(user.state.glob("projects/*/jobs/*")) == []


def test_fifty_clients_at_once_each_get_their_own_answer(user):
    script = f"""
        for n in $(seq 50); do {{ id=$({HELD} -J job$n --wrap true); echo job$n $(squeue -h -j $id -o %j); }} & done
        wait
    """
    assert sorted(user.inside(script).stdout.splitlines()) == sorted(f"job{n} job{n}" for n in range(1, 51))
    assert len(user.queue()) == 50


def test_a_command_cannot_take_over_the_workbenchs_first_process(user):
    probe = "head -c0 /proc/1/mem"
    assert user.inside(f"{probe}; srun -N2 {probe}").stderr.count("Permission denied") == 3
