"""Answering the commands that only read, at a limited rate, so that a loop cannot overload Slurm's controller."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Sequence
from typing import NamedTuple

from ofa.common.errors import SlurmError
from ofa.slurm.broker.caller import Caller
from ofa.slurm.broker.context import BrokerContext
from ofa.slurm.broker.listings import query_operands
from ofa.slurm.broker.own_files import View, own_files_view
from ofa.slurm.grammar import Grammar, Setting, checked
from ofa.slurm.options import QUERY_VARIABLES

BURST = 100
PER_SECOND = 2.0
_FRESH_SECONDS = 1.0


class _CachedAnswer(NamedTuple):
    key: tuple[object, ...]
    time: float
    status: int
    stdout: str
    stderr: str


class RateLimiter:
    """Lets a burst of calls through at once, and later ones at a steady rate."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._next_turn = 0.0

    def is_slowed(self) -> bool:
        """Return whether the burst is used up, so that a call would have to wait."""
        return self._next_turn > time.monotonic()

    def wait_turn(self, caller: Caller) -> None:
        with self._lock:
            now = time.monotonic()
            turn = max(self._next_turn, now - BURST / PER_SECOND)
            self._next_turn = turn + 1 / PER_SECOND
        if turn > now and caller.has_disconnected(turn - now):
            raise SlurmError("the caller left while its request waited its turn.")


class Queries:
    """Runs read-only commands. Once the rate limit applies, it reuses an answer that is under a second old."""

    def __init__(self, broker: BrokerContext) -> None:
        self._broker = broker
        self._rate_limiter = RateLimiter()
        self._last: _CachedAnswer | None = None

    def run(self, caller: Caller, grammar: Grammar, settings: Sequence[Setting], operands: Sequence[str]) -> int:
        """Carry out a command that has no way to change anything, or that is held to its listings."""
        checked_operands = query_operands(caller.command, operands)
        if caller.command == "seff" and not self._broker.slurm.has("seff"):
            from ofa.slurm.broker.seff import seff

            self._rate_limiter.wait_turn(caller)
            return seff(self._broker.slurm, caller, dict(settings), checked_operands)
        view = own_files_view(self._broker.context, caller.command, settings, _variables(caller))
        return self.answer(caller, [*grammar.arguments(view.settings), *checked_operands], view)

    def answer(self, caller: Caller, arguments: Sequence[str], view: View | None = None) -> int:
        """Run a command whose arguments have been checked, pass on what it prints, and return its status."""
        view = view or own_files_view(self._broker.context, caller.command, [], _variables(caller))
        key = (self._broker.all_queue_changes(), caller.command, *arguments, *view.variables.items())
        answer = self._last
        fresh = answer and answer.key == key and time.monotonic() - answer.time < _FRESH_SECONDS
        if not (answer and fresh and self._rate_limiter.is_slowed()):
            self._rate_limiter.wait_turn(caller)
            is_repeat = answer is not None and answer.key == key
            result = self._broker.slurm.run(caller.command, arguments, polling=is_repeat, variables=view.variables)
            stdout, stderr = os.fsdecode(result.stdout), os.fsdecode(result.stderr)
            answer = self._last = _CachedAnswer(key, time.monotonic(), result.returncode, stdout, stderr)
        caller.write(view.rewrite(answer.stdout), answer.stderr)
        return answer.status


def _variables(caller: Caller) -> dict[str, str]:
    """Return those of the caller's variables that shape this command's answer."""
    prefixes = (f"{caller.command.upper()}_", "SLURM_")
    return {
        name: checked(name, value_type, caller.environment[name])
        for name, value_type in QUERY_VARIABLES.items()
        if name.startswith(prefixes) and name in caller.environment
    }
