from hypothesis import given
from hypothesis import strategies as st

from ofa.agent.conversation import Conversation
from ofa.model.backend import Message, ToolCall

CALL = ToolCall("read", {})
BULK = "x" * 1000


def chat(*turns):
    """Each turn is (documents, the outputs of its calls)."""
    conversation = Conversation("Rules.")
    for number, (documents, outputs) in enumerate(turns):
        conversation.ask(f"question {number}", documents)
        for output in outputs:
            conversation.add(Message("assistant", "", (CALL,)))
            conversation.add(Message("tool", output, answers=CALL))
    return conversation


def contents(conversation):
    return [message.content for message in conversation.messages()]


def test_old_documents_go_first_then_old_turns_then_this_turns_documents():
    conversation = chat(("old", []), ("new", []))
    conversation.make_room()
    assert contents(conversation) == ["Rules.", "question 0", "new\n\nquestion 1"]
    assert conversation.make_room() == "the oldest turns"
    assert contents(conversation) == ["Rules.", "new\n\nquestion 1"]
    conversation.make_room()
    assert contents(conversation) == ["Rules.", "question 1"]
    assert conversation.make_room() is None


def test_the_output_of_the_users_own_command_cannot_block_every_question():
    conversation = Conversation("Rules.")
    conversation.add(Message("user", f"I ran `cat log`:\n{BULK}"))
    conversation.ask("question", "")
    assert conversation.make_room()
    assert contents(conversation) == ["Rules.", "question"]


def test_dropping_the_last_turn_keeps_the_others():
    conversation = chat(("", ["a"]), ("", ["b", "c"]))
    conversation.drop_last_turn()
    assert contents(conversation) == ["Rules.", "question 0", "", "a"]


sizes = st.sampled_from(["", "ok", BULK])


@given(st.lists(st.tuples(sizes, st.lists(sizes, max_size=3)), min_size=1, max_size=6))
def test_making_room_always_shrinks_and_keeps_rules_task_and_call_pairs(turns):
    conversation = chat(*turns)
    size = len("".join(contents(conversation)))
    while conversation.make_room():
        size, before = len("".join(contents(conversation))), size
        assert size < before
        messages = conversation.messages()
        assert messages[0].content == "Rules." and messages[1].role == "user"
        assert any(message.content.endswith(f"question {len(turns) - 1}") for message in messages)
        assert sum(len(each.calls) for each in messages) == sum(each.role == "tool" for each in messages)
    assert BULK not in "".join(contents(conversation))
