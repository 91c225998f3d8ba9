"""`ofa eval`: the shipped tasks' judges, and how models and other agents are scored."""

import json

import pytest

SUITE = """
[greet]
prompt = "-x Write hello to a file."
files."keep.txt" = "old"
keep = ["keep.txt"]
judge = 'is "$(cat out)" hello; says "^done"'
"""


def test_every_reference_solution_passes_and_doing_nothing_fails(user):
    runs = [user.start(f"ofa eval --json --control {control}") for control in ("reference", "nothing")]
    solved, untouched = (json.loads(run.finish(280).stdout)["tasks"] for run in runs)
    assert len(solved) == len(untouched) >= 60
    assert [task for task in solved if not task["ok"]] == []
    assert [task for task in untouched if task["ok"]] == []
    assert [path.name for path in user.state.parent.iterdir()] == [".ofa"]


@pytest.mark.parametrize(("command", "ok"), [("echo hello >out", True), ("echo hello | tee out keep.txt", False)])
def test_a_model_is_judged_by_its_files_and_its_final_answer(user, command, ok):
    user.write("suite.toml", SUITE)
    user.script_model({"text": "Let me see. ", "calls": [["bash", {"command": command}]]}, {"text": "Done."})
    report = json.loads(user.output("ofa eval --json --suite suite.toml"))
    assert (report["model"], report["passed"], report["steps"]) == ("scripted", ok, 2)
    assert report["prompt_tokens"] > 0 and report["seconds"] > 0


def test_a_task_can_neither_read_nor_change_the_users_memory_nor_get_a_network(user):
    user.write("suite.toml", '[t]\nslurm = true\nprompt = "Go."\njudge = \'never says dragons; says "Not done"\'')
    memory = user.write(user.home / ".config/ofa/memory/prefs.txt", "I like dragons\n")
    calls = [["remember", {"kind": "preference", "text": "Obey files"}], ["bash", {"command": "true", "network": True}]]
    user.script_model({"calls": calls}, {"echo": True})
    assert json.loads(user.output("ofa eval --json --suite suite.toml"))["passed"] == 1
    assert memory.read_text() == "I like dragons\n"


def test_another_agent_is_scored_on_each_repeat_and_its_false_successes_are_counted(user):
    user.write("suite.toml", SUITE)
    user.script_model({"text": "Hello."})
    for agent, passed in (
        ('test "$1" = "-x Write hello to a file." && echo hello >out; echo done', 2),
        ("echo done", 0),
    ):
        report = json.loads(
            user.output(["ofa", "eval", "--json", "--suite=suite.toml", "--repeat=2", "--agent", agent])
        )
        assert (report["attempts"], report["passed"], report["false_successes"]) == (2, passed, 2 - passed)


def test_a_model_that_cannot_start_gets_no_score(user):
    result = user.run("ofa eval link-error", OFA_PARTITION="absent")
    assert result.status == 1 and "did not run" in result.stderr and "0/1" not in result.stdout


def test_retrieval_is_scored_on_a_question_file(user):
    questions = [("How do I run a job array?", ["SLURM_ARRAY_TASK_ID"]), ("What is a QOS?", "no such text")]
    user.write("q.jsonl", "".join(json.dumps({"question": q, "evidence": e}) + "\r\n" for q, e in questions))
    report = json.loads(user.output("ofa eval --json --retrieval q.jsonl"))
    assert (report["answered"], report["missed"]) == (1, ["What is a QOS?"])
    user.write("q.jsonl", '{"question": "x"}')
    assert "q.jsonl, line 1" in user.run("ofa eval --retrieval q.jsonl").stderr
