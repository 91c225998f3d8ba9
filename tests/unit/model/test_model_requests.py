"""What the back ends make of a conversation, a tool's schema, a reply and an error."""

import itertools
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ofa.common.errors import ImagesRefusedError
from ofa.model import message_rewriting
from ofa.model.backend import (
    BadRequestError,
    ContextFullError,
    Delta,
    Message,
    NoToolSupportError,
    OutOfMemoryError,
    ToolCall,
    ToolSpec,
    TransientModelError,
)
from ofa.model.ollama.stream import strip_response_tags
from ofa.model.server_errors import server_error
from ofa.model.tool_schemas import flattened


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


def test_references_and_optional_types_are_written_out_even_in_a_schema_that_holds_itself():
    node = {"type": "object", "properties": {"kind": {"const": "leaf"}, "next": {"$ref": "#/$defs/Node"}}}
    root = {"anyOf": [{"$ref": "#/$defs/Node"}, {"type": "null"}], "description": "The tree."}
    tool = ToolSpec("grow", "", {"type": "object", "$defs": {"Node": node}, "properties": {"root": root}})
    inner = {"kind": {"enum": ["leaf"]}, "next": {"type": "object"}}
    expected = {"root": {"type": "object", "properties": inner, "description": "The tree."}}
    assert flattened(tool).parameters == {"type": "object", "properties": expected}


@given(st.sampled_from(["a < b", "<b>x</response>y", "<", ""]), st.booleans(), st.integers(1, 12))
def test_granites_tags_come_off_an_answer_however_it_is_cut(answer, is_framed, size):
    text = f"\n<response>{answer}</response>\n" if is_framed else answer
    deltas = (Delta(text[start : start + size]) for start in range(0, len(text), size))
    assert "".join(delta.text for delta in strip_response_tags(deltas)) == answer


QUOTED = "out of memory; image exceeds the context; does not support tools"


@pytest.mark.parametrize(
    ("status", "message", "kind"),
    [
        (500, f"error parsing tool call: raw='{QUOTED}', err=invalid character", TransientModelError),
        (500, f"Failed to parse input at pos 12: {QUOTED}", TransientModelError),
        (500, "Failed to parse tool call arguments as JSON: 'memory'", TransientModelError),
        (400, "Invalid schema for function 'memory'", BadRequestError),
        (500, "model requires more system memory (40.1 GiB) than is available (8.0 GiB)", OutOfMemoryError),
        (500, "llama runner process has terminated: cudaMalloc failed: out of memory", OutOfMemoryError),
        (500, "memory layout cannot be allocated with num_gpu = 99", OutOfMemoryError),
        (400, "the input length exceeds the context length", ContextFullError),
        (400, "request (9000 tokens) exceeds the available context size (8192 tokens)", ContextFullError),
        (400, "This model's maximum context length is 8192 tokens. However, you requested 9000", ContextFullError),
        (400, "The decoder prompt (length 9000) is longer than the maximum model length of 8192", ContextFullError),
        (400, '"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser', NoToolSupportError),
        (500, "tools param requires --jinja flag", NoToolSupportError),
        (500, "image input is not supported - hint: you may need to provide the mmproj", ImagesRefusedError),
        (400, "At most 0 image(s) may be provided in one prompt.", ImagesRefusedError),
    ],
)
def test_an_error_is_told_by_its_form_and_not_by_a_word_that_it_quotes(status, message, kind):
    assert type(server_error(status, message, has_images=True)) is kind


def test_a_request_without_images_has_none_to_refuse():
    assert type(server_error(400, "Invalid schema for function 'read_image'")) is BadRequestError
