"""Checks that decomposeParDict, the processor folders and a job script agree on the number of ranks.

These are warnings: a serial run reads none of them, and sbatch's command line can override a script.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from pathlib import Path

from ofa.checks.environment import CheckEnvironment
from ofa.checks.openfoam.case import Case
from ofa.checks.openfoam.dictionary import Token
from ofa.checks.results import Finding

_DICTIONARY = "system/decomposeParDict"
_CHOOSES_ITS_CASE = re.compile(
    r"(?m)decomposePar|redistributePar|Allrun|\s-case\s|\b(cd|pushd)\s+(?!\W*SLURM_SUBMIT_DIR\W*$)"
)


def check_decomposition(case: Case) -> Iterator[Finding]:
    """Compare decomposeParDict with itself and with the processor folders."""
    settings = case.dictionaries.get(_DICTIONARY)
    if settings is None or not (count := settings["numberOfSubdomains"]).word.isdecimal():
        return
    path, wanted, method = case.paths[_DICTIONARY], int(count.word), settings["method"].word
    divisions = settings[f"{method}Coeffs" if f"{method}Coeffs" in settings.entries else "coeffs"].body["n"]
    factors = [int(item.text) for item in divisions.items if isinstance(item, Token) and item.text.isdecimal()]
    if method in ("simple", "hierarchical") and len(factors) == 3 and math.prod(factors) != wanted:
        message = f"n gives {math.prod(factors)} subdomains, but numberOfSubdomains is {wanted}. Make them agree."
        yield Finding(path, divisions.line, message, is_error=False)
    if (subdomains := _count_processor_folders(case.top_names)) and subdomains != wanted:
        message = f"This asks for {wanted} subdomains, but the case is split into {subdomains}. Decompose it again."
        yield Finding(path, count.line, message, is_error=False)


def check_rank_count(script: Path, text: str, environment: CheckEnvironment) -> Iterator[Finding]:
    """Compare a job script's ranks with the decomposed case that it lies in, if it runs that case as it is."""
    code = re.sub(r"(?m)(^|[ \t])#.*", "", text)
    launches = list(re.finditer(r"(?m)^[ \t]*(?:srun|mpirun|mpiexec) (.*) -parallel\b", code))
    subdomains = (
        launches
        and not _CHOOSES_ITS_CASE.search(code)
        and _count_processor_folders(environment.list_folder(script.parent))
    )
    directives = " ".join(re.findall(r"(?m)^#SBATCH([^#\n]*)", text))
    for launch in launches if subdomains else ():
        if (ranks := _ranks(f"{directives} {launch[1]}")) and ranks != subdomains:
            message = (
                f"This starts {ranks} ranks, but the case is split into {subdomains}. OpenFOAM needs one for each part."
            )
            yield Finding(script, code.count("\n", 0, launch.start()) + 1, message, is_error=False)


def _count_processor_folders(names: list[str]) -> int:
    return sum(bool(re.fullmatch(r"processor\d+/", name)) for name in names)


def _ranks(options: str) -> int:
    """Return the number of ranks that the options ask for, or 0 if they are not plain numbers."""

    def last(names: str) -> int | None:
        values = re.findall(rf"\s(?:{names})[= ]*(\S+)", options)
        return (int(values[-1]) if values[-1].isdecimal() else 0) if values else None

    total = last("-np|-n|--ntasks(?!-)")
    return (last("-N|--nodes") or 0) * (last("--ntasks-per-node") or 0) if total is None else total
