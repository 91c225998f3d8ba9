"""Running the trials in order, and saying how each went."""

from __future__ import annotations

import argparse
import contextlib
import json
import os
from collections.abc import Iterator
from typing import NamedTuple

from ofa.common.errors import OfaError, printable
from ofa.host.doctor.failure import Failed
from ofa.host.doctor.runner import Runner
from ofa.host.doctor.trials import Trials


class Check(NamedTuple):
    name: str
    ok: bool
    detail: str
    fix: str = ""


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


def doctor(arguments: argparse.Namespace) -> int:
    checks = []
    for check in _checks():
        checks.append(check)
        if not arguments.json:
            print(printable(_as_text(check)), flush=True)
    ok = all(check.ok for check in checks)
    if arguments.json:
        print(json.dumps({"ok": ok, "checks": [check._asdict() for check in checks]}))
    return 0 if ok else 1


def _as_text(check: Check) -> str:
    if check.detail == _NOT_TRIED:  # in one line, so that the real failure stands out
        return f"{'-':5} {check.name:10} {check.detail} {check.fix}"
    fix = f"\n{'':17}Fix: {check.fix}" if check.fix else ""
    return f"{'ok' if check.ok else 'FAIL':5} {check.name:10} {check.detail}{fix}"


def _checks() -> Iterator[Check]:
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
