"""When a turn is stopped for going round in circles."""

import pytest

from ofa.agent import events
from ofa.agent.conversation import Conversation
from ofa.agent.loop import Agent
from ofa.agent.tools.base import Arguments, Outcome, Tool
from ofa.model.backend import Delta, ToolCall


class Step(Arguments):
    name: str


class Caller:
    def __init__(self, steps):
        self._steps = iter(steps)

    def chat(self, messages, tools=(), schema=None):
        name = next(self._steps, None) if tools else None
        yield Delta(call=ToolCall("step", {"name": name})) if name else Delta("Done.")


@pytest.mark.parametrize(
    ("steps", "taken", "finished"),
    [("a" * 20, 4, False), ("ab" * 10, 5, False), ("abc" * 7, 6, False), ("1mt2mt3mt", 9, True)],
    ids=["one call", "two in turn", "three in turn", "edit, make and test again"],
)
def test_only_calls_that_bring_nothing_new_stop_a_turn(steps, taken, finished):
    shown = []
    tool = Tool("step", "", Step, lambda _: Outcome("the same", ""))
    assert Agent(Caller(steps), Conversation(""), [tool], None, shown.append).turn("Go.") == finished
    assert sum(isinstance(event, events.ToolStarted) for event in shown) == taken
