"""The findings and verdicts that checks report."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Literal, NamedTuple

from ofa.common.errors import OfaError

_MAX_FINDINGS = 20
_MAX_MESSAGE_CHARS = 600


class CannotCheckError(OfaError):
    """A check cannot be made here. That says nothing about the file."""


class Finding(NamedTuple):
    """An error or a warning at one line of a file."""

    path: Path
    line: int  # 0 where the whole file is meant, or is missing
    message: str
    is_error: bool = True


class Result(NamedTuple):
    """The verdict of one check on one file or case."""

    check: str
    subject: Path
    findings: list[Finding]
    reason: str = ""  # why the check was not made, or not to its end

    @property
    def state(self) -> Literal["passed", "failed", "not checked"]:
        if any(finding.is_error for finding in self.findings):
            return "failed"
        return "not checked" if self.reason else "passed"

    def as_json(self, display_path: Callable[[Path], str]) -> dict[str, Any]:
        findings = [
            {"path": display_path(path), "line": line, "level": "error" if is_error else "warning", "message": message}
            for path, line, message, is_error in self.findings
        ]
        about = {"check": self.check, "subject": display_path(self.subject)}
        return {**about, "state": self.state, "reason": self.reason, "findings": findings}

    def as_text(self, display_path: Callable[[Path], str]) -> str:
        verdict = f"{self.state}: {self.check}, {display_path(self.subject)}"
        lines = [f"{verdict}: {self.reason}" if self.reason else verdict]
        for path, line, message, is_error in self.findings:
            location = f"{display_path(path)}:{line}" if line else display_path(path)
            lines.append(f"  {location}: {message}" if is_error else f"  {location}: warning: {message}")
        return "\n".join(lines)


def collect_findings(check: str, subject: Path, findings: Iterable[Finding]) -> Result:
    """Run a generator of findings. If it raises CannotCheckError, keep the findings that came before."""
    found, reason = list[Finding](), ""
    try:
        for finding in findings:
            found.append(finding._replace(message=finding.message[:_MAX_MESSAGE_CHARS]))
    except CannotCheckError as error:
        reason = str(error)[:_MAX_MESSAGE_CHARS]
    errors_first = sorted(dict.fromkeys(found), key=lambda finding: not finding.is_error)
    return Result(check, subject, errors_first[:_MAX_FINDINGS], reason)
