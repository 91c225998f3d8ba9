"""What a check says."""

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
    path: Path
    line: int  # 0 where the whole file is meant, or is missing
    message: str
    is_error: bool = True


class Result(NamedTuple):
    check: str
    subject: Path
    findings: list[Finding]
    obstacle: str = ""  # why the check was not made, or not to its end

    @property
    def state(self) -> Literal["passed", "failed", "not checked"]:
        if any(finding.is_error for finding in self.findings):
            return "failed"
        return "not checked" if self.obstacle else "passed"

    def as_json(self, shown: Callable[[Path], str]) -> dict[str, Any]:
        findings = [
            {"path": shown(path), "line": line, "level": "error" if is_error else "warning", "message": message}
            for path, line, message, is_error in self.findings
        ]
        about = {"check": self.check, "subject": shown(self.subject)}
        return {**about, "state": self.state, "reason": self.obstacle, "findings": findings}

    def as_text(self, shown: Callable[[Path], str]) -> str:
        lines = [f"{self.state}: {self.check}, {shown(self.subject)}{f': {self.obstacle}' * bool(self.obstacle)}"]
        for path, line, message, is_error in self.findings:
            lines.append(f"  {shown(path)}{f':{line}' * bool(line)}: {'warning: ' * (not is_error)}{message}")
        return "\n".join(lines)


def collect_findings(check: str, subject: Path, findings: Iterable[Finding]) -> Result:
    """Run a generator of findings, keeping those that came before an obstacle."""
    found, obstacle = list[Finding](), ""
    try:
        for finding in findings:
            found.append(finding._replace(message=finding.message[:_MAX_MESSAGE_CHARS]))
    except CannotCheckError as error:
        obstacle = str(error)[:_MAX_MESSAGE_CHARS]
    errors_first = sorted(dict.fromkeys(found), key=lambda finding: not finding.is_error)
    return Result(check, subject, errors_first[:_MAX_FINDINGS], obstacle)
