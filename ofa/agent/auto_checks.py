"""Checking what the model has written, and giving it the findings."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable
from pathlib import Path

from ofa.checks.environment import CheckEnvironment
from ofa.checks.registry import Check, find_case_check, find_file_check
from ofa.checks.results import Result

type Report = Callable[[Result, Callable[[Path], str]], None]  # with how to show a path

MAX_REPAIRS = 3
_MAX_FILES_A_CALL = 10  # more than that were copied or unpacked, not written
_MAX_SETS = 3


def findings_for_model(results: Iterable[Result], shown: Callable[[Path], str]) -> str:
    return "\n".join(result.as_text(shown) for result in results if result.findings)


class AutoChecker:
    """A file is checked as soon as it is written. A case is checked whole once the model means to stop."""

    def __init__(
        self,
        bench: CheckEnvironment,
        kinds: Collection[str],
        last_changed: Callable[[], list[Path]],
        shown: Callable[[Path], str],
        report: Report,
    ) -> None:
        self._bench = bench
        self._kinds = kinds
        self._last_changed = last_changed
        self._shown = shown
        self._report = report
        self.start_turn()

    def start_turn(self) -> None:
        self._failing: dict[Check, list[Result]] = {}
        self._changed_sets: dict[Check, None] = {}
        self._demands: list[str] = []
        self.is_satisfied = True

    def after_call(self, *_: object) -> str:
        changed = self._last_changed()
        for path in changed:
            if len(self._changed_sets) < _MAX_SETS and (check := find_case_check(path, self._bench, self._kinds)):
                self._changed_sets[check] = None
        self._failing = {check: each for check, each in self._failing.items() if check.subject not in changed}
        written = list(filter(os.path.isfile, changed)) if len(changed) <= _MAX_FILES_A_CALL else []
        checks = filter(None, (find_file_check(path, self._bench, self._kinds) for path in written))
        findings = findings_for_model([result for check in checks for result in self._run(check)], self._shown)
        return findings and f"\n[ofa checked what was written]\n{findings}"

    def after_reply(self, _: str) -> str:
        """What the model must still mend; nothing once it has had its tries, or has let the findings stand."""
        # A file may have been mended through another, such as its header.
        for check in [*(each for each in self._failing if each.subject.is_file()), *self._changed_sets]:
            self._run(check)
        self._changed_sets, self.is_satisfied = {}, not self._failing
        findings = findings_for_model([each for results in self._failing.values() for each in results], self._shown)
        if not findings or findings in self._demands or len(self._demands) >= MAX_REPAIRS:
            return ""
        self._demands.append(findings)
        return f"ofa checked your work:\n{findings}\nMend this, or tell the user why it should stay as it is."

    def errors_in(self, path: Path) -> str:
        check = find_file_check(path, self._bench, self._kinds)
        results = check.run(self._bench) if check else ()
        return findings_for_model([each for each in results if each.state == "failed"], self._shown)

    def _run(self, check: Check) -> list[Result]:
        results = list(check.run(self._bench))
        if results != self._failing.pop(check, None):
            for result in results:
                self._report(result, self._shown)
        if any(result.state == "failed" for result in results):
            self._failing[check] = results
        return results
