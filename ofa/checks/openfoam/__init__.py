"""The checks of one dictionary and of a whole case, cheapest first."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

from ofa.checks.environment import CheckEnvironment
from ofa.checks.openfoam.case import Case, case_of, read_dictionary
from ofa.checks.openfoam.decomposition import wrong_decomposition
from ofa.checks.openfoam.dictionary import FoamSyntaxError, parse
from ofa.checks.openfoam.patches import patches_agree
from ofa.checks.openfoam.required import required
from ofa.checks.openfoam.trial import trial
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
    case = Case(folder, environment)
    unread = f"Binary, too large or out of reach: {', '.join(case.unread)}." if case.unread else ""
    results = [
        Result("dictionary syntax", folder, case.syntax_errors, unread),
        collect_findings("required files and entries", folder, required(case)),
        collect_findings("patches", folder, patches_agree(case)),
    ]
    if mismatches := list(wrong_decomposition(case)):
        results.append(Result("decomposition", folder, mismatches))
    yield from results
    if any(result.state == "failed" for result in results):
        yield Result("OpenFOAM's own programs", folder, [], "Mend the above first.")
    else:
        yield from trial(case, environment)


CHECK = CheckDefinition("OpenFOAM cases", is_dictionary, check_dictionary, CaseRule(case_of, check_case))
