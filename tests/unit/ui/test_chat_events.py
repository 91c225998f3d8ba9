"""Events that arrive while the prompt is up."""

import asyncio

import pytest

from ofa.agent import events
from ofa.ui.chat import Chat


@pytest.mark.parametrize("event", [events.Status("Queued"), events.Notice("A job ended.")])
def test_an_event_that_comes_as_the_prompt_ends_is_still_shown(tmp_path, event):
    shown, loop = [], asyncio.new_event_loop()
    chat = Chat(shown.append, tmp_path / "history")
    loop.close()
    chat._prompt.app.loop, chat._prompt.app._is_running = loop, True
    chat.show(event)
    assert shown == [event]
