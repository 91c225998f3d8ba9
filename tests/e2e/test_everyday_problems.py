"""Everyday mistakes and mishaps. Each gets the ordinary behaviour, or a message with its cause and its fix."""

import json
import os
import resource
import shutil
import signal
import subprocess

import pytest
from support.site import wait_for

ASK = "ofa --local --no-rag hi"
HELLO = {"text": "Hello there."}


def pids_of(user, text):
    return sorted(pid for pid, command in user.processes().items() if text in command)


def open_chat(user, options=""):
    chat = user.terminal(f"exec ofa --local --no-rag {options}")
    chat.expect("ofa>")
    return chat


def say(chat, line, answer):
    prompts = chat.text.count("ofa>")
    chat.type(line)
    chat.expect(answer)
    chat.expect("ofa>", count=prompts + 1)


def test_start_up_files_and_keys_are_neither_advised_nor_bound_writable(user):
    for name in (".bashrc", ".ssh/id", "data/a"):
        user.write(user.home / name, "mine\n")
    user.write("job.sh", f"#!/bin/bash\n#SBATCH -t 1\nsource ~/.bashrc\ncat {user.home}/.ssh/id ~/data/a\n")
    checked = user.run("ofa check job.sh").stdout
    assert checked.count("start-up files") == 2 and checked.count("ofa bind") == 1 and "data:ro`" in checked
    assert "(read-only, since" in user.run("ofa bind ~/.bashrc:rw").stderr
    assert "holds keys" in user.run("ofa bind ~/.ssh:ro").stderr
    assert user.output("ofa bind") == f"{user.home}/.bashrc:ro\n"


def test_a_log_path_that_only_a_shell_would_expand_makes_no_folder(user):
    lines = ["-o ~/logs/%j.out", "-e $HOME/logs/%j.err", "--output=${SCRATCH}/x", "-o logs/$USER/x", "-D ~", "-o ~bo/x"]
    for number, line in enumerate(lines):
        user.write(f"{number}.sh", f"#!/bin/bash\n#SBATCH -t 1\n#SBATCH {line}\necho hello\n")
    checked = user.run("ofa check 0.sh")
    assert checked.status == 1 and "0.sh:3" in checked.stdout and "expands neither ~ nor $HOME" in checked.stdout
    submitted = user.inside("for script in *.sh; do sbatch -W $script; done; srun --output=~/x true")
    assert submitted.stderr.count("expands neither ~ nor $HOME") == len(lines) + 1
    assert [path for path in user.project.iterdir() if path.suffix != ".sh"] == []


@pytest.mark.parametrize("elsewhere", ["--uts sh -c 'hostname another; exec \"$@\"' sh", "env"])
def test_a_start_on_another_node_leaves_a_live_tmp_on_a_shared_file_system(user, elsewhere):
    """The other node is another process table, with or without another name."""
    hold = user.write(
        "hold.py",
        "import os, sys\nfrom ofa.sandbox.context import Context\n"
        "from ofa.sandbox.workbench_files import temporary_folder\n"
        "with temporary_folder(Context(os.environ), True) as folder:\n"
        "    (folder / 'mark').touch()\n    os.system(sys.argv[1])\n",
    )
    shared = user.mkdir(user.home / "shared")
    start = f"exec {user.site.prefix}/current/python/bin/python3 -I {hold}"
    first = user.start(f"{start} 'until [ -e done ]; do sleep 0.1; done'", TMPDIR=shared)
    wait_for(lambda: list(shared.glob("*/tmp/mark")), "the first /tmp")
    user.output(f"unshare -Uc --keep-caps -pf --mount-proc {elsewhere} {start[5:]} true", TMPDIR=shared)
    assert len(list(shared.glob("*/tmp/mark"))) == 1
    first.process.kill()
    first.process.wait()
    user.output(f"touch done; {start} true", TMPDIR=shared)
    assert list(shared.iterdir()) == []


def test_a_job_runs_only_from_its_own_spool(user, other_user):
    job = user.inside("sbatch --parsable -H -o out --wrap 'echo ran'").stdout.strip()
    (spool,) = user.state.glob("projects/*/jobs/*")
    assert str(spool) in user.output(f"scontrol write batch_script {job} -")
    copy = user.home / "copy"
    subprocess.run(["cp", "-a", spool, copy], check=True)

    def start(folder, named=""):
        wrapper = f"exec {user.site.prefix}/current/python/bin/python3 -I -m ofa.slurm.job {named}"
        command = ["sbatch", "-W", "-D", folder, "-o", user.project / "log", "--wrap", wrapper]
        user.run(command, OFA_ROOT=user.site.prefix, OFA_IMAGE=user.site.prefix / "ofa.sif")
        return user.read("log")

    assert "Submit it again" in start(copy)
    os.chown(spool / "request.json", other_user.account.pw_uid, -1)
    assert "not yours alone" in start(copy, spool)
    shutil.rmtree(spool)
    assert "scratch was purged" in start(copy, spool)
    assert not (user.project / "out").exists()


