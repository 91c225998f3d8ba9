"""Everything that users stored with each earlier release opens intact in this one."""

import json
import os
import shutil
import tarfile

import pytest
from support import stored
from support.stored import ARCHIVES, PLACE


@pytest.fixture(params=sorted(ARCHIVES.glob("*.tar.xz")) or [ARCHIVES / "missing"], ids=lambda path: path.name)
def user(user, request):
    with stored.at_fixed_location(user), tarfile.open(request.param) as archive:
        archive.extractall(PLACE, filter="tar")
        for path in (PLACE, *PLACE.rglob("*")):
            os.lchown(path, user.account.pw_uid, user.account.pw_gid)
        yield user


def test_the_conversation_the_memory_and_the_undo_record_open(user):
    user.script_model({"echo": True}, vision=True, tokens=100_000)
    system, *messages = json.loads(user.output("ofa --no-rag 'Go on' --resume"))["messages"]
    assert stored.PREFERENCE in system["content"] and stored.LESSON in system["content"]
    skill, *contents = (message["content"] for message in messages if message["role"] == "user")
    assert skill.startswith("Follow this skill")
    assert [sum(question in text for text in contents) for question in stored.QUESTIONS] == [1, 1, 1]
    assert sum(len(message.get("images", ())) for message in messages) == 1
    replies = [
        {
            "thinking": message.get("thinking"),
            "text": message.get("content"),
            "calls": [list(call["function"].values()) for call in message.get("tool_calls", ())] or None,
        }
        for message in messages
        if message["role"] == "assistant"
    ]
    assert replies == [dict.fromkeys(("thinking", "text", "calls")) | step for step in stored.STEPS]
    results = [message["content"] for message in messages if message["role"] == "tool"]
    assert len(results) == 5 and "Submitted batch job" in results[3]

    chat = user.terminal("ofa --resume")
    chat.expect("2/2 Run")
    chat.type("/undo")
    chat.expect("/undo again takes back")  # the last turn changed no file
    chat.expect("ofa>", count=2)
    chat.type("/undo")
    chat.expect("Restored old.txt.")
    assert user.read("old.txt") == "original\n" and not (user.project / "a.txt").exists()
    chat.expect("ofa>", count=3)
    chat.type("quit")
    assert chat.finish() == 0
    user.assert_nothing_is_left()


def test_the_indices_answer_and_a_refresh_keeps_their_passages(user):
    def facts():
        questions = ("what is the quota of the flash tier?", "how is the beam aligned?")
        return [
            json.loads(user.output(["ofa", "search", "--json", question]))["hits"][0]["text"] for question in questions
        ]

    assert facts() == [stored.SHARED_FACT, stored.PRIVATE_FACT]
    user.write(PLACE / "guide/more.md", "# Printing\n\nThe plotter is on the second floor.\n")
    user.write(PLACE / "guide/collections.toml", '[[collections.guide.sources]]\npath = "more.md"\n')
    refreshed = user.run("ofa index --incremental --config ../guide/collections.toml")
    assert "2 passages from 2 files, 1 embedded now" in refreshed.stderr
    assert facts() == [stored.SHARED_FACT, stored.PRIVATE_FACT]


def test_the_binds_the_job_and_its_usage_open(user):
    assert user.inside("cat ../data/mesh; touch ../data/mesh || echo refused").stdout == "cells\nrefused\n"
    (meter,) = (user.state / "usage").rglob("*_*_*")
    meter.touch()  # as if the job had run until now
    user.configure("[limits]\nmax_node_hours_per_day = 1\n")
    assert "max_node_hours_per_day" in user.inside("sbatch -t 60 --wrap true").stderr

    (user.project / "job.out").unlink()
    (request,) = user.state.glob("projects/*/jobs/*/request.json")
    job = f"exec {user.site.prefix}/current/python/bin/python3 -I -m ofa.slurm.job"
    install = {"OFA_ROOT": user.site.prefix, "OFA_IMAGE": user.site.prefix / "ofa.sif"}
    user.output(["sbatch", "--wait", f"--chdir={request.parent}", "--output=%j.log", "--wrap", job], **install)
    assert user.read("job.out") == "42\n"


def test_the_conversation_moves_out_of_scratch_and_outlasts_a_purge(user):
    (listed,) = json.loads(user.output("ofa chats --json"))
    assert listed["lasts"] and not list(user.state.rglob("conversations/*/*.jsonl"))
    shutil.rmtree(user.state)
    user.script_model({"echo": True}, vision=True, tokens=100_000)
    contents = [
        message.get("content", "")
        for message in json.loads(user.output("ofa --no-rag 'Go on' --resume"))["messages"][1:]
    ]
    assert all(any(question in text for text in contents) for question in stored.QUESTIONS)
