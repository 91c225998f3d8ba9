"""Whatever a command deletes or replaces comes back: through the image, as an ordinary user."""

import json
import os

from support.faults.destructive_workload import COMMANDS, prepare_folder
from support.faults.machine import fill, small_disk
from support.site import wait_for
from support.terminal import say

# Takes the one listener that a process can have, so that ofa finds none, as on an old kernel.
WITHOUT_NOTIFICATION = (
    "import os, sys; from ofa.sandbox import seccomp; "
    "os.set_inheritable(seccomp.open_listener(), True); os.execvp('ofa', sys.argv[1:])"
)


def bash(*commands, **more):
    return {"calls": [["bash", {"command": command, **more}] for command in commands]}


def open_chat(user, turns, approve="auto"):
    user.script_model(turns={question: [*steps, {"text": "Done."}] for question, steps in turns.items()})
    chat = user.terminal(f"exec ofa --no-rag --local --approve {approve}")
    chat.resize(400, 200)
    chat.expect("ofa>")
    return chat


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def trash(user):
    return sorted(os.path.relpath(item["path"], user.project) for item in json.loads(user.output("ofa trash --json")))


def test_every_everyday_mistake_runs_unasked_and_is_undone_also_in_a_bound_folder(user):
    commands = [prepare_folder(user, f"case{number}", command)[0] for number, command in enumerate(COMMANDS)]
    data = user.write(user.home / "data/mesh", b"\0mesh").parent
    user.environment["APPTAINER_BIND"] = f"{data}:/data"
    before = files(user.project) | files(data)
    chat = open_chat(user, {"tidy up": [bash(*commands, "rm /data/mesh")], "thanks": []})
    assert say(chat, "tidy up").count("exit status 0") >= len(commands) + 1
    after = files(user.project) | files(data)
    assert [path for path in before if path.name in ("result.bin", "mesh") and after.get(path) == before[path]] == []
    assert "/data/mesh" in say(chat, "/trash")
    say(chat, "thanks")
    assert '"thanks" changed no file. /undo again takes back "tidy up"' in say(chat, "/undo")
    # One command makes a repository, which undo leaves to git.
    repository = {path: content for path, content in after.items() if ".git" in path.parts and path not in before}
    assert 'Took back "tidy up"' in say(chat, "/undo") and files(user.project) | files(data) == before | repository
    assert 'Redid "tidy up"' in say(chat, "/redo") and files(user.project) | files(data) == after
    assert "Restored /data/mesh" in say(chat, "/trash restore /data/mesh")
    assert say(chat, "$ rm /data/mesh") and "../data/mesh" in trash(user)


def test_undo_leaves_a_running_jobs_log_alone_and_the_approval_says_that_jobs_are_not_covered(user):
    user.write("input", "1\n")
    user.write("job.sh", "#!/bin/bash\necho first\nuntil [ -e go ]; do sleep 0.1; done\necho last\n")
    submit = "sed -i s/1/2/ input; : >job.out; sbatch -o job.out job.sh; until grep first job.out; do sleep 0.1; done"
    chat = open_chat(user, {"run it": [bash(submit)]})
    chat.type("run it")
    chat.expect("What a job deletes or overwrites does not go to the trash, and cannot be undone. Submit this job?")
    say(chat, "y")
    assert "Restored input.\nLeft alone job.out: a running program is writing it." in say(chat, "/undo")
    user.write("go", "")
    wait_for(lambda: user.read("job.out") == "first\nlast\n", "the job's whole log")


def test_deleting_what_cannot_be_kept_needs_the_confirmation_phrase(user):
    user.configure("[trash]\nmax_copy_gb = 0.002\n")
    field = user.write("field.bin", b"1" * 3_000_000)
    chat = open_chat(user, {"patch": [bash("echo 2 1<>field.bin")]}, approve="all")
    for count, (answer, start) in enumerate([("y", b"1"), ("destroy it", b"2")], start=1):
        chat.type("patch")
        chat.expect("for good?", count=count)
        chat.expect_ending(":")
        say(chat, answer)
        assert field.read_bytes()[:1] == start
    assert "field.bin cannot be kept in the trash: a copy would take 3 MB" in chat.text


def test_a_project_on_a_file_system_of_its_own_hides_its_trash_from_commands_jobs_and_git(user):
    with small_disk(user, user.project):
        inode = user.write("results/a.bin", b"\0" * 20_000_000).stat().st_ino  # no second copy would fit
        user.output("git init -q")
        stderr = user.inside("rm -r results; rm -rf .ofa-trash-*; find .ofa-trash-* -type f -exec shred {} +").stderr
        assert "not permitted" in stderr and trash(user) == ["results/a.bin"]
        assert user.output("git status --porcelain") == ""
        assert user.job("find .ofa-trash-* -mindepth 1; rm -rf .ofa-trash-*/*; echo end") == "end\n"
        assert user.output("ofa trash restore results") == "Restored results/a.bin.\n"
        assert (user.project / "results/a.bin").stat().st_ino == inode
        user.inside("rm -r results job.*")
        assert "3 kept, 20 MB" in user.output("ofa trash empty") and os.listdir(user.project) == [".git"]


def test_a_project_on_another_file_system_than_home_has_its_trash_beside_it(user):
    with small_disk(user, user.home / "projects") as disk:
        user.project = user.mkdir(disk / "ours")
        user.write("a", "1")
        assert user.inside("rm a; ls -A . ..").stdout.split() == [".:", "..:", "ours"]
        assert sorted(os.listdir(disk)) == [f".ofa-trash-{user.account.pw_uid}", "ours"]
        assert user.output("ofa trash restore a") == "Restored a.\n" and user.read("a") == "1"
        assert "has no a" in user.run("ofa trash restore a").stderr


def test_full_disks_lose_nothing_and_are_named(user):
    with small_disk(user, user.project), small_disk(user, user.home / ".local") as home:
        user.write("a", "start\n")
        edits = {
            word: [{"calls": [["edit", {"path": "a", "old": "start", "new": f"start {word * 9999}"}]]}] for word in "xy"
        }
        with small_disk(user, user.home / "scratch") as scratch:
            chat = open_chat(user, {"edit x": edits["x"], "edit y": edits["y"]})
            ballast = fill(user.project)
            assert "quota is full" in say(chat, "edit x") and user.read("a") == "start\n"
            ballast.unlink()
            fill(scratch)
            assert "Wrote a" in say(chat, "edit y")
            ballast = fill(home)
            assert "Make room in your home folder or in $OFA_SCRATCH" in say(chat, "/undo")
            ballast.unlink()
            assert "Restored a." in say(chat, "/undo") and user.read("a") == "start\n"


def test_where_the_kernel_cannot_report_calls_each_command_is_asked_about(user):
    user.write("a", "1")
    user.script_model(bash("mv a b"), {"text": "Done."})
    ofa = [user.site.prefix / "current/python/bin/python3", "-Ic", WITHOUT_NOTIFICATION, "ofa"]
    task = [*ofa, "--no-rag", "--local", "--approve=all", "--json", "go"]
    assert "no terminal to ask on" in user.output(task) and os.listdir(user.project) == ["a"]
    assert "This kernel cannot report" in user.run([*ofa, "exec", "true"]).stderr
    user.configure("[trash]\nask_if_unavailable = false\n")
    assert '"changed": ["a", "b"]' in user.output(task)


def test_a_command_with_the_network_grant_is_covered_too(user):
    user.write("a", "1")
    user.script_model(bash("rm a", network=True), {"text": "Done.", "expect": "exit status 0"})
    user.output("ofa --no-rag --local --approve all go")
    assert trash(user) == ["a"]
