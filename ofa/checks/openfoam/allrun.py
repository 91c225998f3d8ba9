"""Finds what a case's Allrun does before the solver starts, so that files it will create do not count as missing."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path

from ofa.checks.environment import CheckEnvironment, read_text

_STEP = re.compile(
    r"\brun(?:Application|Parallel)(?: +-(?:s|np|decomposeParDict) +\S+| +-\S+| +\$decomp\w+)* +(\S+)(.*)"
    r"|(?:^|&&|\()[ \t]*\\?(\.{1,2}/[^\s)]+|\w+/All\S+|cp|mv|ln|m4|sed|cloneCase|foamDictionary|foamGet"
    r"|[a-z]\w*(?:Mesh|Foam|Patch)\w*)(?=[\s)])(.*)",
    re.MULTILINE,
)
_SOLVER = re.compile(r"\W*(getApplication|application|foamRun|foamMultiRun)\W*")
_CHANGES_NOTHING = re.compile(r"(checkMesh|renumberMesh|decomposePar|redistributePar|reconstructPar\w*|foamTo\w+) .*")
_RESTORES_FIELDS = re.compile(r"(cp|mv) (-\w+ )*0(\S*)\.orig 0\3 *")
_COPIES_A_SURFACE = re.compile(r"cp .*(triSurface|geometry)\S* *")
_KEEPS_PATCHES = re.compile(r"set\w+|topoSet|createZones|refine\w*Mesh|potentialFoam|transformPoints|\w+Initialise")
_WRITES_ONLY_THE_MESH = re.compile(r"\w*(Mesh|Patch|Baffles|Couples|Edges|Set|Zones)\b.*|surface\w+|set(?!up)\w+")
_FILE_COMMANDS = ("cp", "mv", "ln", "m4", "sed", "foamDictionary", "foamGet")
_SCRIPTS = ("Allmesh", "Allrun.pre", "Allrun")
_SCRIPT_DEPTH = 2


def preparations(folder: Path, solver: str, environment: CheckEnvironment) -> list[str]:
    """Return the steps that prepare the case, other than a plain blockMesh."""
    if scripts := [name for name in _SCRIPTS if name in environment.list_folder(folder)]:
        steps = (step for name in scripts for step in _steps(folder / name, environment, _SCRIPT_DEPTH))
        return list(dict.fromkeys(takewhile(lambda step: step != solver and not _SOLVER.fullmatch(step), steps)))
    return [  # one of several cases that a script above them puts together
        f"{parent.name}/Allrun"
        for parent in folder.parents[:2]
        if "Allrun" in environment.list_folder(parent) and folder.name in read_text(parent / "Allrun", environment)
    ]


def keeps_patches(step: str) -> bool:
    """Return whether a step is known to leave the mesh's patches as they are."""
    return bool(_KEEPS_PATCHES.fullmatch(step))


def may_write_inputs(step: str) -> bool:
    """Return whether a step may write fields or dictionaries, and not only the mesh."""
    return not (keeps_patches(step) or _WRITES_ONLY_THE_MESH.fullmatch(step)) or step.startswith(("dsmc", "md"))


def may_create(step: str, name: str) -> bool:
    """Return whether a step may create the named file of the case."""
    command, _, operands = step.partition(" ")
    if command not in _FILE_COMMANDS:
        return may_write_inputs(step) and not (name.startswith("system/") and command.endswith(("Foam", "/Allrun")))
    folder, _, file = name.rpartition("/")
    target = rf"(?<![\w.])({re.escape(file)}|{re.escape(folder)}/?|\.|\$\S+)(\s|$)"
    return bool(re.search(target, operands.replace('"', "").split(" ", command in ("cp", "mv", "m4", "sed"))[-1]))


def _steps(script: Path, environment: CheckEnvironment, depth: int) -> Iterator[str]:
    code = re.sub(r"(?m)(^|\s)#.*", "", read_text(script, environment)).replace("\\\n", " ")
    for program, options, command, operands in _STEP.findall(f"{code}\n"):
        step, rest = program or command, " ".join((options or operands).split())
        if step.startswith("./") and depth and step[2:] in environment.list_folder(script.parent):
            yield from list(_steps(script.parent / step, environment, depth - 1)) or [step]
        elif step == "blockMesh":
            if rest.startswith("-"):
                yield f"{step} {rest}"
        elif not any(
            pattern.fullmatch(f"{step} {rest}") for pattern in (_CHANGES_NOTHING, _RESTORES_FIELDS, _COPIES_A_SURFACE)
        ):
            yield f"{step} {rest}" if step in _FILE_COMMANDS else step
