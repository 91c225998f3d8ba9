"""Where conversations are kept, within their limit, and deleting them."""

import os
import shutil

import pytest

from ofa.agent.history import journal
from ofa.agent.history.conversation import Conversation
from ofa.common.errors import ConfigError
from ofa.config.paths import Paths
from ofa.storage.conversations import ChatStore, project_store, rebalance_chats


@pytest.fixture
def paths(tmp_path):
    return Paths.find({"HOME": str(tmp_path), "OFA_SCRATCH": str(tmp_path / "scratch")})


def save_chat(store, question, age=0, warn=pytest.fail):
    saved = journal.Journal(store, journal.new_conversation("code"), warn)
    Conversation("", saved).add_question(question)
    for file in store.find(saved.id).files:
        os.utime(file, (0, file.stat().st_mtime - age))
    return saved


def titles(store):
    return [(chat.describe()["title"][:3], chat.describe()["lasts"]) for chat in store.chats()]


def test_conversations_in_scratch_move_home_in_their_order_and_leave_their_undo_records(paths):
    one, two = project_store(paths, "one"), project_store(paths, "two")
    save_chat(ChatStore(one.scratch), "new", age=10)
    undo = save_chat(ChatStore(one.scratch), "old", age=20).folder / "undo"
    save_chat(ChatStore(two.scratch), "two")
    undo.mkdir()
    rebalance_chats(paths, pytest.fail)
    assert undo.is_dir() and not list(paths.scratch.rglob("*.jsonl"))
    shutil.rmtree(paths.scratch)
    assert (titles(one), titles(two)) == ([("new", True), ("old", True)], [("two", True)])


def test_past_the_limit_the_oldest_go_to_scratch_and_come_back_when_there_is_room(paths):
    store, warnings = project_store(paths, "one"), []
    new, old = (save_chat(store, name + "x" * 1000, age) for name, age in (("new", 10), ("old", 20)))
    for _ in range(2):
        rebalance_chats(paths, warnings.append, limit=2000)
    assert titles(store) == [("new", True), ("old", False)] and len(warnings) == 1
    assert journal.load(store, old.id).entries[0].core_text == "old" + "x" * 1000
    store.delete(new.id, in_use="")
    rebalance_chats(paths, pytest.fail, limit=2000)
    assert titles(store) == [("old", True)]


def test_an_unwritable_home_loses_nothing(paths):
    store, warnings = project_store(paths, "one"), []
    paths.conversations.mkdir(parents=True)
    store.persistent.touch()
    save_chat(store, "one", warn=warnings.append)
    rebalance_chats(paths, pytest.fail)
    assert titles(store) == [("one", False)] and "saved in scratch" in warnings[0]


def test_deleting_takes_the_undo_records_too_and_keeps_the_open_chat(paths):
    store = project_store(paths, "one")
    other, current = save_chat(store, "old"), save_chat(store, "new")
    (other.folder / "undo").mkdir(parents=True)
    for wanted, advice in ((current.id, "/clear"), ("../one", "not the id"), ("-", "not the id")):
        with pytest.raises(ConfigError, match=advice):
            store.delete(wanted, in_use=current.id)
    assert [chat.id for chat in store.delete("all", in_use=current.id)] == [other.id]
    assert titles(store) == [("new", True)] and not other.folder.exists()


def test_a_file_that_a_crash_left_empty_hides_nothing(paths):
    store = project_store(paths, "one")
    (store.persistent / save_chat(store, "one").id / "9.jsonl").touch()
    assert journal.load(store, "").title == "one"


def test_a_file_that_nfs_renamed_in_place_of_removing_it_is_written_again(paths):
    store = project_store(paths, "one")
    conversation = Conversation("", journal.Journal(store, journal.new_conversation("code"), pytest.fail))
    conversation.add_question("One.")
    (file,) = store.find("").files
    file.rename(file.with_name(".nfs0001"))
    conversation.add_question("Two.")
    assert journal.load(store, "").entries == conversation.entries


@pytest.mark.parametrize("damage", [b"\0" * 50 + b"\n", b"[]\n", b'{"entry": 1}\n', b"\xff\xfe\n", b"null\n"])
def test_damage_costs_only_the_rest_of_its_own_file(paths, capsys, damage):
    store = project_store(paths, "one")
    save_chat(store, "one")
    (file,) = store.find("").files
    file.write_bytes(file.read_bytes() + damage)
    file.with_name("9.jsonl").write_bytes(damage)
    assert [entry.core_text for entry in journal.load(store, "").entries] == ["one"]
    assert "is damaged" in capsys.readouterr().err


def test_a_purged_conversation_is_saved_again_whole(tmp_path):
    store = ChatStore(tmp_path / "chats")
    saved = journal.Journal(store, journal.new_conversation("code"), pytest.fail)
    conversation = Conversation("Rules.", saved)
    conversation.add_question("One.")
    shutil.rmtree(tmp_path / "chats")
    conversation.add_question("Two.")
    assert journal.load(store, "").entries == conversation.entries
    shutil.rmtree(tmp_path / "chats")
    assert saved.ensure_saved() and journal.load(store, "").entries == conversation.entries
