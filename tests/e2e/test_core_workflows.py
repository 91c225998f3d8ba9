"""The two main uses of ofa: answering from documentation, and writing and running a job.

They use the real Ollama wherever the small model suffices.
"""

import json

from support.site import DEMO_MODEL, LMOD

PROGRAM = """#include <stdio.h>
int main(void) { long sum = 0; for (int n = 1; n <= 1000; n++) sum += n; printf("sum=%ld\\n", sum); }
"""


def test_a_question_is_answered_by_the_real_model_on_a_gpu_allocation(user):
    user.environment["PATH"] = "/usr/bin:/bin"
    result = user.run(
        f"source {LMOD} && module use {user.site.prefix}/modulefiles && "
        'module load assistant && ofa --hpc "how do I run a job array?"',
        OFA_TEMPERATURE=0,
        OFA_NUM_PREDICT=40,
    )
    assert result.has_answered, result
    answer, _, sources = result.stdout.partition("Sources:")
    assert len(answer.split()) > 5
    assert "https://slurm.schedmd.com/job_array.html" in sources
    assert f"Loading {DEMO_MODEL} on node1" in result.stderr
    assert "only shows that the set-up works" in result.stderr
    assert "running on the CPU" in result.stderr  # the GPU is a stand-in
    user.assert_nothing_is_left()
    last = user.output("sacct -X -n -P -o JobName,AllocTRES,Timelimit").splitlines()[-1]
    assert last.startswith("ofa|") and "gres/gpu=1" in last and last.endswith("|00:30:00")


def test_the_real_models_answer_streams_and_is_no_success_if_it_is_cut_off(user):
    result = user.run("ofa --json --no-rag 'What is a compiler?'", OFA_TEMPERATURE=0, OFA_NUM_PREDICT=8)
    events = [json.loads(line) for line in result.stdout.splitlines()]
    assert sum(event["type"] == "text" for event in events) > 3
    assert events[-1] == {"type": "done", "ok": False} and result.status == 1


def test_a_chat_writes_compiles_submits_and_reads(user):
    user.script_model(
        {"calls": [["write", {"path": "sum.c", "content": PROGRAM}]]},
        {"calls": [["bash", {"command": "gcc -Wall -o sum sum.c"}]], "expect": "Wrote"},
        {"calls": [["bash", {"command": "sbatch -W -t 5 -o sum.out --wrap ./sum"}]], "expect": "status 0"},
        {"calls": [["read", {"path": "sum.out"}]], "expect": "Submitted batch job"},
        {"text": "The job is done.", "expect": "sum=500500"},
    )
    chat = user.terminal("ofa --no-rag")
    chat.expect("ofa>")
    chat.type("add up 1 to 1000 in a job")
    questions = [f"Create {user.project}/sum.c?", "| gcc -Wall", "| sbatch -W", "Submit this job"]
    for number, question in enumerate(questions, start=1):
        chat.expect(question)
        chat.expect("[y]es", count=number)
        chat.type("y")
    chat.expect("The job is done.")
    chat.expect("ofa>", count=2)
    chat.type("quit")
    assert chat.finish() == 0
    assert user.read("sum.out") == "sum=500500\n"
    user.assert_nothing_is_left()


def test_a_model_without_tools_makes_the_same_calls_by_schema(user):
    user.script_model(
        {"calls": [["write", {"path": "sum.c", "content": PROGRAM}]]},
        {"calls": [["bash", {"command": "gcc -o sum sum.c && ./sum"}]], "expect": "Wrote"},
        {"text": "It prints {500500}.", "expect": "sum=500500"},
        tools=False,
    )
    assert user.output("ofa --no-rag --approve auto 'add up'") == "It prints {500500}.\n"
