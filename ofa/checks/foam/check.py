"""The checks of one dictionary and of a whole case, cheapest first."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from ofa.checks.environment import CheckEnvironment
from ofa.checks.foam.case import Case, read_dictionary
from ofa.checks.foam.decomposition import wrong_decomposition
from ofa.checks.foam.dictionary import FoamSyntaxError, parse
from ofa.checks.foam.patches import patches_agree
from ofa.checks.foam.required import required
from ofa.checks.foam.trial import trial
from ofa.checks.results import Finding, Result, attempt


def check_dictionary(path: Path, bench: CheckEnvironment) -> Iterator[Result]:
    def findings() -> Iterator[Finding]:
        try:
            parse(read_dictionary(path, bench))
        except FoamSyntaxError as error:
            yield Finding(path, error.line, str(error))

    yield attempt("dictionary syntax", path, findings())


def check_case(folder: Path, bench: CheckEnvironment) -> Iterator[Result]:
    case = Case(folder, bench)
    unread = f"Binary, too large or out of reach: {', '.join(case.unread)}." if case.unread else ""
    results = [
        Result("dictionary syntax", folder, case.syntax_errors, unread),
        attempt("required files and entries", folder, required(case)),
        attempt("patches", folder, patches_agree(case)),
    ]
    if mismatches := list(wrong_decomposition(case)):
        results.append(Result("decomposition", folder, mismatches))
    yield from results
    if any(result.state == "failed" for result in results):
        yield Result("OpenFOAM's own programs", folder, [], "Mend the above first.")
    else:
        yield from trial(case, bench)
