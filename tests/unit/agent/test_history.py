"""Compacting a conversation to fit the context window, and saving it to disk."""

import json
import os
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ofa.agent import events
from ofa.agent.evidence import Evidence
from ofa.agent.history import journal
from ofa.agent.history.context_window import SUMMARISE, ContextWindow
from ofa.agent.history.conversation import Conversation, EntryKind
from ofa.agent.loop import AgentLoop
from ofa.agent.reply_strategy import NativeToolCalling
from ofa.agent.tools.base import Arguments, Tool, ToolResult
from ofa.agent.tools.toolbox import Toolbox
from ofa.common.errors import ConfigError
from ofa.model.backend import ContextFullError, Delta, Message, ToolCall, Usage
from ofa.storage.conversations import ChatStore

WINDOW = 4000
PLAN = events.Plan(["build", "run"], 1)
CALL = ToolCall("read", {"path": "é\ud800"}, "1")


class Step(Arguments):
    number: int
    size: int


class Chat:
    """A scripted chat whose server counts a token for every two characters, which is far from ofa's first guess."""

    def __init__(self, stated_window=WINDOW):
        self.requests, self.summaries, self.refusals, self.shown, self._steps = [], 0, 0, [], []
        self.conversation = Conversation("Rules.", plan=PLAN)
        self.conversation.add_skill("tidy", "Be tidy.")
        toolbox = Toolbox([Tool("step", "", Step, lambda arguments: ToolResult("x" * arguments.size, ""))])
        context = ContextWindow(self, lambda: toolbox.specs, lambda: stated_window, self.shown.append)
        evidence, caller = Evidence(list, str, lambda _: False, True, int), NativeToolCalling(self)
        self.agent = AgentLoop(lambda: caller, context, self.conversation, toolbox, evidence, self.shown.append)

    def turn(self, question, steps=(), documents=""):
        """Each step is the size of what the model says, and of its tool's output."""
        self._steps = list(steps)
        return self.agent.run_turn(question, lambda: documents)

    def chat(self, messages, tools=(), schema=None, sampling=None):
        tokens = len(json.dumps([[each.content, each.calls] for each in messages] + [tools])) // 2
        if tokens > WINDOW:
            self.refusals += 1
            raise ContextFullError("full")
        if messages[-1].content == SUMMARISE:
            self.summaries += 1
            yield Delta("My notes.")
            return
        self.requests.append(list(messages))
        if self._steps:
            said, size = self._steps.pop(0)
            yield Delta("w" * said, call=ToolCall("step", {"number": len(self.requests), "size": size}))
        else:
            yield Delta("Done.")
        yield Delta(usage=Usage(tokens, 1))


def text_of(messages):
    return "\n".join(message.content for message in messages)


def test_old_output_and_references_are_dropped_before_anything_is_summarised():
    chat = Chat()
    assert chat.turn("The task.", [(0, 1000)] * 12, documents="d" * 1000)
    last = text_of(chat.requests[-1])
    assert (chat.summaries, chat.refusals) == (0, 0)
    assert "ddd" not in last and "dropped to make room" in last and last.endswith("x" * 1000)
    rewrites = sum(later[: len(earlier)] != earlier for earlier, later in pairwise(chat.requests))
    assert rewrites == sum(isinstance(event, events.Notice) for event in chat.shown) <= 4


def test_a_summary_keeps_the_first_request_in_the_users_words():
    chat = Chat()
    for number in range(12):
        assert chat.turn(f"Request {number}.", [(1000, 10)] * 2)
    assert chat.summaries > 1 and chat.refusals == 0
    assert "- Request 0." in chat.requests[-1][1].content and "My notes." in chat.requests[-1][1].content


sizes = st.sampled_from([0, 10, 1500, 9000])


@settings(max_examples=60)
@given(
    st.lists(st.tuples(st.lists(st.tuples(sizes.filter((2000).__gt__), sizes), max_size=5), sizes), max_size=5),
    st.sampled_from([WINDOW, 10 * WINDOW]),
)
def test_every_request_has_the_rules_the_skill_the_task_the_plan_and_whole_calls(turns, stated_window):
    chat = Chat(stated_window)
    for number, (steps, documents) in enumerate(turns):
        chat.requests.clear()
        assert chat.turn(f"Task {number}.", steps, "d" * documents)
        for messages in chat.requests:
            text = text_of(messages)
            assert messages[0].content == "Rules." and "Be tidy." in text and f"Task {number}." in text
            assert "Earlier steps" not in text or "[x] build\n[ ] run" in text
            assert all(bool(one.calls) == bool(two.answers) for one, two in pairwise(messages))


def test_a_question_that_cannot_fit_is_refused_and_the_chat_goes_on():
    chat = Chat()
    assert [chat.turn(question) for question in ("One.", "long " * 5000, "Two.")] == [True, False, True]


def load(folder, wanted):
    return journal.load(ChatStore(folder), wanted)


def saved_chat(folder, mode="hpc", start=None, warn=pytest.fail):
    start = start or journal.new_conversation(mode)
    return Conversation("Rules.", journal.Journal(ChatStore(folder), start, warn), start.entries, start.plan)


