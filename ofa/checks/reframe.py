"""Checks ReFrame tests by having ReFrame load and list them."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from ofa.checks.environment import CheckEnvironment, run_if_installed
from ofa.checks.registry import CheckDefinition
from ofa.checks.results import CannotCheckError, Finding, Result, collect_findings

_COMPLAINT = re.compile(r"^(?:WARNING: skipping|ERROR:) .*(?:\n(?!WARNING|ERROR|\[|Log file).+)*", re.MULTILINE)


def is_reframe_test(path: Path, text: str) -> bool:
    return path.suffix == ".py" and bool(re.search(r"(?m)^@(\w+\.)?simple_test\b", text))


def check_reframe_test(path: Path, environment: CheckEnvironment) -> Iterator[Result]:
    yield collect_findings("reframe --list", path, _list_tests(path, environment))


def _list_tests(path: Path, environment: CheckEnvironment) -> Iterator[Finding]:
    command = f"PYTHONDONTWRITEBYTECODE=1 reframe --nocolor --checkpath {shlex.quote(str(path))} --list"
    finished = run_if_installed("reframe", command, environment, f"load {path} with ReFrame")
    for complaint in _COMPLAINT.findall(finished.output):
        if "failed to load configuration" in complaint:
            raise CannotCheckError(complaint)
        location = re.search(rf"{re.escape(path.name)}:(\d+)", complaint)
        message = complaint.partition(": ")[2].replace("(rerun with '-v' for more information)", "")
        yield Finding(path, int(location[1]) if location else 0, " ".join(message.split()))
    if _COMPLAINT.search(finished.output):
        return
    if finished.status:
        raise CannotCheckError(finished.output.strip()[-400:])
    if "Found 0 check(s)" in finished.output:
        advice = "It loads, but lists no test for this system. See valid_systems and valid_prog_environs."
        yield Finding(path, 0, advice, is_error=False)


CHECK = CheckDefinition("ReFrame tests", is_reframe_test, check_reframe_test)
