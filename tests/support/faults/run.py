"""One run: a workload, a fault at a seeded point of it, and the checks.

The point is something that the screen shows, and a delay after it, so it moves little with the machine's load.
"""

import contextlib
import random
import secrets
import threading
import time

from support.faults import checks
from support.faults.catalogue import case_of
from support.faults.machine import small_disk
from support.faults.sitting import PATIENCE_SECONDS

_LONGEST_DELAY_SECONDS = 1.0


class Run:
    def __init__(self, user, seed):
        self.user = user
        self.random = random.Random(seed)
        self.token = secrets.token_hex(3)
        self.fault, workload = case_of(seed)
        self.workload = workload(self)
        self.cause = self.fault.cause
        self.disk = user.home / self.fault.disk if self.fault.disk else None
        self.sittings, self.told, self.purges, self.ended_on_a_full_disk = [], [], [], []
        self.violations = []
        self.drop = threading.Event()
        self._landmark = self.random.choice(self.workload.landmarks())
        self._delay = _LONGEST_DELAY_SECONDS * self.random.random() ** (3 if self._landmark else 1)
        self._turns_to_mend = self.random.choice([1, 2, 3, 9])
        self._mend = None
        self._reached, self._landed, self._over = threading.Event(), threading.Event(), threading.Event()
        landmark = self._landmark.replace(self.token, "job") or "the start"
        self.title = f"Seed {seed}: {self.fault.name} in {workload.__name__}, {self._delay:.3f} s after {landmark!r}"

    @property
    def said(self):
        return "\n".join([*(sitting.said for sitting in self.sittings), *self.told])

    def notice(self, said):
        if self._landmark in said:
            self._reached.set()

    def has_landed(self):
        return self._landed.is_set() and not self.drop.is_set()

    def wait_until_landed(self):
        assert self._landed.wait(PATIENCE_SECONDS), "harness: the fault did not land"

    def wants_a_break(self):
        return self.fault.between_sittings and self._reached.is_set() and not self.has_landed()

    def between_sittings(self):
        if self.wants_a_break() and self.fault.injure(self):
            self._landed.set()

    def after_sitting(self, sitting):
        if self._mend and self.fault.disk == "scratch":
            self.ended_on_a_full_disk.append(sitting)

    def mend_later(self, mend):
        self._mend = mend

    def after_turn(self):
        self._turns_to_mend -= bool(self._mend)
        if not self._turns_to_mend:
            self._mend_now()

    def perform(self):
        found = self.violations
        try:
            with small_disk(self.user, self.disk) if self.disk else contextlib.nullcontext():
                self.workload.prepare()
                self._work()
                found += checks.leftovers(self)
                self._mend_now()
                found += self.workload.check()
                found += checks.messages(self)
        except AssertionError as error:
            found.append(str(error))

    def _work(self):
        striking = threading.Thread(target=self._strike)
        striking.start()
        try:
            self.workload.work()
        finally:
            self._over.set()
            self._reached.set()
            striking.join()
        assert self.has_landed(), "harness: the fault did not land"

    def _strike(self):
        self._reached.wait()
        time.sleep(self._delay)
        while not self.fault.between_sittings and not self._over.is_set():
            if self.fault.injure(self):
                return self._landed.set()
            time.sleep(0.05)
        return None

    def _mend_now(self):
        mend, self._mend = self._mend, None
        if mend:
            mend()
