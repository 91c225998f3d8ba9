"""Checks that the fields' boundary conditions cover the mesh's patches."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from rapidfuzz.distance import OSA

from ofa.checks.openfoam.case import Case
from ofa.checks.openfoam.dictionary import Dictionary, Entry, Token, Value
from ofa.checks.results import CannotCheckError, Finding
from ofa.common.errors import did_you_mean

_CONSTRAINTS = {"empty", "wedge", "symmetry", "symmetryPlane", "cyclic", "cyclicAMI"}
_CONSTRAINT_DEFAULTS = "caseDicts/setConstraintTypes"


class Patch(NamedTuple):
    """A mesh patch's type, and the groups that it belongs to."""

    kind: str
    groups: list[str]


def check_patches(case: Case) -> Iterator[Finding]:
    yield from _misspelt_patches(case)
    if case.has_regions:
        raise CannotCheckError("The case has several regions.")
    patches = _mesh_patches(case)
    if patches is None or case.remeshing:
        yield from _compare_fields(case)
        cause = f"{case.remeshing[0]} may change the patches" if case.remeshing else "No mesh lists the patches"
        raise CannotCheckError(f"{cause}, so the fields were compared only with each other.")
    for path, field in case.fields():
        yield from _check_coverage(path, field["boundaryField"], patches)


def _mesh_patches(case: Case) -> dict[str, Patch] | None:
    """Return the mesh's patches by name, or None if they cannot be known without running something."""
    block_mesh = case.block_mesh
    # A mesh that is there may be older than its blockMeshDict, or may have been made from it by further tools.
    if built := case.dictionaries.get("constant/polyMesh/boundary"):
        patches = _patches_by_name(built[""].items)
        planned = _patches_by_name(block_mesh["boundary"].items) if block_mesh else None
        return patches if not block_mesh or (patches and planned and patches.keys() >= planned.keys()) else None
    if not block_mesh or any(re.match("system/(snappyHexMesh|createPatch|createBaffles)Dict", n) for n in case.paths):
        return None
    if "patches" in block_mesh.entries:  # the older form: type, name, faces
        words = [item.text for item in block_mesh["patches"].items if isinstance(item, Token)]
        return {name: Patch(kind, [kind]) for kind, name in zip(words[::2], words[1::2], strict=False)}
    return _patches_by_name(block_mesh["boundary"].items) if block_mesh["boundary"].items else None


def _patches_by_name(items: list[Value]) -> dict[str, Patch] | None:
    patches = {}
    for name, body in itertools.pairwise(items):
        if isinstance(name, Token) and name.text[0] in "$#":
            return None
        if isinstance(name, Token) and isinstance(body, Dictionary):
            listed = body["inGroups"]
            groups = [item.text for item in listed.items or listed.values if isinstance(item, Token)]
            patches[name.text] = Patch(body["type"].word, [*groups, body["type"].word])
    return patches


def _check_coverage(path: Path, boundary: Entry, patches: dict[str, Patch]) -> Iterator[Finding]:
    conditions = boundary.body
    known = {*patches, *(group for patch in patches.values() for group in patch.groups)}
    unknown_entries = {key: entry for key, entry in conditions.entries.items() if key not in known and key[:1] != '"'}
    for name, patch in patches.items():
        if own := conditions.entries.get(name):
            kind = own.body["type"].word
            if kind and _conflicts(kind, patch.kind) and own.body.lacks("patchType"):
                yield Finding(path, own.body["type"].line, f"{name} is {kind} here but {patch.kind} in the mesh.")
        elif not _is_covered(name, patch, conditions):
            candidates_for_typo = [
                entry for key, entry in unknown_entries.items() if key not in _CONSTRAINTS and key != "defaultFaces"
            ]
            if candidates_for_typo:
                advice = did_you_mean(candidates_for_typo[0].key, patches)
                yield Finding(
                    path,
                    candidates_for_typo[0].line,
                    f"{name} has no entry, and the mesh has no {candidates_for_typo[0].key}. {advice}",
                )
            else:
                yield Finding(path, boundary.line, f"The mesh's patch {name} has no entry in boundaryField.")


def _conflicts(condition: str, patch: str) -> bool:
    if patch in ("patch", "wall"):
        return condition in _CONSTRAINTS
    # Other conditions derive from the cyclic ones, as fan and fixedJump do.
    return patch in _CONSTRAINTS and not patch.startswith("cyclic") and not patch.startswith(condition)


def _is_covered(name: str, patch: Patch, conditions: Dictionary) -> bool:
    if patch.kind in ("", "empty") or _may_hold_anything(conditions):
        return True
    if conditions.directives and patch.kind not in ("patch", "wall", "mappedWall", "mappedPatch"):
        return True
    return any(_matches(key, alias) for key in conditions.entries for alias in (name, *patch.groups))


def _may_hold_anything(conditions: Dictionary) -> bool:
    sources = [directive.word for directive in conditions.directives]
    return conditions.is_partial and sources != [_CONSTRAINT_DEFAULTS]


def _matches(key: str, name: str) -> bool:
    if not key.startswith('"'):
        return key == name
    try:
        return bool(re.fullmatch(key.strip('"'), name))
    except re.error:  # POSIX has forms that Python lacks
        return True


def _misspelt_patches(case: Case) -> Iterator[Finding]:
    """Find misspelt patch names. OpenFOAM says nothing where a wildcard covers the patch that was meant."""
    words = {name: _words([text]) for name, text in case.texts.items()}
    for path, field in case.fields():
        own = field["boundaryField"].body.entries
        elsewhere = set().union(*(file_words for name, file_words in words.items() if case.paths[name] != path))
        named = {key for _, other in case.fields() for key in other["boundaryField"].body.entries}
        candidates = {*named, *(_mesh_patches(case) or ())} - own.keys()
        for key in sorted(key for key in own.keys() - elsewhere if key.isidentifier() and key != "wall"):
            near = sorted(name for name in candidates if OSA.distance(key.lower(), name.lower()) <= 1)
            if near and len(key) > 3 and not key[-1].isdecimal():
                yield Finding(path, own[key].line, f"No other file names a patch {key}. Did you mean {near[0]}?")


def _compare_fields(case: Case) -> Iterator[Finding]:
    """Find a patch that all other fields name and this one lacks, unless one of its groups may cover it."""
    boundaries = {path: field["boundaryField"] for path, field in case.fields()}
    for path, boundary in boundaries.items():
        conditions = boundary.body
        others = [other.body for other_path, other in boundaries.items() if other_path != path]
        if not others or _may_hold_anything(conditions):
            continue
        words = _words(text for name, text in case.texts.items() if case.paths[name] != path)
        own = [key for key in conditions.entries if not all(key in other.entries for other in others)]
        if any(key[:1] == '"' or key in words or key == "wall" or key.endswith("Group") for key in own):
            continue
        for name, entry in others[0].entries.items():
            is_plain = name[:1] != '"' and entry.body["type"].word not in (*_CONSTRAINTS, "processor", "overset")
            is_shared = is_plain and all(name in other.entries for other in others)
            if is_shared and not any(_matches(key, name) for key in conditions.entries):
                line = conditions[own[0]].line if own else boundary.line
                is_error = bool(own) or name in _words(text for n, text in case.texts.items() if n[0] != "0")
                yield Finding(path, line, f"Every other field has an entry for {name}, but not this one.", is_error)


def _words(texts: Iterable[str]) -> set[str]:
    return set(re.findall(r"[\w.-]+", " ".join(texts)))
