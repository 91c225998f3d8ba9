"""Workloads that hold a conversation. Whenever ofa ends early, the person resumes it and goes on to the next part."""

import shlex
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from support.faults import checks
from support.faults.parts import Part, set_up
from support.faults.sitting import Sitting
from support.site import DEMO_MODEL

_SPARE_TURNS = 3  # for a fault that has found no victim yet


class Turn(NamedTuple):
    question: str
    reply: str
    sitting: Sitting
    began: float


class Chat:
    options = "--no-rag --approve all"
    letters = "A"

    def __init__(self, run):
        self.run = run
        self.parts = [Part(f"{letter}{number}", run.token) for letter in self.letters for number in (1, 2, 3)]
        self.finished = []  # the turns whose end the person saw

    def prepare(self):
        set_up(self.run.user, self.parts)

    def landmarks(self):
        """None is in the last part, which shows that work goes on."""
        return ["", *(landmark for part in self.parts[:2] for landmark in part.landmarks())]

    def work(self):
        self._converse(self.parts)

    def check(self):
        yield from checks.files(self.run.user, self.parts)
        yield from checks.jobs(self.run, self.parts)
        yield from checks.conversations(self.run, self.finished, self.parts)

    def went_well(self):
        replies = {turn.reply for turn in self.finished}
        return all(part.reply in replies and all(part.effects(self.run.user).values()) for part in self.parts)

    def after_turn(self, chat):
        """What else the person does at the prompt."""

    def _turns(self, parts):
        for part in parts:
            yield part.question, part.reply
        for number in range(_SPARE_TURNS):
            if not self.run.has_landed():
                yield f"Is there more ({number})?", parts[-1].reply

    def _command(self):
        resumes = len(self.letters) == 1 and checks.journals(self.run.user)
        return f"ofa {self.options}{' --resume' * bool(resumes)}"

    def _converse(self, parts):
        chat = None
        for question, reply in self._turns(parts):
            if chat is None or chat.has_ended:
                self.run.between_sittings()
                chat = Sitting(self.run, self._command())
                chat.prompt()
            began, before = time.monotonic(), len(chat.said)
            if not chat.has_ended and chat.say(question) and self._has_replied(chat.said[before:], reply):
                self.finished.append(Turn(question, reply, chat, began))
            self.after_turn(chat)
            self.run.after_turn()
            if self.run.wants_a_break():
                self._quit(chat)
        self._quit(chat)

    def _quit(self, chat):
        if not chat.has_ended:
            chat.say("quit")
            chat.finish()
        self.run.after_sitting(chat)

    def _has_replied(self, said, reply):
        return reply in said


class Tasks(Chat):
    def landmarks(self):
        return [landmark for landmark in super().landmarks() if not landmark.startswith("Do ")] + ["Resuming"]

    def work(self):
        for question, reply in self._turns(self.parts):
            self.run.between_sittings()
            began, task = time.monotonic(), Sitting(self.run, f"{self._command()} -- {shlex.quote(question)}")
            if task.finish() and reply in task.said:
                self.finished.append(Turn(question, reply, task, began))
            self.run.after_sitting(task)
            self.run.after_turn()


class TwoChats(Chat):
    """Both edit one file and add to one memory. The second starts at the fault's moment."""

    letters = "AB"

    def landmarks(self):
        return ["", "", "", *self.parts[0].landmarks()]

    def work(self):
        def second():
            self.run.wait_until_landed()
            self._converse(self.parts[3:])

        with ThreadPoolExecutor() as pool:
            other = pool.submit(second)
            self._converse(self.parts[:3])
            other.result()


class RealModel(Chat):
    """The small model cannot do the parts, so it only talks."""

    options = f"--no-rag --approve read-only --model {DEMO_MODEL}"

    def prepare(self):
        self.run.user.environment["OFA_NUM_PREDICT"] = "8"

    def landmarks(self):
        return ["", "Loading", "Do A1"]

    def check(self):
        user = self.run.user
        user.output("ofa stop")
        set_up(user, [])
        yield from checks.conversations(self.run, self.finished, [])

    def went_well(self):
        return len(self.finished) >= 2

    def _turns(self, parts):
        return ((question, "") for question, _ in super()._turns(parts[:2]))

    def _has_replied(self, said, reply):
        """Its replies are kept short, and one that is cut off is no fault's doing."""
        return "OFA_NUM_PREDICT" in said or "ofa:" not in said
