"""From a client's JSON to the model's prompt."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ofa.model.backend import Message
from ofa.serve.errors import ApiError, parse_body
from ofa.serve.request import ChatRequest

CALL = {"id": "c1", "type": "function", "function": {"name": "f", "arguments": '{"a": 1}'}}
FULL = {
    "model": "m",
    "messages": [
        {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:image/png;base64,iVBORw=="}}]},
        {"role": "assistant", "content": None, "tool_calls": [CALL]},
        {"role": "tool", "tool_call_id": "c1", "content": [{"type": "text", "text": "2"}]},
    ],
    "tools": [{"type": "function", "function": {"name": "f"}}, {"type": "function", "function": {"name": "g"}}],
    "tool_choice": {"type": "function", "function": {"name": "g"}},
    "response_format": {"type": "json_object"},
    "stop": "END",
    "max_tokens": 5,
    "seed": None,
    "user": "ignored",
}
anything = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["type", "url", "x"]), inner),
    max_leaves=4,
)


def parse_request(body):
    request = parse_body(ChatRequest, json.dumps(body).encode())
    return request.conversation(), request.callable_tools(), request.sampling(), request.reply_schema()


@st.composite
def damaged(draw, value):
    if not isinstance(value, dict | list) or draw(st.integers(0, 5)) == 0:
        return draw(anything)
    changed, key = value.copy(), draw(st.sampled_from(list(value if isinstance(value, dict) else range(len(value)))))
    changed[key] = draw(damaged(value[key]))
    return changed


def test_a_request_with_everything_is_understood():
    (picture, asked, answered), tools, sampling, schema = parse_request(FULL)
    assert picture.images == (b"\x89PNG",) and asked.calls == (("f", {"a": 1}, "c1"),)
    assert answered == Message("tool", "2", answers=asked.calls[0])
    assert [tool.name for tool in tools] == ["g"]
    assert (sampling, schema) == ({"stop": ["END"], "max_tokens": 5}, {"type": "object"})


@settings(max_examples=500)
@given(damaged(FULL))
def test_a_damaged_request_is_understood_or_gets_a_400(body):
    try:
        json.dumps(parse_request(body)[1:], allow_nan=False)
    except ApiError as error:
        assert error.status == 400 and error.response().body


@pytest.mark.parametrize(
    ("change", "param"),
    [
        ({"messages": []}, "messages"),
        ({"messages": FULL["messages"][2:]}, "messages.0.tool_call_id"),
        ({"tools": FULL["tools"][:1]}, "tool_choice"),
        ({"temperature": 3}, "temperature"),
        ({"n": 2}, "n"),
        ({"logprobs": True}, "logprobs"),
        ({"response_format": {"type": "json_schema"}}, "response_format"),
    ],
)
def test_a_refusal_names_the_field(change, param):
    with pytest.raises(ApiError) as refusal:
        parse_request({**FULL, **change})
    assert refusal.value.body["error"]["param"] == param
