"""Running the trials in order, and saying how each went."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from typing import NamedTuple

from ofa.common.errors import OfaError
from ofa.host.doctor.failure import Failed
from ofa.host.doctor.runner import Runner
from ofa.host.doctor.trials import Trials


class Check(NamedTuple):
    name: str
    ok: bool
    detail: str
    fix: str = ""

    def as_text(self) -> str:
        if self.detail == _NOT_TRIED:  # in one line, so that the real failure stands out
            return f"{'-':5} {self.name:10} {self.detail} {self.fix}"
        fix = f"\n{'':17}Fix: {self.fix}" if self.fix else ""
        return f"{'ok' if self.ok else 'FAIL':5} {self.name:10} {self.detail}{fix}"


_NOT_TRIED = "Not tried."
# Each trial, and the one that must have passed for it to mean anything.
_ORDER = {
    "settings": "",
    "runtime": "settings",
    "scratch": "settings",
    "image": "runtime",
    "fuse": "image",
    "namespaces": "fuse",
    "sandbox": "namespaces",
    "index": "fuse",
    "job": "sandbox",
    "model": "sandbox",
    "gpu": "model",
    "tools": "model",
}


def run_checks() -> Iterator[Check]:
    """Yield each trial's result. One that depends on a failed trial is not tried."""
    blocked_by: dict[str, str] = {}
    with contextlib.closing(Runner(os.environ)) as runner:
        trials = Trials(runner)
        for name, needed in _ORDER.items():
            if needed in blocked_by:
                blocked_by[name] = blocked_by[needed]
                yield Check(name, False, _NOT_TRIED, f"Mend {blocked_by[name]} first.")
                continue
            try:
                yield Check(name, True, getattr(trials, name)())
                continue
            except Failed as failure:
                yield Check(name, False, *failure.args)
            except (OfaError, OSError) as error:
                yield Check(name, False, *Failed.from_message(str(error)).args)
            blocked_by[name] = name
