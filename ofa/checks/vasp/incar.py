"""Checks the tags of an INCAR, and the types of their values."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from rapidfuzz.distance import OSA

from ofa.checks.environment import CheckEnvironment, read_text
from ofa.checks.results import CannotCheckError, Finding
from ofa.checks.vasp.tags import CHOICES, COMMON_TAGS, TYPES
from ofa.common.errors import suppress

REAL = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eEdD][-+]?\d+)?"
_FORMS = {"logical": r"\.?[TtFf]\S*", "integer": r"[-+]?\d+", "real": REAL, "list": rf"(\d+\*)?{REAL}"}
_WANTED = {"logical": ".TRUE. or .FALSE.", "integer": "a whole number", "real": "a number", "list": "numbers"}
_LIST_TAGS_COMMAND = "python3 -c 'from pymatgen.io.vasp import Incar; print(*Incar.INCAR_PARAMS)'"


class Setting(NamedTuple):
    """One tag's assignment."""

    tag: str
    line: int
    words: list[str]  # VASP reads as many as it needs, so a remark may follow

    @property
    def is_true(self) -> bool:
        return "".join(self.words).lstrip(".").upper().startswith("T")

    @property
    def length(self) -> int:
        """Return the number of values in a list, in which 4*0.6 counts as four."""
        length = 0
        for word in self.words:
            if not (match := re.fullmatch(rf"((?:\d{{1,9}}\*)*){REAL}", word)):
                break
            length += math.prod(map(int, match[1].split("*")[:-1]))
        return length


def read_settings(path: Path, environment: CheckEnvironment) -> Iterator[Setting]:
    text = re.sub(r'=\s*"[^"]*"', lambda match: '= ""' + "\n" * match[0].count("\n"), read_text(path, environment))
    joined, start = "", 1
    for number, line in enumerate(text.split("\n"), 1):
        joined += re.split("[#!]", line)[0].rstrip()
        if joined.endswith("\\"):
            joined = f"{joined[:-1]} "
            continue
        for statement in joined.split(";"):
            if match := re.match(r"\s*([A-Za-z][\w/]*)\s*=(.*)", statement):
                yield Setting(match[1].upper(), start, match[2].replace(",", " ").split())
            elif re.fullmatch(r"\s*(\w+)[\s:]+[-.\d]\S*\s*", statement) and (tag := statement.split()[0]) in TYPES:
                yield Setting(tag, start, [])
        joined, start = "", number + 1


def check_incar(path: Path, environment: CheckEnvironment) -> Iterator[Finding]:
    first: dict[str, Setting] = {}
    for setting in read_settings(path, environment):
        tag, line, words = setting
        kind = TYPES.get(tag, "text")
        if first.setdefault(tag, setting).words != words:
            yield Finding(path, line, f"{tag} is set on line {first[tag].line} too, and that one counts.", False)
        elif not words and kind != "text":
            yield Finding(path, line, f"Write {tag} = {_WANTED[kind]}.")
        elif kind != "text" and not re.match(rf"({_FORMS[kind]})($|[*(])", words[0]):
            yield Finding(path, line, f"{tag} takes {_WANTED[kind]}, not {words[0]}.")
        elif tag in CHOICES and words[0].lstrip("+") not in map(str, CHOICES[tag]):
            yield Finding(path, line, f"{tag} is one of {CHOICES[tag]}, not {words[0]}.")
    unknown = [setting for tag, setting in first.items() if tag not in TYPES and "/" not in tag]
    pymatgen_tags = _ask_pymatgen(environment) if unknown else []
    for tag, line, _ in unknown:
        if tag not in pymatgen_tags:
            near = [known for known in COMMON_TAGS if OSA.distance(tag, known) == 1]
            if near:
                yield Finding(path, line, f"VASP passes over an unknown tag such as {tag}. Did you mean {near[0]}?")
            else:
                yield Finding(path, line, f"{tag} is not among the tags that ofa knows. Look it up.", False)


def _ask_pymatgen(environment: CheckEnvironment) -> list[str]:
    with suppress(CannotCheckError):
        finished = environment.run(_LIST_TAGS_COMMAND)
        return [] if finished.status else finished.output.split()
    return []
