"""The prompt that the model gets for a client's conversation."""

from types import SimpleNamespace

from ofa.model.backend import Message
from ofa.serve.prompts import ServedMode


def test_a_long_conversation_fits_the_window_and_seldom_changes_its_beginning():
    library = SimpleNamespace(search=lambda query, *_: (query.ljust(6000, "."), []))
    mode = ServedMode("Be brief.", str, lambda: library)
    history, prompt, changes = [], [], 0
    for number in range(100):
        history.append(Message("user", f"Which Slurm partition suits large memory job number {number}?"))
        earlier, prompt = prompt, next(mode.prompts(history, window=32768))
        changes += prompt[: len(earlier)] != earlier
        assert len(prompt[-1].content) > 6000 and sum(len(each.content) for each in prompt) < 3 * 32768
        history.append(Message("assistant", "That one."))
    assert changes <= 100 // 8
    assert list(mode.prompts(history, window=32768))[-1][1:] == history