def test_a_conversation_is_saved_step_by_step_for_its_owner_alone(tmp_path):
    conversation = saved_chat(tmp_path)
    assert list(tmp_path.iterdir()) == []
    conversation.add_question("Why?", "documents", [b"\x89PNG"])
    conversation.add(Message("assistant", "", (CALL,), thinking="hm"))
    conversation.add(Message("tool", "x" * 500, answers=CALL))
    conversation.set_plan(PLAN)
    assert load(tmp_path, "")[1:5] == ("hpc", "Why?", conversation.entries, PLAN)
    conversation.drop_last_turn()
    assert load(tmp_path, "").entries == []
    assert [file.stat().st_mode & 0o777 for file in tmp_path.glob("*/*")] == [0o600]


def test_a_file_cut_anywhere_gives_every_whole_step_and_a_result_for_every_call(tmp_path):
    conversation = saved_chat(tmp_path)
    conversation.add_question("Why?")
    (file,) = tmp_path.glob("*/*")
    start = file.stat().st_size
    conversation.add(Message("assistant", "", (CALL, CALL)))
    conversation.add(Message("tool", "x", answers=CALL))
    for size in range(file.stat().st_size, start - 1, -1):
        os.truncate(file, size)
        kinds = [entry.kind for entry in load(tmp_path, "").entries]
        assert kinds in (
            [EntryKind.QUESTION],
            [EntryKind.QUESTION, EntryKind.REPLY, EntryKind.OUTPUT, EntryKind.OUTPUT],
        )


@settings(max_examples=150)
@given(st.lists(st.tuples(st.sampled_from(["ask", "ask", "resume", "compact", "age"]), st.integers(0, 2)), max_size=16))
def test_windows_on_one_conversation_lose_no_turn_and_repeat_none(tmp_path_factory, steps):
    folder, asked = tmp_path_factory.mktemp("chats"), ["Both."]
    saved_chat(folder).add_question("Both.")
    windows = [saved_chat(folder, start=load(folder, "")) for _ in range(3)]
    for action, number in steps:
        if action == "resume":
            windows[number] = saved_chat(folder, start=load(folder, ""))
        elif action == "compact":
            windows[number].rewrite([entry.compacted() for entry in windows[number].entries])
        elif action == "age":  # so that the next session removes the files that it has read
            for file in folder.glob("*/*"):
                os.utime(file, (0, file.stat().st_mtime - 3600))
        else:
            asked.append(f"Question {len(asked)}.")
            windows[number].add_question(asked[-1], "documents")
            windows[number].add(Message("assistant", f"On {asked[-1]}"))
        said = [entry.core_text for entry in load(folder, "").entries]
        assert sorted(said[1::2]) == sorted(asked[1:]) and said[2::2] == [f"On {each}" for each in said[1::2]]


def test_a_call_that_ends_after_another_window_has_resumed_keeps_its_result(tmp_path):
    first = saved_chat(tmp_path)
    first.add_question("Run it.")
    first.add(Message("assistant", "", (CALL,)))
    saved_chat(tmp_path, start=load(tmp_path, "")).add_question("Meanwhile.")
    first.add(Message("tool", "42", answers=CALL))
    messages = [entry.message for entry in load(tmp_path, "").entries]
    assert "Meanwhile." in text_of(messages) and "42" in text_of(messages)
    assert all(bool(one.calls) == bool(two.answers) for one, two in pairwise(messages))


def test_many_sessions_do_not_each_leave_a_copy(tmp_path):
    saved_chat(tmp_path).add_question("First.")
    for number in range(5):
        for file in tmp_path.glob("*/*"):
            os.utime(file, (0, file.stat().st_mtime - 3600))
        saved_chat(tmp_path, start=load(tmp_path, "")).add_question(f"Question {number}.")
    assert len(list(tmp_path.glob("*/*"))) == 1 and len(load(tmp_path, "").entries) == 6


def test_a_conversation_is_chosen_by_id_and_a_wrong_id_or_format_is_explained(tmp_path):
    with pytest.raises(ConfigError, match="no saved conversation"):
        load(tmp_path, "")
    older = journal.new_conversation("code")
    saved_chat(tmp_path, start=older).add_question("Older.")
    saved_chat(tmp_path).add_question("Newer.")
    assert (load(tmp_path, "").title, load(tmp_path, older.id[-6:]).title) == ("Newer.", "Older.")
    with pytest.raises(ConfigError, match=f"{older.id} .* code  Older."):
        load(tmp_path, "../x")
    next((tmp_path / older.id).iterdir()).write_text('{"format": 2}\n')
    with pytest.raises(ConfigError, match="format 2"):
        load(tmp_path, older.id)


def test_a_chat_goes_on_while_it_cannot_be_saved_and_catches_up(tmp_path):
    warnings, folder = [], tmp_path / "conversations"
    folder.touch()
    conversation = saved_chat(folder, warn=warnings.append)
    conversation.add_question("One.")
    conversation.add_question("Two.")
    folder.unlink()
    conversation.add_question("Three.")
    assert len(warnings) == 1 and load(folder, "").entries == conversation.entries


def test_a_conversation_is_named_by_its_first_question(tmp_path):
    conversation = saved_chat(tmp_path)
    conversation.add_skill("tidy", "Keep things tidy.")
    conversation.add_question("Why does it crash?", "<doc>")
    conversation.add_question("And now?")
    saved = load(tmp_path, "")
    assert saved.title == "Why does it crash?" and saved.entries == conversation.entries
