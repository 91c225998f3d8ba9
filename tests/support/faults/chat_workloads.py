"""Workloads that hold a conversation. Whenever ofa ends early, the user resumes it with the next work item."""

import shlex
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from support.faults import invariants
from support.faults.terminal_session import TerminalSession
from support.faults.work_items import WorkItem, set_up
from support.site import DEMO_MODEL

_EXTRA_TURNS = 3  # for a fault that has had no target yet


class FinishedTurn(NamedTuple):
    question: str
    reply: str
    session: TerminalSession
    began: float


class Chat:
    options = "--no-rag --approve all"
    letters = "A"

    def __init__(self, run):
        self.run = run
        self.items = [WorkItem(f"{letter}{number}", run.token) for letter in self.letters for number in (1, 2, 3)]
        self.finished = []  # the turns whose end the user saw

    def prepare(self):
        set_up(self.run.user, self.items)

    def trigger_texts(self):
        """Return the texts at which a fault may start. None is in the last item, which shows that work continues."""
        return ["", *(trigger for item in self.items[:2] for trigger in item.trigger_texts())]

    def work(self):
        self._converse(self.items)

    def check(self):
        yield from invariants.files(self.run.user, self.items)
        yield from invariants.jobs(self.run, self.items)
        yield from invariants.conversations(self.run, self.finished, self.items)

    def completed_all_work(self):
        replies = {turn.reply for turn in self.finished}
        return all(item.reply in replies and all(item.effects(self.run.user).values()) for item in self.items)

    def after_turn(self, chat):
        """Do whatever else the user does at the prompt."""

    def _turns(self, items):
        for item in items:
            yield item.question, item.reply
        for number in range(_EXTRA_TURNS):
            if not self.run.is_injected():
                yield f"Is there more ({number})?", items[-1].reply

    def _command(self):
        resumes = len(self.letters) == 1 and invariants.journals(self.run.user)
        return f"ofa {self.options}{' --resume' * bool(resumes)}"

    def _converse(self, items):
        chat = None
        for question, reply in self._turns(items):
            if chat is None or chat.has_ended:
                self.run.between_sessions()
                chat = TerminalSession(self.run, self._command())
                chat.prompt()
            began, before = time.monotonic(), len(chat.screen_text)
            if not chat.has_ended and chat.say(question) and self._has_replied(chat.screen_text[before:], reply):
                self.finished.append(FinishedTurn(question, reply, chat, began))
            self.after_turn(chat)
            self.run.after_turn()
            if self.run.needs_session_end():
                self._quit(chat)
        self._quit(chat)

    def _quit(self, chat):
        if not chat.has_ended:
            chat.say("quit")
            chat.finish()
        self.run.after_session(chat)

    def _has_replied(self, screen_text, reply):
        """Count a reply that was cut off too, since the test's token limit did that and not the fault."""
        return reply in screen_text


class Tasks(Chat):
    """The same conversation, as one `ofa "question"` command for each turn."""

    def trigger_texts(self):
        return [trigger for trigger in super().trigger_texts() if not trigger.startswith("Do ")] + ["Resuming"]

    def work(self):
        for question, reply in self._turns(self.items):
            self.run.between_sessions()
            began, task = time.monotonic(), TerminalSession(self.run, f"{self._command()} -- {shlex.quote(question)}")
            if task.finish() and reply in task.screen_text:
                self.finished.append(FinishedTurn(question, reply, task, began))
            self.run.after_session(task)
            self.run.after_turn()


class TwoChats(Chat):
    """Both edit one file and add to one memory. The second starts at the fault's moment."""

    letters = "AB"

    def trigger_texts(self):
        return ["", "", "", *self.items[0].trigger_texts()]

    def work(self):
        def second():
            self.run.wait_until_injected()
            self._converse(self.items[3:])

        with ThreadPoolExecutor() as pool:
            other = pool.submit(second)
            self._converse(self.items[:3])
            other.result()


class RealModel(Chat):
    """A chat with the real demo model. That cannot do the work items, so it only talks."""

    options = f"--no-rag --approve read-only --model {DEMO_MODEL}"

    def prepare(self):
        self.run.user.environment["OFA_NUM_PREDICT"] = "8"

    def trigger_texts(self):
        return ["", "Loading", "Do A1"]

    def check(self):
        user = self.run.user
        user.output("ofa stop")
        set_up(user, [])
        yield from invariants.conversations(self.run, self.finished, [])

    def completed_all_work(self):
        return len(self.finished) >= 2

    def _turns(self, items):
        return ((question, "") for question, _ in super()._turns(items[:2]))

    def _has_replied(self, screen_text, reply):
        """Its replies are kept short, and one that is cut off is no fault's doing."""
        return "OFA_NUM_PREDICT" in screen_text or "ofa:" not in screen_text
