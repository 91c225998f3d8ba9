"""The agent's loop, with a scripted model that makes mistakes."""

from itertools import pairwise
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ofa.agent import events, loop
from ofa.agent.evidence import Evidence
from ofa.agent.history.context_window import ContextWindow
from ofa.agent.history.conversation import Conversation
from ofa.agent.loop import AgentLoop
from ofa.agent.prompt.intent import Goal, Intent
from ofa.agent.reply_strategy import NativeToolCalling
from ofa.agent.tools.base import Arguments, Tool, ToolResult
from ofa.agent.tools.toolbox import Toolbox
from ofa.common.errors import ImagesRefusedError
from ofa.model.backend import Abilities, Delta, ToolCall, TransientModelError
from ofa.model.output_repair.thinking import ThinkTagParser

AS_TEXT = '{"name": "step", "arguments": {"name": "a"}}'


class Step(Arguments):
    name: str


def call(name):
    return Delta(call=ToolCall("step", {"name": name}))


class Chat:
    """Each reply is a list of deltas, among which an exception is raised. A step named x.txt changes that file."""

    def __init__(self, *replies, intent=Intent(), tool_choice=True):  # noqa: B008 (it is a tuple)
        self._replies = iter(replies)
        self._tool_choice = tool_choice
        self.requests, self.constraints, self.ran, self.shown, changed = [], [], [], [], []
        self._changed = changed
        model, toolbox = ThinkTagParser(self), Toolbox([Tool("step", "", Step, self._step)])
        evidence = Evidence(lambda: [changed.pop()] if changed else [], str, lambda _: False, True, lambda: 0)
        evidence.start_turn(intent)
        context = ContextWindow(model, lambda: toolbox.specs, lambda: 10**6, self.shown.append)
        caller = NativeToolCalling(model)
        self.agent = AgentLoop(lambda: caller, context, Conversation(""), toolbox, evidence, self.shown.append)

    def _step(self, arguments):
        if arguments.name == "^C":
            raise KeyboardInterrupt
        self.ran.append(arguments.name)
        self._changed += [Path(arguments.name)] * arguments.name.endswith(".txt")
        return ToolResult("the same", "", not arguments.name.startswith("fail"), (b"png",) * (arguments.name == "look"))

    def abilities(self):
        return Abilities(tool_choice=self._tool_choice)

    def chat(self, messages, tools=(), schema=None, sampling={}):  # noqa: B006 (it is only read)
        self.requests.append((list(messages), tools))
        self.constraints.append("schema" if schema else sampling.get("tool_choice"))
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
        ([f"fail {number}" for number in range(8)], 8, True),
        (list(map(str, range(200))), loop.MAX_STEPS, False),
    ],
    ids=["one call", "two in turn", "three in turn", "edit, make and test again", "debugging", "no end"],
)
def test_only_calls_that_bring_nothing_new_or_the_step_limit_stop_a_turn(steps, taken, finished):
    chat = Chat(*([call(name)] for name in steps))
    assert chat.agent.run_turn("Go.") == finished
    assert len(chat.ran) == taken


def test_each_request_extends_the_last_even_when_a_turn_is_stopped():
    chat = Chat([call("b"), call("look")], *[[call("a")]] * 5)
    assert [chat.agent.run_turn(question) for question in ("One.", "Two.")] == [False, True]
    assert chat.ran[:3] == ["b", "look", "a"]
    for (earlier, earlier_tools), (later, later_tools) in pairwise(chat.requests):
        assert later[: len(earlier)] == earlier and later_tools == earlier_tools


@pytest.mark.parametrize(
    "form", ["{}", "I will. {}", "```json\n{}\n```", "<tool_call>\n{}\n</tool_call>", "[TOOL_CALLS] [{}]"]
)
def test_a_call_that_arrives_as_text_is_recovered(form):
    chat = Chat([Delta(form.format(AS_TEXT))])
    assert chat.agent.run_turn("Go.") and chat.ran == ["a"]


