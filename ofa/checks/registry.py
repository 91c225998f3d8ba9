"""Which checks a path gets."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from ofa.checks import amrex, job_script, quantum, reframe, syntax
from ofa.checks.environment import CheckEnvironment, text_of
from ofa.checks.foam.case import case_of
from ofa.checks.foam.check import check_case, check_dictionary
from ofa.checks.results import CannotCheckError, Result
from ofa.checks.vasp.check import INPUTS, check_calculation, check_input
from ofa.common.errors import suppress


class Check(NamedTuple):
    verifier: Callable[[Path, CheckEnvironment], Iterator[Result]]
    subject: Path

    def run(self, bench: CheckEnvironment) -> Iterator[Result]:
        try:
            yield from self.verifier(self.subject, bench)
        except CannotCheckError as error:
            yield Result("reading", self.subject, [], str(error))


def for_file(path: Path, bench: CheckEnvironment, kinds: Collection[str]) -> Check | None:
    """What can be said of the file alone, while others of its set may still be unwritten."""
    text = ""
    with suppress(CannotCheckError):  # the check that its name calls for meets this again
        text = text_of(path, bench)
    is_dictionary = re.search(r"(?m)^\s*FoamFile\s*\{", text) and path.suffix not in (".m4", ".md", *syntax.SUFFIXES)
    candidates = (
        ("job", job_script.is_job_script(path, text), job_script.check_job_script),
        ("openfoam", is_dictionary, check_dictionary),
        ("vasp", path.name in INPUTS, check_input),
        ("quantum", path.suffix == ".qasm", quantum.check_qasm),
        ("reframe", reframe.is_reframe_test(path, text), reframe.check_reframe_test),
        ("amrex", amrex.is_inputs(path, text), amrex.check_inputs),
        ("syntax", path.suffix in syntax.SUFFIXES or re.match(r"#!.*\b(ba)?sh\b", text), syntax.check_syntax),
    )
    return next((Check(verifier, path) for kind, fits, verifier in candidates if fits and kind in kinds), None)


def for_set(path: Path, bench: CheckEnvironment, kinds: Collection[str]) -> Check | None:
    """Of the case or the calculation that the path is, or is part of."""
    if "openfoam" in kinds and (case := case_of(path, bench)):
        return Check(check_case, case)
    if "vasp" in kinds and path.name in (*INPUTS, "POTCAR"):
        return Check(check_calculation, path.parent)
    if "vasp" in kinds and set(INPUTS) & set(bench.names(path)):
        return Check(check_calculation, path)
    return None
