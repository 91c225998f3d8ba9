"""Tool calls for a model that has none."""

import json
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ofa.model.backend import Delta, Message, NoToolSupportError, ToolCall, ToolSpec, TransientModelError
from ofa.model.schema_fallback import SchemaFallback, call_schema

TOOLS = [ToolSpec("read", "Read a file.", {"type": "object", "properties": {"path": {"type": "string"}}})]
CALL = ToolCall("read", {"path": "a"})
CALL_TEXT = json.dumps({"action": "read", "arguments": {"path": "a"}})
QUESTION = [Message("system", "Rules."), Message("user", "Go.")]


class WithoutTools:
    def __init__(self, pieces, under_schema=CALL_TEXT):
        self.pieces, self.under_schema = pieces, under_schema
        self.requests = []

    def chat(self, messages, tools=(), schema=None):
        self.requests.append((list(messages), tools, schema))
        if tools:
            raise NoToolSupportError("no")
        yield from map(Delta, [self.under_schema] if schema else self.pieces)


def reply(model, messages=QUESTION):
    deltas = list(SchemaFallback(model).chat(messages, TOOLS))
    return "".join(delta.text for delta in deltas), [delta.call for delta in deltas if delta.call]


fragments = st.sampled_from(["{", "}", " ", "\n", '"', "act", "ion", '"action"', '{"action"', "é", "x"])


@settings(max_examples=300)
@given(st.lists(fragments, max_size=10).map("".join), st.lists(st.integers(0, 40), max_size=12))
def test_any_split_of_the_stream_gives_the_same_result(text, cuts):
    pieces = [text[start:end] for start, end in pairwise([0, *sorted(cuts), None])]
    whole, split, by_character = WithoutTools([text]), WithoutTools(pieces), WithoutTools(list(text))
    assert reply(split) == reply(whole) == reply(by_character)
    assert split.requests == whole.requests == by_character.requests


@pytest.mark.parametrize("text", ["int main() { return 0; }", '{"actions": 1}', 'ends with {"act', "{ \n"])
def test_an_answer_with_braces_is_passed_on_whole(text):
    assert reply(WithoutTools(list(text))) == (text, [])


def test_text_is_passed_on_before_the_reply_ends():
    pieces = iter(["One ", "two"])
    assert next(SchemaFallback(WithoutTools(pieces)).chat(QUESTION, TOOLS)).text == "One "
    assert list(pieces) == ["two"]


def test_a_call_that_starts_is_asked_for_again_under_the_schema():
    model = WithoutTools(["I will look. ", '{\n  "action": read(a', "never shown"])
    assert reply(model) == ("I will look. ", [CALL])
    messages, _, schema = model.requests[-1]
    assert schema == call_schema(TOOLS)
    assert "- read(path): Read a file." in messages[0].content
    assert messages[-2] == Message("assistant", "I will look. ")


def test_earlier_calls_and_results_become_plain_messages():
    model = WithoutTools(["Done."])
    reply(model, [*QUESTION, Message("assistant", "", (CALL,)), Message("tool", "text", answers=CALL)])
    expected = [Message("assistant", CALL_TEXT), Message("user", "Result of read:\ntext")]
    assert model.requests[-1][0][-2:] == expected


def test_the_model_is_shown_a_call_before_the_question():
    model = WithoutTools(["Done."])
    reply(model)
    *_, example, question = model.requests[-1][0]
    assert (example.role, json.loads(example.content)["action"], question) == ("assistant", "read", QUESTION[1])


def test_native_calls_are_tried_only_once():
    model = WithoutTools(["Hello."])
    backend = SchemaFallback(model)
    for _ in range(2):
        list(backend.chat(QUESTION, TOOLS))
    assert [bool(tools) for _, tools, _ in model.requests] == [True, False, False]


def test_a_call_cut_short_can_be_retried():
    with pytest.raises(TransientModelError, match="OFA_NUM_PREDICT"):
        reply(WithoutTools([CALL_TEXT], under_schema=CALL_TEXT[:-5]))
