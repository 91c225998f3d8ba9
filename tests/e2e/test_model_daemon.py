"""The model's allocation: where it comes from, who shares it, and that it always ends."""

import json
import os
import signal
from pathlib import Path

import pytest
from support.site import wait_for

HELLO = {"text": "Hello there."}
ASK = "ofa --no-rag hi"


def ready_chat(user, **variables):
    chat = user.terminal(["ofa", "--no-rag"], **variables)
    chat.expect("ofa>")
    wait_for(lambda: user.model_status()["state"] == "ready", "the model")
    return chat


def pid_of(user, text):
    return max(pid for pid, command in user.processes().items() if text in command)


def ollama_variables(user):
    return Path(f"/proc/{pid_of(user, 'ollama serve')}/environ").read_text().split("\0")


def test_the_site_file_and_the_overrides_shape_the_allocation(user):
    user.script_model(HELLO)
    user.configure(
        '[scheduler]\npartition = "main"\nmem = "3G"\nwalltime = "20"\n'
        'account_discovery = "echo research"\nextra_args = ["--comment=two words"]\n'
    )
    user.output(ASK, OFA_PARTITION="debug", OFA_GRES="gpu:2", OFA_JOB_NAME="my model")
    gres = "gres:" if user.site.slurm_version < (23, 0) else "gres/"
    assert user.queue("%j|%P|%m|%l|%a|%k|%b") == [f"my model|debug|3G|20:00|research|two words|{gres}gpu:2"]
    assert user.model_status()["gpus"] == "0,1"


def test_the_model_gets_exactly_its_steps_gpu(user):
    user.script_model(HELLO)
    user.output("sbatch --gres=gpu:1 -o /dev/null --wrap 'sleep 100'")
    wait_for(lambda: user.queue("%T") == ["RUNNING"], "the other job")
    ready_chat(user)
    number = 0 if user.site.has_cgroups else 1  # a cgroup hides the other GPU
    assert [entry for entry in ollama_variables(user) if "DEVICE" in entry] == [f"CUDA_VISIBLE_DEVICES={number}"]


def test_a_second_ofa_shares_the_model_until_it_is_stopped(user):
    user.script_model(HELLO)
    user.configure("[scheduler]\nlinger_minutes = 5\n")
    assert user.output("ofa status") == "No model is running\n"
    assert user.output(ASK) == "Hello there.\n"
    first = user.model_status()
    assert first["node"] == "node1" and 0 < first["seconds_left"] <= 1800
    assert user.output(ASK, cwd=user.mkdir(user.home / "another")) == "Hello there.\n"
    assert user.queue() == [first["job"]]
    assert f"Model ready on node1 (job {first['job']})" in user.output("ofa status")
    user.output("ofa stop")
    user.assert_nothing_is_left()


def test_simultaneous_starts_make_one_allocation(user):
    user.script_model(HELLO)
    user.configure("[scheduler]\nlinger_minutes = 5\n")
    for running in [user.start(ASK) for _ in range(4)]:
        assert running.finish().stdout == "Hello there.\n", running
    assert len(user.queue()) == 1


def test_the_prompt_works_while_the_job_queues_and_says_why(user):
    user.script_model(HELLO)
    blocker = user.output("sbatch --parsable --gres=gpu:2 -t 9 -o /dev/null --wrap 'sleep 100'").strip()
    wait_for(lambda: user.queue("%T") == ["RUNNING"], "the other job")
    chat = user.terminal(["ofa", "--no-rag"])
    chat.expect("Resources; expected start")
    chat.type("$ echo $((6 * 7))")
    chat.expect("42")
    chat.expect("ofa>", count=2)
    chat.type("hi")
    wait_for(lambda: user.model_status()["start"], "the expected start")
    user.output(["scancel", blocker])
    chat.expect("Hello there.")


def test_leaving_gives_up_a_place_in_the_queue_at_once(user):
    user.script_model(HELLO)
    user.configure('[scheduler]\nextra_args = ["--begin=now+1hour"]\n')
    running = user.start(["ofa", "--no-rag", "hi"])
    wait_for(lambda: "BeginTime" in running.stderr, "the reason")
    running.process.send_signal(signal.SIGINT)
    assert running.finish().status == 130
    user.assert_nothing_is_left()