@pytest.mark.parametrize(
    ("text", "requests"),
    [
        (f"I will call {AS_TEXT} next.", 2),
        ("<tool_call>step(a", 2),
        (f"For example:\n```\n{AS_TEXT}\n```", 1),
        ('{"name": []}', 1),
    ],
)
def test_a_garbled_call_is_asked_for_again_and_an_example_is_left_alone(text, requests):
    chat = Chat([Delta(text)])
    assert chat.agent.run_turn("Go.") and (chat.ran, len(chat.requests)) == ([], requests)


@given(st.lists(st.integers(0, 70), max_size=8))
def test_thinking_is_separated_from_the_reply_and_never_run_however_it_is_split(cuts):
    text = f"\n<think>{AS_TEXT}</think>An <think> answer."
    chat = Chat([Delta(text[start:end]) for start, end in pairwise([0, *sorted(cuts), None])])
    assert chat.agent.run_turn("Go.") and chat.ran == []
    reply = chat.agent.conversation.messages()[-1]
    assert (reply.thinking, reply.content) == (AS_TEXT, "An <think> answer.")


def test_a_reply_that_is_cut_short_or_interrupted_is_not_run():
    chat = Chat([call("a"), Delta(truncated=True)], [call("b"), KeyboardInterrupt()])
    assert not chat.agent.run_turn("One.")
    with pytest.raises(KeyboardInterrupt):
        chat.agent.run_turn("Two.")
    assert chat.ran == [] and not any(message.calls for message in chat.agent.conversation.messages())


def test_every_call_gets_a_result_after_ctrl_c():
    chat = Chat([call("a"), call("^C"), call("b")])
    with pytest.raises(KeyboardInterrupt):
        chat.agent.run_turn("Go.")
    told = [message.content for message in chat.agent.conversation.messages() if message.answers]
    assert told == ["the same", *["The user interrupted this call."] * 2] and chat.shown[-1] == events.Done(False)


def test_images_that_the_model_refuses_are_not_sent_but_stay_in_the_conversation():
    chat = Chat([call("look")], [ImagesRefusedError("No vision.")])
    assert chat.agent.run_turn("Go.")
    assert [any(message.images for message in messages) for messages, _ in chat.requests] == [False, True, False]
    assert "could not be given" in chat.requests[-1][0][-1].content
    assert any(message.images for message in chat.agent.conversation.messages())


def test_another_server_error_leaves_the_images_alone():
    chat = Chat([call("look")], [TransientModelError("Busy.")])
    assert chat.agent.run_turn("Go.") and any(message.images for message in chat.requests[-1][0])


def test_one_bad_batch_does_not_end_a_turn():
    chat = Chat([Delta(call=ToolCall("absent", {"n": number})) for number in range(5)], [call("a")])
    assert chat.agent.run_turn("Go.") and chat.ran == ["a"]


@pytest.mark.parametrize(
    ("tool_choice", "forced", "constraint"),
    [(True, call("a.txt"), "required"), (False, Delta('{"action": "step", "arguments": {"name": "a.txt"}}'), "schema")],
)
def test_a_model_that_only_describes_a_task_is_made_to_act(tool_choice, forced, constraint):
    chat = Chat([Delta("You should change it.")], [forced], intent=Intent(Goal.CHANGE), tool_choice=tool_choice)
    assert chat.agent.run_turn("Change it.") and chat.ran == ["a.txt"]
    assert chat.constraints == [None, constraint, None]


def test_a_model_that_acts_by_itself_is_left_alone():
    chat = Chat([call("a.txt")], intent=Intent(Goal.CHANGE))
    assert chat.agent.run_turn("Change it.") and chat.constraints == [None, None]
    assert chat.shown[-2] == events.Summary(["a.txt"], [], ["nothing was run with the change"], "")


@pytest.mark.parametrize("goal", [Goal.CHANGE, Goal.OPEN])
def test_a_claim_with_no_call_behind_it_is_no_success(goal):
    chat = Chat(*[[Delta("I have fixed the file.")]] * 9, intent=Intent(goal))
    assert not chat.agent.run_turn("Go.") and len(chat.requests) == 2
    assert chat.shown[-2].problem


def test_a_question_gets_one_plain_reply():
    chat = Chat([Delta("Let me explain. I'll be brief.")], intent=Intent(Goal.QUESTION))
    assert chat.agent.run_turn("What is it?") and chat.constraints == [None]
