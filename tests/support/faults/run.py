"""One run: a workload, a fault at a seeded point in it, and the invariants' checks.

The point is a text on the screen and a delay after it, so it moves little with the machine's load.
"""

import contextlib
import random
import secrets
import threading
import time

from support.faults import invariants
from support.faults.catalogue import case_for_seed
from support.faults.machine import small_disk
from support.faults.terminal_session import TIMEOUT_SECONDS

_LONGEST_DELAY_SECONDS = 1.0


class Run:
    def __init__(self, user, seed):
        self.user = user
        self.random = random.Random(seed)
        self.token = secrets.token_hex(3)
        self.fault, workload = case_for_seed(seed)
        self.workload = workload(self)
        self.cause = self.fault.cause
        self.disk = user.home / self.fault.disk if self.fault.disk else None
        self.sessions, self.other_output, self.purges, self.ended_on_a_full_disk = [], [], [], []
        self.violations = []
        self.drop = threading.Event()
        self._trigger = self.random.choice(self.workload.trigger_texts())
        self._delay = _LONGEST_DELAY_SECONDS * self.random.random() ** (3 if self._trigger else 1)
        self._turns_until_repair = self.random.choice([1, 2, 3, 9])
        self._repair = None
        self._triggered, self._injected, self._finished = threading.Event(), threading.Event(), threading.Event()
        trigger = self._trigger.replace(self.token, "job") or "the start"
        self.title = f"Seed {seed}: {self.fault.name} in {workload.__name__}, {self._delay:.3f} s after {trigger!r}"

    @property
    def screen_text(self):
        return "\n".join([*(session.screen_text for session in self.sessions), *self.other_output])

    def observe_screen(self, screen_text):
        if self._trigger in screen_text:
            self._triggered.set()

    def is_injected(self):
        return self._injected.is_set() and not self.drop.is_set()

    def wait_until_injected(self):
        assert self._injected.wait(TIMEOUT_SECONDS), "harness: the fault was not injected"

    def needs_session_end(self):
        return self.fault.between_sessions and self._triggered.is_set() and not self.is_injected()

    def between_sessions(self):
        if self.needs_session_end() and self.fault.inject(self):
            self._injected.set()

    def after_session(self, session):
        if self._repair and self.fault.disk == "scratch":
            self.ended_on_a_full_disk.append(session)

    def repair_later(self, repair):
        self._repair = repair

    def after_turn(self):
        self._turns_until_repair -= bool(self._repair)
        if not self._turns_until_repair:
            self._repair_now()

    def perform(self):
        found = self.violations
        try:
            with small_disk(self.user, self.disk) if self.disk else contextlib.nullcontext():
                self.workload.prepare()
                self._work()
                found += invariants.leftovers(self)
                self._repair_now()
                found += self.workload.check()
                found += invariants.messages(self)
        except AssertionError as error:
            found.append(str(error))

    def _work(self):
        injector = threading.Thread(target=self._inject_when_triggered)
        injector.start()
        try:
            self.workload.work()
        finally:
            self._finished.set()
            self._triggered.set()
            injector.join()
        assert self.is_injected(), "harness: the fault was not injected"

    def _inject_when_triggered(self):
        self._triggered.wait()
        time.sleep(self._delay)
        while not self.fault.between_sessions and not self._finished.is_set():
            if self.fault.inject(self):
                return self._injected.set()
            time.sleep(0.05)
        return None

    def _repair_now(self):
        repair, self._repair = self._repair, None
        if repair:
            repair()