@pytest.mark.parametrize("damage", [b"", b"[1]"])
def test_damaged_state_files_stop_nothing(user, damage):
    data = user.mkdir(user.home / "data")
    user.output(f"ofa bind {data}")
    job = user.inside("sbatch -W --parsable -t 1 --wrap false").stdout.strip()
    damaged = [path for path in user.state.rglob("*") if path.is_file()]
    assert {"binds.json", "autorun.json", "request.json"} <= {path.name for path in damaged}
    for path in damaged:
        path.write_bytes(damage)
    started = user.inside("getent hosts localhost && squeue")
    assert started.status == 0 and "binds.json, is damaged" in started.stderr
    assert "FAILED" in user.output(["ofa", "jobs", job])
    assert user.output(f"ofa bind {data}:ro && ofa bind") == f"{data}:ro\n"


def test_a_locked_setting_stops_a_users_change_of_it(user):
    user.configure('[site]\nlocked = ["sandbox.network"]\n')
    user.write(user.home / ".config/ofa/settings.toml", '[sandbox]\nnetwork = "host"\n')
    refused = user.inside("touch ran")
    assert "sandbox.network, which the site has locked" in refused.stderr and not (user.project / "ran").exists()


def test_ctrl_z_suspends_the_chat_at_its_prompt_and_in_a_reply(user):
    user.script_model({"text": "One " * 40 + "end.", "pause": 0.05}, HELLO)
    shell = user.terminal(["bash", "--norc", "-i"], PS1="shell$ ")
    shell.type("ofa --local --no-rag")
    shell.expect("ofa>")
    for count, (line, sign, after) in enumerate([("", "ofa>", "ofa>"), ("go", "One", "end.")], start=1):
        if line:
            shell.type(line)
        shell.expect(sign)
        shell.press("\x1a")
        shell.expect("Stopped", count=count)
        shell.type(f"echo $((40 + {count}))th")
        shell.expect(f"4{count}th")
        prompts = shell.text.count("ofa>")
        shell.type("fg")
        shell.expect(after)
        shell.expect("ofa>", count=prompts + 1)
    say(shell, "again", "Hello there.")
    shell.type("quit")
    shell.expect_ending("shell$")
    shell.type("exit")
    assert shell.finish() == 0


def test_ctrl_z_does_nothing_where_no_shell_could_resume_the_chat(user):
    user.script_model({"text": "One " * 20 + "end.", "pause": 0.05})
    chat = open_chat(user)
    chat.type("go")
    chat.expect("One")
    chat.press("\x1a")
    chat.expect("end.")


def test_a_stopped_model_daemon_and_a_stale_lock_do_not_block_a_start(user):
    user.script_model(HELLO)
    user.configure("[scheduler]\nlinger_minutes = 5\n")
    user.output(ASK)
    daemon = pids_of(user, "ofa.host.model_daemon.server")
    for pid in user.processes():
        os.kill(pid, signal.SIGSTOP)
    assert user.output(ASK) == "Hello there.\n" and pids_of(user, "ofa.host.model_daemon.server") == daemon
    user.output("ofa stop")
    user.assert_nothing_is_left()
    (lock,) = user.state.glob("run/*/daemon/lock")
    user.start(["flock", lock, "sh", "-c", "touch locked; exec sleep 100"])
    wait_for((user.project / "locked").exists, "the lock")
    assert user.output(ASK) == "Hello there.\n"


def test_a_launcher_that_ran_out_of_descriptors_recovers(user):
    user.script_model(HELLO)
    chat = open_chat(user)
    say(chat, "hi", "Hello there.")
    launcher, limits = chat.child.pid, resource.getrlimit(resource.RLIMIT_NOFILE)
    user.output(f"prlimit --pid {launcher} --nofile=3:")
    say(chat, "$ echo $((6 * 7))", "Too many open files")
    user.output(f"prlimit --pid {launcher} --nofile={limits[0]}:")
    say(chat, "$ sinfo -h -o %D%Dnodes -p main", "22nodes")


def test_two_windows_keep_their_turns_until_they_are_deleted(user):
    user.script_model(turns={name: [{"text": f"On {name}."}] for name in ("both", "left", "right", "other")})
    user.output("ofa --local --no-rag both")
    windows = {name: open_chat(user, "--resume") for name in ("left", "right")}
    for name, chat in windows.items():
        say(chat, name, f"On {name}.")
    windows["right"].type("quit")
    windows["right"].finish()
    user.output("ofa --local --no-rag other")
    newer, older = json.loads(user.output("ofa chats --json"))
    say(windows["left"], f"/chats delete {newer['id']}", "Deleted")
    windows["left"].type("quit")
    windows["left"].finish()
    shutil.rmtree(user.state)
    user.script_model({"echo": True})
    messages = json.loads(user.output("ofa --local --no-rag 'And now?' --resume"))["messages"]
    assert [message["content"] for message in messages if message["role"] == "assistant"] == [
        "On both.",
        "On left.",
        "On right.",
    ]
    assert older["id"] in user.output("ofa chats delete all") and user.conversation_files() == []


def test_a_home_that_cannot_be_written_loses_no_conversation(user):
    user.script_model(HELLO)
    state = user.mkdir(user.home / ".local/state")
    state.chmod(0o500)
    assert "saved in scratch" in user.run(ASK).stderr
    assert "hi  (in scratch)" in user.output("ofa chats")
    state.chmod(0o700)
    assert user.output("ofa chats").endswith("  hi\n")
