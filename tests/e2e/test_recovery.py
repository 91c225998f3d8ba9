"""Regression tests for what the fault campaign has found. Each injects its fault at the exact moment that matters."""

import os
import shutil
import signal
import termios

import pytest
from support.faults import injectors
from support.faults.machine import controller_down, fill, small_disk
from support.site import wait_for

HELLO = {"text": "Hello there."}
WAITS = "touch begun; until [ -e go ]; do sleep 0.1; done"


def open_chat(user):
    user.script_model(HELLO)
    chat = user.terminal('ofa --no-rag; echo "ended with $?"; exec sleep 1000')
    chat.expect("ofa>", seconds=60)
    say(chat, "first question")
    return chat


def say(chat, line):
    prompts = chat.text.count("ofa>")
    chat.type(line)
    chat.expect("ofa>", count=prompts + 1, seconds=120)
    return chat.text.split("ofa>")[-2]


def leave(chat):
    chat.type("quit")
    chat.expect("ended with 0", seconds=60)
    assert "Traceback" not in chat.text


def resumed(user):
    user.script_model({"echo": True})
    return user.output("ofa --no-rag 'And now?' --resume")


def kill(user, pattern):
    for pid in injectors.pids(user, pattern):
        os.kill(pid, signal.SIGKILL)


def wrap_command(user, name, script):
    """Replace one of the host's Slurm commands by a script, in which $real is the real one."""
    user.write(user.home / "bin" / name, f"#!/bin/sh\nreal={shutil.which(name)}\n{script}\n", mode=0o755)
    return {"PATH": f"{user.home}/bin:{user.environment['PATH']}"}


@pytest.fixture
def scratch(user):
    with small_disk(user, user.home / "scratch") as disk:
        yield disk


@pytest.mark.parametrize(
    ("victim", "message"),
    [(injectors.AGENT, "was killed by SIGKILL"), (injectors.LAUNCHER, "The launcher was killed")],
    ids=["agent", "launcher"],
)
def test_a_killed_chat_says_so_and_gives_the_terminal_back(user, victim, message):
    chat = open_chat(user)
    kill(user, victim)
    chat.expect(message)
    wait_for(lambda: termios.tcgetattr(chat.child.child_fd)[3] & termios.ECHO, "the terminal's echo")


def test_a_chat_is_told_of_a_killed_model_daemon(user):
    chat = open_chat(user)
    kill(user, injectors.MODEL_DAEMON)
    assert "model daemon was killed" in say(chat, "again")


def test_a_queued_allocation_ends_even_if_every_process_of_the_model_daemon_is_killed(user):
    user.script_model(HELLO)
    user.configure('[scheduler]\nextra_args = ["--begin=now+1hour"]\n')
    task = user.start("ofa --no-rag hi")
    wait_for(lambda: "BeginTime" in task.stderr, "the queued job")
    os.kill(task.process.pid, signal.SIGSTOP)  # or it would start another model daemon
    kill(user, f"{injectors.MODEL_DAEMON}|{injectors.LAUNCHER}")
    wait_for(lambda: not user.queue(), "an empty queue")


def test_a_job_whose_submission_is_cut_short_does_not_stay_held(user):
    variables = wrap_command(user, "scontrol", '[ "$1" = release ] && touch ~/held && exec sleep 5; exec $real "$@"')
    user.start("ofa exec -- sbatch --wrap true", **variables)
    wait_for((user.home / "held").exists, "the held job")
    kill(user, injectors.LAUNCHER)
    user.assert_nothing_is_left()


def test_a_job_whose_id_never_came_is_cancelled(user):
    variables = wrap_command(user, "sbatch", '$real "$@" >~/id; echo Socket timed out >&2; exit 1')
    assert "Socket timed out" in user.inside("sbatch --wrap true", **variables).stderr
    user.assert_nothing_is_left()
    job = (user.home / "id").read_text().strip()
    assert user.output(f"squeue -h -t all -j {job} -o %T") == "CANCELLED\n"


