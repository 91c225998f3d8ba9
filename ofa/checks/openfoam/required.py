"""Checks for the files and entries that a case cannot start without."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

from ofa.checks.openfoam.allrun import may_create
from ofa.checks.openfoam.case import Case
from ofa.checks.openfoam.conditions import intended_condition
from ofa.checks.openfoam.dictionary import Dictionary, Token, Value
from ofa.checks.results import CannotCheckError, Finding

# Where the forks differ, either name will do.
_VISCOSITY = "constant/transportProperties|constant/physicalProperties"
_TURBULENCE = "constant/turbulenceProperties|constant/momentumTransport"
_THERMO = "constant/thermophysicalProperties|constant/physicalProperties"
_BY_SOLVER = {
    "icoFoam|nonNewtonianIcoFoam": ("0/U", "0/p", _VISCOSITY),
    "(porousS|s)impleFoam|pimpleFoam|pisoFoam|incompressibleFluid": ("0/U", "0/p", _VISCOSITY, _TURBULENCE),
    "inter(Iso)?Foam|incompressibleVoF": ("0/U", "0/p_rgh", "constant/g", _TURBULENCE),
    "compressibleInter(DyM)?Foam|compressibleVoF": ("0/U", "0/p", "0/p_rgh", "0/T", "constant/g"),
    "(twoP|reactingTwoP|reactingMultip)haseEulerFoam|multiphaseEuler": (
        "0/p",
        "0/p_rgh",
        "constant/g",
        "constant/phaseProperties",
    ),
    "(rho|buoyant)(Simple|Pimple|Central)Foam|sonicFoam|fluid|shockFluid": ("0/U", "0/p", "0/T", _THERMO),
    "(reacting|rhoReacting|reactingParcel|fire|spray|Xi)Foam|multicomponentFluid|XiFluid": (
        "0/U",
        "0/p",
        "0/T",
        _THERMO,
    ),
    "laplacianFoam|scalarTransportFoam": ("0/T", _VISCOSITY),
    "potentialFoam": ("0/U",),
}
_BY_TURBULENCE_MODEL = {
    "kEpsilon|realizableKE|RNGkEpsilon|LaunderSharmaKE": ("0/k", "0/epsilon", "0/nut"),
    "kOmega|kOmegaSST": ("0/k", "0/omega", "0/nut"),
    "SpalartAllmaras(I?D?DES)?": ("0/nuTilda", "0/nut"),
    "kEqn|dynamicKEqn": ("0/k", "0/nut"),
}
_COMPONENTS = {"Scalar": 1, "Vector": 3, "SymmTensor": 6, "Tensor": 9}


def check_required(case: Case) -> Iterator[Finding]:
    for path, field in case.fields():
        yield from _check_field(path, field)
    for name in ("system/controlDict", "system/fvSchemes", "system/fvSolution"):
        if name in case.dictionaries and case.dictionaries[name].lacks("FoamFile"):
            yield Finding(case.paths[name], 1, "The FoamFile header is missing.")
    if case.control.lacks("deltaT"):
        yield Finding(case.paths["system/controlDict"], 1, "The entry deltaT is missing.")
    uncertainty = ""
    for name, finding in (*_missing_files(case), *_missing_includes(case)):
        if creators := [step for step in case.preparations if may_create(step, name)]:
            uncertainty = f"{name} is not there, but `{creators[0]}` may make it."
        else:
            yield finding
    if uncertainty:
        raise CannotCheckError(uncertainty)


def _missing_files(case: Case) -> Iterator[tuple[str, Finding]]:
    wanted = {"system/controlDict": "Every case"}
    has_fields = any(name.startswith("0/") for name in case.paths) and not case.has_regions
    # Meshing tools read the two as well, so hardly a case has one alone.
    has_one = bool(case.paths.keys() & {"system/fvSchemes", "system/fvSolution"}) and not case.has_regions
    if has_fields or has_one or case.solver.endswith(("Fluid", "VoF")):
        wanted |= dict.fromkeys(("system/fvSchemes", "system/fvSolution"), "The solver")
    if not case.has_regions and not (case.remeshing and not has_fields):
        wanted |= dict.fromkeys(_files_for(_BY_SOLVER, case.solver), case.solver)
    if _files_for(_BY_SOLVER, case.solver) and has_fields:
        for name in _TURBULENCE.split("|"):
            settings = case.dictionaries.get(name, Dictionary())
            kind = settings["simulationType"].word
            model = settings[kind].body["model"].word or settings[kind].body[f"{kind}Model"].word
            wanted |= dict.fromkeys(_files_for(_BY_TURBULENCE_MODEL, model), model)
    for names, needed_by in wanted.items():
        first, *others = names.split("|")
        if not case.paths.keys() & {first, *others}:
            also = "".join(f" The Foundation's versions call it {other}." for other in others)
            yield first, Finding(case.folder / first, 0, f"{needed_by} needs this file, and it is missing.{also}")


def _files_for(table: dict[str, tuple[str, ...]], name: str) -> tuple[str, ...]:
    return next((files for pattern, files in table.items() if re.fullmatch(pattern, name)), ())


def _missing_includes(case: Case) -> Iterator[tuple[str, Finding]]:
    for name, dictionary in case.dictionaries.items():
        for directive in (found for nested in dictionary.nested() for found in nested.directives):
            is_local = directive.key == "#include" and re.fullmatch(r"\w[\w./-]*", directive.word)
            if is_local and ".." not in directive.word:
                target = str(Path(name).parent / directive.word)
                if target not in case.paths and target.removesuffix(".orig") not in case.paths:
                    yield target, Finding(case.paths[name], directive.line, f"There is no {target} to include.")


def _check_field(path: Path, field: Dictionary) -> Iterator[Finding]:
    for key in filter(field.lacks, ("dimensions", "internalField", "boundaryField")):
        yield Finding(path, 1, f"The entry {key} is missing.")
    powers = field["dimensions"].items
    if powers and _are_numbers(powers) and len(powers) not in (5, 7):
        yield Finding(path, field["dimensions"].line, f"dimensions takes 7 powers, not {len(powers)}.")
    kind = re.sub("^[a-z]+|Field$", "", field["FoamFile"].body["class"].word)
    patches = field["boundaryField"].body.entries.values()
    for entry in (field["internalField"], *(patch.body["value"] for patch in patches)):
        match entry.values:
            case [Token("uniform"), value] if kind in _COMPONENTS:
                numbers: list[Value] = value if isinstance(value, list) else [value]
                if _are_numbers(numbers) and len(numbers) != _COMPONENTS[kind]:
                    yield Finding(path, entry.line, f"A {kind} has {_COMPONENTS[kind]} numbers, not {len(numbers)}.")
    for patch in patches:
        if patch.body.lacks("type"):
            yield Finding(path, patch.line, f"{patch.key} has no type.")
        elif intended := intended_condition(patch.body["type"].word):
            written = patch.body["type"]
            yield Finding(path, written.line, f"There is no condition {written.word}. Did you mean {intended}?")
        elif patch.body["type"].word == "fixedValue" and patch.body.lacks("value"):
            yield Finding(path, patch.line, f"{patch.key} is fixedValue, and has no value.")


def _are_numbers(values: list[Value]) -> bool:
    return all(isinstance(value, Token) and re.fullmatch(r"[-+]?[\d.]+(e[-+]?\d+)?", value.text) for value in values)