@pytest.mark.parametrize("wrapper", ["salloc --gres=gpu:1", "srun --gres=gpu:1"])
def test_inside_a_job_no_other_is_made(user, wrapper):
    user.script_model(HELLO)
    user.configure("[scheduler]\nlinger_minutes = 5\n")
    lines = user.output(f"{wrapper} sh -c '{ASK}; squeue --me -ho %i; ofa status --json'").splitlines()
    status = json.loads(lines[-1])
    assert lines[:-1] == ["Hello there.", status["job"]]
    assert (status["node"], status["gpus"]) == ("node1", "0")
    # With cgroups, Slurm ends a step's daemon by SIGKILL, so it cannot remove its sockets.
    user.assert_nothing_is_left(but_sockets=user.site.has_cgroups and wrapper.startswith("srun"))


@pytest.mark.parametrize("way", ["--local", "kind", "no cluster"])
def test_the_model_can_run_in_place(user, way):
    user.script_model(HELLO)
    user.configure('[scheduler]\nkind = "none"\n' if way == "kind" else "")
    variables = {"SLURM_CONF": None} if way == "no cluster" else {}
    assert user.output(ASK + " --local" * (way == "--local"), **variables) == "Hello there.\n"
    assert user.queue() == []
    assert user.model_status()["state"] == "ready"


def test_an_idle_chat_releases_the_gpu_and_reacquires_it(user):
    user.script_model(HELLO)
    user.configure("[scheduler]\nidle_minutes = 0.05\n")
    chat = ready_chat(user)
    wait_for(lambda: not user.queue(), "the release")
    chat.type("hi")
    chat.expect("Hello there.")


def test_a_chat_outlives_its_allocation_even_in_mid_reply(user):
    user.script_model({"text": "one two three four five six seven end", "pause": 0.4})
    chat = ready_chat(user)
    first = user.queue()
    chat.type("hi")
    chat.expect("one two")
    user.output(["scancel", *first])
    chat.expect("seven end")
    assert user.model_status()["job"] not in first


@pytest.mark.parametrize("victim", ["-m ofa --no-rag", "ofa.host.model_daemon.server", "salloc", "ollama serve"])
def test_nothing_is_left_after_kill_9(user, victim):
    user.script_model(HELLO)
    chat = ready_chat(user)
    chat.type("$ sleep 1000 &")
    chat.expect("exit status 0")
    os.kill(pid_of(user, victim), signal.SIGKILL)
    if victim != "-m ofa --no-rag":
        chat.expect("ofa>", count=2)
        chat.type("hi")
        chat.expect("Hello there.")
        chat.expect("ofa>", count=3)
        chat.type("quit")
    chat.finish()
    user.assert_nothing_is_left()


def test_nothing_is_left_when_the_terminal_closes(user):
    user.script_model(HELLO)
    ready_chat(user).child.ptyproc.fileobj.close()
    user.assert_nothing_is_left()


def test_a_long_scratch_path_and_a_dead_proxy_do_no_harm(user):
    user.script_model(HELLO)
    proxies = dict.fromkeys(("HTTP_PROXY", "http_proxy", "HTTPS_PROXY", "ALL_PROXY"), "http://127.0.0.1:9")
    assert user.output(ASK, OFA_SCRATCH=user.home / ("s" * 200), **proxies) == "Hello there.\n"


def test_another_user_can_reach_neither_the_model_nor_the_state(user, other_user):
    user.home.chmod(0o755)
    try:
        ready_chat(user, OFA_OLLAMA_PORT=21434)
        assert "OLLAMA_HOST=127.0.0.1:21434" in ollama_variables(user)
        assert other_user.run("echo >/dev/tcp/127.0.0.1/21434").status != 0
        assert other_user.run(["ls", user.state.parent]).status == 0
        assert "Permission denied" in other_user.run(["ls", user.state]).stderr
    finally:
        user.home.chmod(0o700)