def test_an_allocation_that_ends_while_the_controller_is_down_is_given_back_later(user):
    chat = open_chat(user)
    with controller_down(user):
        leave(chat)
        wait_for(lambda: not injectors.pids(user, injectors.MODEL_DAEMON), "the model daemon's end", seconds=120)
        refused = user.run("ofa --no-rag hi")
    assert "controller does not answer" in refused.stderr and "OFA_PARTITION" not in refused.stderr
    wait_for(lambda: not user.queue(), "an empty queue", seconds=90)


def test_a_chat_goes_on_with_a_full_scratch_and_is_saved_once_there_is_room(user, scratch):
    user.environment["XDG_STATE_HOME"] = str(scratch / "state")  # so that neither place has room
    chat = open_chat(user)
    ballast = fill(scratch)
    long = "second" + "x" * 5000  # more than is left of any file's last page
    assert "not being saved: the disk or your quota is full" in say(chat, long)
    ballast.unlink()
    leave(chat)
    assert long in resumed(user)


def test_a_job_runs_and_its_caller_is_told_although_scratch_is_full(user, scratch):
    waiting = user.start(["ofa", "exec", "--", "sbatch", "--wait", "--hold", "--parsable", "--wrap", "touch done"])
    job = wait_for(lambda: waiting.stdout.strip(), "the job")
    user.inside("true")
    (log,) = user.state.glob("audit/*")
    os.truncate(log, 4096)
    fill(scratch)
    user.output(["scontrol", "release", job])
    assert waiting.finish().status == 0 and (user.project / "done").exists(), waiting
    assert "not in the audit log" in waiting.stderr
    refused = user.inside("sbatch --wrap true").stderr
    assert "quota is full" in refused and "Errno" not in refused and user.queue() == []


def test_a_chat_outlasts_a_purge_with_its_model_its_shell_and_all_its_turns(user):
    chat = open_chat(user)
    say(chat, "$ export KEPT=kept$((6 * 7))")
    job = user.model_status()["job"]
    user.output("rm -rf ~/scratch/.ofa/projects ~/scratch/.ofa/tmp; mv ~/scratch ~/gone; rm -rf ~/gone")
    wait_for(lambda: user.model_status()["job"] == job, "the model daemon's new sockets")
    assert "Hello there." in say(chat, "second question") and user.queue() == [job]
    output = say(chat, "$ mktemp && touch ~/file && echo $KEPT")
    assert "scratch was purged" in output and "kept42" in output
    leave(chat)
    request = resumed(user)
    assert "first question" in request and "second question" in request


def test_a_command_that_fails_because_of_a_purge_is_told_so(user):
    chat = open_chat(user)
    chat.type(f"$ {WAITS}; mktemp")
    wait_for((user.project / "begun").exists, "the command")
    user.output(f"rm -rf {user.state}/tmp; touch go")
    chat.expect("scratch was purged meanwhile")


def test_a_purge_spares_a_running_job_and_is_named_for_a_queued_one(user):
    queued = user.inside("sbatch --parsable --hold --wrap true").stdout.strip()
    waiting = user.start(["ofa", "exec", "--", "sbatch", "--wait", "--wrap", WAITS])
    wait_for((user.project / "begun").exists, "the job")
    user.output(f"rm -rf {user.state}/projects {user.state}/audit; touch go; scontrol release {queued}")
    assert waiting.finish().status == 0, waiting
    wait_for(lambda: not user.queue(), "the jobs' ends")
    assert "scratch was purged" in user.output(["ofa", "jobs", queued])


@pytest.mark.parametrize("victim", ["task", "monitor", "holder"])
def test_a_job_whose_host_side_is_killed_ends_completely_and_names_the_signal(user, victim):
    job = user.inside(f"sbatch --parsable --wrap '{WAITS}'").stdout.strip()
    wait_for((user.project / "begun").exists, "the job")
    (holder,) = injectors.pids(user, injectors.JOB_BROKER)
    both = injectors.pids(user, r"^\S+/ofa-task ")
    monitor = int(user.output(["pgrep", "--parent", ",".join(map(str, both)), "--exact", "ofa-task"]))
    (task,) = set(both) - {monitor}
    os.kill({"task": task, "monitor": monitor, "holder": holder}[victim], signal.SIGKILL)
    wait_for(lambda: not user.queue(), "the job's end")
    assert "killed by SIGKILL" in user.output(["ofa", "jobs", job])
    user.assert_nothing_is_left()
