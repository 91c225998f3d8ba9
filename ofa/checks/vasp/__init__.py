"""Checks each VASP input by itself, and then whether they agree. Runs in the agent's container.

pymatgen is too large for the image, so it is asked only where the site has it.
"""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from ofa.checks.environment import CheckEnvironment, read_text
from ofa.checks.registry import CaseRule, CheckDefinition
from ofa.checks.results import CannotCheckError, Finding, Result, collect_findings
from ofa.checks.vasp.incar import check_incar, read_settings
from ofa.checks.vasp.structure import LayoutError, Structure, read_kpoints, read_poscar
from ofa.checks.vasp.tags import ONE_PER_SPECIES
from ofa.common.errors import suppress

INPUTS = ("INCAR", "POSCAR", "KPOINTS")
_TETRAHEDRA = ("-4", "-5", "-14", "-15")


def is_input(path: Path, _: str) -> bool:
    return path.name in INPUTS


def find_calculation(path: Path, environment: CheckEnvironment) -> Path | None:
    """Return the calculation's folder that the path is, or is an input of."""
    if path.name in (*INPUTS, "POTCAR"):
        return path.parent
    return path if set(INPUTS) & set(environment.list_folder(path)) else None


def check_input(path: Path, environment: CheckEnvironment) -> Iterator[Result]:
    def layout() -> Iterator[Finding]:
        try:
            (read_poscar if path.name == "POSCAR" else read_kpoints)(read_text(path, environment))
        except LayoutError as error:
            yield Finding(path, error.line, str(error))

    yield collect_findings("VASP input", path, check_incar(path, environment) if path.name == "INCAR" else layout())


def check_calculation(folder: Path, environment: CheckEnvironment) -> Iterator[Result]:
    present = environment.list_folder(folder)
    for name in INPUTS:
        if name in present:
            yield from check_input(folder / name, environment)
    yield collect_findings("INCAR, POSCAR and KPOINTS agree", folder, _check_agreement(folder, environment))
    yield collect_findings("order of species", folder, _check_species(folder, environment))


def _structure(folder: Path, environment: CheckEnvironment) -> Structure:
    try:
        return read_poscar(read_text(folder / "POSCAR", environment))
    except LayoutError:
        raise CannotCheckError("There is no sound POSCAR.") from None


def _check_agreement(folder: Path, environment: CheckEnvironment) -> Iterator[Finding]:
    path = folder / "INCAR"
    if "INCAR" not in environment.list_folder(folder):
        raise CannotCheckError("There is no INCAR.")
    incar = {setting.tag: setting for setting in reversed(list(read_settings(path, environment)))}
    structure = _structure(folder, environment)

    def is_on(tag: str) -> bool:
        return tag in incar and incar[tag].is_true

    atoms, species_count = sum(structure.counts), len(structure.counts)
    wanted = dict.fromkeys(ONE_PER_SPECIES, (species_count, f"one for each of POSCAR's {species_count} species"))
    per_atom = 3 if is_on("LSORBIT") or is_on("LNONCOLLINEAR") else 1
    wanted["MAGMOM"] = (per_atom * atoms, f"{per_atom} for each of POSCAR's {atoms} atoms")
    for tag, (length, meaning) in wanted.items():
        if tag in incar and incar[tag].length not in (0, length):
            yield Finding(path, incar[tag].line, f"{tag} has {incar[tag].length} values. It needs {meaning}.")
    if "KPOINTS" not in environment.list_folder(folder):
        if "KSPACING" not in incar:
            yield Finding(folder / "KPOINTS", 0, "With neither this nor KSPACING, the mesh is a coarse one.", False)
    elif (smearing := incar.get("ISMEAR")) and "".join(smearing.words[:1]) in _TETRAHEDRA:
        with suppress(LayoutError):  # reported with the file
            if read_kpoints(read_text(folder / "KPOINTS", environment)) == "line":
                yield Finding(path, smearing.line, "Tetrahedra need a mesh, and KPOINTS has lines. Set ISMEAR = 0.")


def _check_species(folder: Path, environment: CheckEnvironment) -> Iterator[Finding]:
    structure = _structure(folder, environment)
    if "POTCAR" not in environment.list_folder(folder):
        raise CannotCheckError("There is no POTCAR.")
    # It may be large, and its text is licensed, so only the titles are read.
    titles = environment.run(f"grep -a TITEL {shlex.quote(str(folder / 'POTCAR'))}").output
    potentials = re.findall(r"TITEL\s*=\s*\S+\s+([A-Z][a-z]?)", titles)
    if not potentials:
        raise CannotCheckError("POTCAR has no TITEL lines, or is a link that leads out of the sandbox.")
    if len(potentials) != len(structure.counts) or structure.species not in ([], potentials):
        named = " ".join(structure.species) or f"{len(structure.counts)} species"
        yield Finding(folder / "POSCAR", 6, f"POSCAR has {named}, but POTCAR has {' '.join(potentials)}.")


CHECK = CheckDefinition("VASP inputs", is_input, check_input, CaseRule(find_calculation, check_calculation))
