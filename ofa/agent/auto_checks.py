"""Running ofa's checks on what the model writes, and giving it the findings."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable
from pathlib import Path

from ofa.agent import events
from ofa.checks.environment import CheckEnvironment
from ofa.checks.registry import Check, find_case_check, find_file_check
from ofa.checks.results import Result

type Report = Callable[[Result, Callable[[Path], str]], None]  # takes a result, and the function that formats its paths

MAX_REPAIRS = 3
_MAX_FILES_PER_CALL = 10  # more than that were copied or unpacked, not written
_MAX_SETS = 3


def report_as_event(emit: events.Emit) -> Report:
    """Return a function that shows the user each check's result, as a Checked event."""

    def report(result: Result, display_path: Callable[[Path], str]) -> None:
        emit(events.Checked(**result.as_json(display_path), text=result.as_text(display_path)))

    return report


def findings_for_model(results: Iterable[Result], display_path: Callable[[Path], str]) -> str:
    """Format the results that have findings."""
    return "\n".join(result.as_text(display_path) for result in results if result.findings)


class AutoChecker:
    """A supervisor that checks each file as it is written, and a set of files (a case) before the turn ends."""

    def __init__(
        self,
        environment: CheckEnvironment,
        enabled_checks: Collection[str],
        last_changed: Callable[[], list[Path]],
        display_path: Callable[[Path], str],
        report: Report,
    ) -> None:
        self._environment = environment
        self._enabled_checks = enabled_checks
        self._last_changed = last_changed
        self._display_path = display_path
        self._report = report
        self.start_turn()

    def start_turn(self) -> None:
        self._failing: dict[Check, list[Result]] = {}
        self._changed_sets: dict[Check, None] = {}
        self._reported_findings: list[str] = []
        self.is_satisfied = True

    def after_call(self, *_: object) -> str:
        changed = self._last_changed()
        for path in changed:
            if len(self._changed_sets) < _MAX_SETS and (
                check := find_case_check(path, self._environment, self._enabled_checks)
            ):
                self._changed_sets[check] = None
        self._failing = {check: results for check, results in self._failing.items() if check.subject not in changed}
        written = list(filter(os.path.isfile, changed)) if len(changed) <= _MAX_FILES_PER_CALL else []
        checks = filter(None, (find_file_check(path, self._environment, self._enabled_checks) for path in written))
        findings = findings_for_model([result for check in checks for result in self._run(check)], self._display_path)
        return findings and f"\n[ofa checked what was written]\n{findings}"

    def after_reply(self, _: str) -> str:
        """Return what the model must still fix, or "" if it has used its tries or left the same findings twice."""
        # A file may have been fixed through another, such as its header.
        for check in [*(check for check in self._failing if check.subject.is_file()), *self._changed_sets]:
            self._run(check)
        self._changed_sets, self.is_satisfied = {}, not self._failing
        findings = findings_for_model(
            [result for results in self._failing.values() for result in results], self._display_path
        )
        if not findings or findings in self._reported_findings or len(self._reported_findings) >= MAX_REPAIRS:
            return ""
        self._reported_findings.append(findings)
        return f"ofa checked your work:\n{findings}\nMend this, or tell the user why it should stay as it is."

    def errors_in(self, path: Path) -> str:
        """Check one file without telling the user, and return the findings of the checks that fail."""
        check = find_file_check(path, self._environment, self._enabled_checks)
        results = check.run(self._environment) if check else ()
        return findings_for_model([result for result in results if result.state == "failed"], self._display_path)

    def _run(self, check: Check) -> list[Result]:
        """Run a check, and report its results unless they are the same as at its last failure."""
        results = list(check.run(self._environment))
        if results != self._failing.pop(check, None):
            for result in results:
                self._report(result, self._display_path)
        if any(result.state == "failed" for result in results):
            self._failing[check] = results
        return results
