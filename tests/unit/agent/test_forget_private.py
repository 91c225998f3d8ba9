"""A forgotten collection leaves nothing in saved conversations, and the rest of them stays."""

import os

import pytest

from ofa.agent.events import Plan
from ofa.agent.history import journal
from ofa.agent.history.conversation import Conversation
from ofa.agent.history.forget_private import forget_collections, quoted_collections
from ofa.config.paths import Paths
from ofa.knowledge.index.generations import collections_with_files
from ofa.knowledge.search.packing import fenced
from ofa.model.backend import Message, ToolCall
from ofa.storage.conversations import ChatStore, all_stores, project_store

NOTE = "The Zeta cryostat is refilled with helium on Tuesdays, from dewar K417 in the basement."
PRIVATE = fenced("private:läb/cold.md lines 1-1", NOTE)
OTHERS = "\n".join([fenced("private:läb-2/a.md", "Lasers need goggles."), fenced("slurm/a.html", "Use sbatch.")])


@pytest.fixture
def paths(tmp_path):
    return Paths.find({"HOME": str(tmp_path), "OFA_SCRATCH": str(tmp_path / "scratch")})


def start(store, saved=None):
    saved = saved or journal.new_conversation("code")
    recorder = journal.Journal(store, saved, pytest.fail)
    return recorder, Conversation("", recorder, saved.entries)


def on_disk(paths):
    return b"".join(file.read_bytes() for file in paths.home.rglob("*") if file.is_file()).decode()


@pytest.mark.parametrize("is_in_scratch", [False, True])
def test_passages_and_what_the_model_took_from_them_are_removed(paths, is_in_scratch):
    store = project_store(paths, "one")
    recorder, chat = start(ChatStore(store.scratch) if is_in_scratch else store)
    chat.add_question("When is the cryostat refilled?", f"{PRIVATE}\n{OTHERS}")
    read, echo = ToolCall("read_doc", {"source": "x"}, "1"), ToolCall("bash", {"command": "echo K417"}, "2")
    chat.add(Message("assistant", "Let me look.", (read, echo), thinking="It takes helium."))
    chat.add(Message("tool", PRIVATE, answers=read))
    chat.add(Message("tool", "K417", answers=echo))
    chat.set_plan(Plan(["Fetch dewar K417", "Report"], 0))
    chat.add(Message("assistant", "Somebody tops it up every week, namely on Tuesdays.\nSubmit jobs with sbatch."))
    (file,) = store.find("").files
    file.with_suffix(".0a1b.new").write_bytes(file.read_bytes()[:-200])
    with file.open("ab") as torn:
        torn.write(file.read_bytes().split(b"\n")[2][:300])
    os.utime(file, (5, 5))

    assert quoted_collections(all_stores(paths)) == {"läb", "läb-2"}
    assert forget_collections(all_stores(paths), ["läb"], []) == 1
    assert [word for word in ("Zeta", "helium", "Tuesdays", "K417", "cold.md") if word in on_disk(paths)] == []
    saved = journal.load(store, recorder.id)
    assert [entry.message.content for entry in saved.entries] == [
        f"[forgotten]\n{OTHERS}\n\nWhen is the cryostat refilled?",
        "Let me look.",
        "[forgotten]",
        "[forgotten]",
        "[forgotten]\nSubmit jobs with sbatch.",
    ]
    assert saved.plan.steps == ["[forgotten]", "Report"] and file.stat().st_mtime == 5
    assert file.stat().st_mode & 0o777 == 0o600


def test_a_quotation_is_removed_although_its_passage_was_dropped_and_other_conversations_are_untouched(paths):
    store = project_store(paths, "one")
    _, quoting = start(store)
    quoting.add_question("When?")
    quoting.add(Message("assistant", f"Your notes say:\n> {NOTE}"))
    other, unrelated = start(store)
    unrelated.add_question("What is helium?", OTHERS)
    unrelated.add(Message("assistant", "Helium cools a cryostat."))
    before = store.find(other.id).files
    assert forget_collections([store], ["läb"], [f"# Cold\n{NOTE}\nMore."]) == 1
    assert "K417" not in on_disk(paths) and "Your notes say" in on_disk(paths)
    assert [each.st_ino for each in store.find(other.id).files.values()] == [each.st_ino for each in before.values()]


def test_a_copy_of_the_file_itself_is_removed_and_the_question_stays(paths):
    store = project_store(paths, "one")
    _, chat = start(store)
    chat.add_question("What does cold.md say?", f'<file path="cold.md">\n{NOTE}\nDoor code 4471\n</file>')
    chat.add(Message("assistant", "It is 4471."))
    forget_collections([store], ["läb"], [f"{NOTE}\nDoor code 4471"])
    assert "4471" not in on_disk(paths) and "K417" not in on_disk(paths)
    assert journal.load(store, "").entries[0].message.content.endswith("</file>\n\nWhat does cold.md say?")


def test_open_chats_do_not_write_it_back(paths):
    store = project_store(paths, "one")
    first, chat = start(store)
    chat.add_question("When?", PRIVATE)
    second, resumed = start(store, journal.load(store, first.id))
    forget_collections([store], ["läb"], [])
    for recorder, conversation in ((first, chat), (second, resumed)):
        conversation.add(Message("assistant", "On Tuesdays."))
        conversation.rewrite(conversation.entries)
        recorder.ensure_saved()
        assert recorder.is_outdated and "Tuesdays" not in on_disk(paths)
    again, chat = start(store, journal.load(store, first.id))
    chat.add_question("Next?")
    assert not again.is_outdated and [each.core_text for each in journal.load(store, "").entries] == ["When?", "Next?"]


def test_unfinished_and_damaged_collections_are_found(tmp_path):
    for folder in (".killed.work", ".unlinked.vab_1", "copied", "unrelated"):
        (tmp_path / folder).mkdir()
    (tmp_path / "copied/passages.sqlite").touch()
    (tmp_path / "purged").symlink_to(".purged.v1")
    assert collections_with_files(tmp_path) == {"killed", "unlinked", "copied", "purged"}
