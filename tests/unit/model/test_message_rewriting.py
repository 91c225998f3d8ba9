"""Rewriting a conversation for strict chat templates."""

import itertools
import re

from hypothesis import given
from hypothesis import strategies as st

from ofa.model import message_rewriting
from ofa.model.backend import (
    Message,
    ToolCall,
)


@st.composite
def conversations(draw):
    """In any order of roles, but each call has its result. Every text is unique."""
    messages, texts = [], (f"<{number}>" for number in itertools.count())
    for role in [*draw(st.lists(st.sampled_from(["system", "user", "assistant", "calls"]), max_size=8)), "user"]:
        if role == "calls":
            ids = draw(st.lists(st.sampled_from(["", "call_0", "abcdefghi"]), min_size=1, max_size=3))
            calls = tuple(ToolCall(next(texts), {}, each) for each in ids)
            messages.append(Message("assistant", next(texts) * draw(st.booleans()), calls))
            messages += [Message("tool", next(texts), answers=call) for call in calls]
        else:
            messages.append(Message(role, next(texts)))
    return messages


@given(conversations())
def test_any_conversation_gets_the_order_that_mistral_demands_and_loses_no_text(messages):
    result = message_rewriting.alternate_roles(messages)
    roles = "".join("c" if each.calls else each.role[0] for each in result)
    assert re.fullmatch("s?u((ct+)*au)*", roles)
    texts = [re.findall(r"<\d+>", "".join(each.content for each in side)) for side in (messages, result)]
    assert texts[0] == texts[1]
    assert [call for each in result for call in each.calls] == [call for each in messages for call in each.calls]


@given(conversations(), st.integers(0, 30))
def test_each_call_gets_its_own_id_which_later_messages_do_not_change(messages, length):
    result = list(message_rewriting.assign_call_ids(messages, message_rewriting.MISTRAL_ID))
    calls = [call for each in result for call in each.calls]
    assert [each.answers for each in result if each.answers] == calls
    assert len({call.id for call in calls if re.fullmatch("[A-Za-z0-9]{9}", call.id)}) == len(calls)
    assert list(message_rewriting.assign_call_ids(messages[:length], message_rewriting.MISTRAL_ID)) == result[:length]
