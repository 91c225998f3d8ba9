"""Whether decomposeParDict, the processor folders and a job script agree on the number of ranks.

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


def wrong_decomposition(case: Case) -> Iterator[Finding]:
    settings = case.dictionaries.get(_DICTIONARY)
    if settings is None or not (count := settings["numberOfSubdomains"]).word.isdecimal():
        return
    path, wanted, method = case.paths[_DICTIONARY], int(count.word), settings["method"].word
    cuts = settings[f"{method}Coeffs" if f"{method}Coeffs" in settings.entries else "coeffs"].body["n"]
    factors = [int(each.text) for each in cuts.items if isinstance(each, Token) and each.text.isdecimal()]
    if method in ("simple", "hierarchical") and len(factors) == 3 and math.prod(factors) != wanted:
        message = f"n gives {math.prod(factors)} subdomains, but numberOfSubdomains is {wanted}. Make them agree."
        yield Finding(path, cuts.line, message, is_error=False)
    if (made := _subdomains_made(case.top)) and made != wanted:
        message = f"This asks for {wanted} subdomains, but the case is split into {made}. Decompose it again."
        yield Finding(path, count.line, message, is_error=False)


def wrong_rank_count(script: Path, text: str, environment: CheckEnvironment) -> Iterator[Finding]:
    """Of a job script that lies in a decomposed case, and runs that case as it is."""
    code = re.sub(r"(?m)(^|[ \t])#.*", "", text)
    launches = list(re.finditer(r"(?m)^[ \t]*(?:srun|mpirun|mpiexec) (.*) -parallel\b", code))
    made = launches and not _CHOOSES_ITS_CASE.search(code) and _subdomains_made(environment.list_folder(script.parent))
    directives = " ".join(re.findall(r"(?m)^#SBATCH([^#\n]*)", text))
    for launch in launches if made else ():
        if (ranks := _ranks(f"{directives} {launch[1]}")) and ranks != made:
            message = f"This starts {ranks} ranks, but the case is split into {made}. OpenFOAM needs one for each part."
            yield Finding(script, code.count("\n", 0, launch.start()) + 1, message, is_error=False)


def _subdomains_made(names: list[str]) -> int:
    return sum(bool(re.fullmatch(r"processor\d+/", name)) for name in names)


def _ranks(options: str) -> int:
    """0 where they are not written as plain numbers."""

    def last(names: str) -> int | None:
        values = re.findall(rf"\s(?:{names})[= ]*(\S+)", options)
        return (int(values[-1]) if values[-1].isdecimal() else 0) if values else None

    total = last("-np|-n|--ntasks(?!-)")
    return (last("-N|--nodes") or 0) * (last("--ntasks-per-node") or 0) if total is None else total
