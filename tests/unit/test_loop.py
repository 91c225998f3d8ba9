"""A turn, with a model that slips."""

from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ofa.agent import events, loop
from ofa.agent.conversation import Conversation
from ofa.agent.loop import Agent
from ofa.agent.slips import WithFoldedThinking
from ofa.agent.tools.base import Arguments, Outcome, Tool
from ofa.errors import ModelError
from ofa.model.backend import Delta, ToolCall

AS_TEXT = '{"name": "step", "arguments": {"name": "a"}}'


class Step(Arguments):
    name: str


def call(name):
    return Delta(call=ToolCall("step", {"name": name}))


class Chat:
    """Each reply is a list of deltas, among which an exception is raised."""

    def __init__(self, *replies):
        self._replies = iter(replies)
        self.requests, self.ran, self.shown = [], [], []
        tools = [Tool("step", "", Step, self._step)]
        self.agent = Agent(WithFoldedThinking(self), lambda: 10**6, Conversation(""), tools, None, self.shown.append)

    def _step(self, arguments):
        if arguments.name == "^C":
            raise KeyboardInterrupt
        self.ran.append(arguments.name)
        return Outcome("the same", "", images=(b"png",) * (arguments.name == "look"))

    def chat(self, messages, tools=(), schema=None):
        self.requests.append((list(messages), tools))
        for delta in next(self._replies, [Delta("Done.")]):
            if isinstance(delta, BaseException):
                raise delta
            yield delta


@pytest.mark.parametrize(
    ("steps", "taken", "finished"),
    [
        ("a" * 20, 4, False),
        ("ab" * 10, 5, False),
        ("abc" * 7, 6, False),
        ("1mt2mt3mt", 9, True),
        (list(map(str, range(200))), loop.MAX_STEPS, False),
    ],
    ids=["one call", "two in turn", "three in turn", "edit, make and test again", "no end"],
)
def test_only_calls_that_bring_nothing_new_or_the_step_limit_stop_a_turn(steps, taken, finished):
    chat = Chat(*([call(name)] for name in steps))
    assert chat.agent.turn("Go.") == finished
    assert len(chat.ran) == taken


def test_each_request_extends_the_last_even_when_a_turn_is_stopped():
    chat = Chat([call("b"), call("look")], *[[call("a")]] * 5)
    assert [chat.agent.turn(question) for question in ("One.", "Two.")] == [False, True]
    assert chat.ran[:3] == ["b", "look", "a"]
    for (earlier, earlier_tools), (later, later_tools) in pairwise(chat.requests):
        assert later[: len(earlier)] == earlier and later_tools == earlier_tools


@pytest.mark.parametrize("form", ["{}", "```json\n{}\n```", "<tool_call>\n{}\n</tool_call>", "[TOOL_CALLS] [{}]"])
def test_a_call_that_arrives_as_text_is_recovered(form):
    chat = Chat([Delta(form.format(AS_TEXT))])
    assert chat.agent.turn("Go.") and chat.ran == ["a"]


@pytest.mark.parametrize(
    ("text", "requests"),
    [
        (f"I will. {AS_TEXT}", 2),
        ("<tool_call>step(a", 2),
        (f"For example:\n```\n{AS_TEXT}\n```", 1),
        ('{"name": []}', 1),
    ],
)
def test_a_garbled_call_is_asked_for_again_and_an_example_is_left_alone(text, requests):
    chat = Chat([Delta(text)])
    assert chat.agent.turn("Go.") and (chat.ran, len(chat.requests)) == ([], requests)


@given(st.lists(st.integers(0, 70), max_size=8))
def test_thinking_is_folded_away_and_never_run_however_it_is_split(cuts):
    text = f"\n<think>{AS_TEXT}</think>An <think> answer."
    chat = Chat([Delta(text[start:end]) for start, end in pairwise([0, *sorted(cuts), None])])
    assert chat.agent.turn("Go.") and chat.ran == []
    reply = chat.agent.conversation.messages()[-1]
    assert (reply.thinking, reply.content) == (AS_TEXT, "An <think> answer.")


def test_a_reply_that_is_cut_short_or_interrupted_is_not_run():
    chat = Chat([call("a"), Delta(cut_short=True)], [call("b"), KeyboardInterrupt()])
    chat.agent.turn("One.")
    with pytest.raises(KeyboardInterrupt):
        chat.agent.turn("Two.")
    assert chat.ran == [] and not any(message.calls for message in chat.agent.conversation.messages())


def test_every_call_gets_a_result_after_ctrl_c():
    chat = Chat([call("a"), call("^C"), call("b")])
    with pytest.raises(KeyboardInterrupt):
        chat.agent.turn("Go.")
    told = [message.content for message in chat.agent.conversation.messages() if message.answers]
    assert told == ["the same", *["The user interrupted this call."] * 2] and chat.shown[-1] == events.Done(False)


def test_images_that_the_model_refuses_are_dropped_and_it_is_told():
    chat = Chat([call("look")], [ModelError("No vision.")])
    assert chat.agent.turn("Go.")
    assert [any(message.images for message in messages) for messages, _ in chat.requests] == [False, True, False]
    assert "could not be given" in chat.requests[-1][0][-1].content
