"""Checks an OpenFOAM dictionary or a whole case. Runs in the agent's container."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

from ofa.checks.environment import CheckEnvironment
from ofa.checks.openfoam.case import Case, find_case, read_dictionary
from ofa.checks.openfoam.decomposition import check_decomposition
from ofa.checks.openfoam.dictionary import FoamSyntaxError, parse
from ofa.checks.openfoam.patches import check_patches
from ofa.checks.openfoam.required import check_required
from ofa.checks.openfoam.trial import run_trial
from ofa.checks.registry import CaseRule, CheckDefinition
from ofa.checks.results import Finding, Result, collect_findings
from ofa.checks.syntax import SUFFIXES


def is_dictionary(path: Path, text: str) -> bool:
    return bool(re.search(r"(?m)^\s*FoamFile\s*\{", text)) and path.suffix not in (".m4", ".md", *SUFFIXES)


def check_dictionary(path: Path, environment: CheckEnvironment) -> Iterator[Result]:
    def findings() -> Iterator[Finding]:
        try:
            parse(read_dictionary(path, environment))
        except FoamSyntaxError as error:
            yield Finding(path, error.line, str(error))

    yield collect_findings("dictionary syntax", path, findings())


def check_case(folder: Path, environment: CheckEnvironment) -> Iterator[Result]:
    """Run the cheap checks, and OpenFOAM's own programs only if those pass."""
    case = Case(folder, environment)
    unread = f"Binary, too large or out of reach: {', '.join(case.unread)}." if case.unread else ""
    results = [
        Result("dictionary syntax", folder, case.syntax_errors, unread),
        collect_findings("required files and entries", folder, check_required(case)),
        collect_findings("patches", folder, check_patches(case)),
    ]
    if mismatches := list(check_decomposition(case)):
        results.append(Result("decomposition", folder, mismatches))
    yield from results
    if any(result.state == "failed" for result in results):
        yield Result("OpenFOAM's own programs", folder, [], "Mend the above first.")
    else:
        yield from run_trial(case, environment)


CHECK = CheckDefinition("OpenFOAM cases", is_dictionary, check_dictionary, CaseRule(find_case, check_case))
