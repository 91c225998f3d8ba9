"""POSCAR and KPOINTS, which are read by the position of each line."""

from __future__ import annotations

import itertools
import re
from typing import NamedTuple

from ofa.checks.vasp.incar import REAL


class LayoutError(ValueError):
    """A line does not hold what its position calls for."""

    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


class Structure(NamedTuple):
    """A POSCAR's species, and the number of atoms of each."""

    species: list[str]  # empty in the form of VASP 4
    counts: list[int]


class _Lines:
    def __init__(self, text: str) -> None:
        self._lines = text.rstrip().split("\n")
        self.number = 1  # the last line that was taken; line 1 is a comment

    def peek(self) -> list[str]:
        line = self._lines[self.number] if self.number < len(self._lines) else ""
        return re.split("[#!]", line)[0].replace(",", " ").split()

    def initial(self) -> str:
        """Return the next line's first letter, which is all that VASP reads of a keyword."""
        return "".join(self.peek())[:1].upper()

    def words(self) -> list[str]:
        words = self.peek()
        self.number += 1
        return words

    def numbers(self, least: int, meaning: str) -> list[float]:
        words = list(itertools.takewhile(lambda word: re.fullmatch(REAL, word), self.words()))
        if len(words) < least:
            raise LayoutError(self.number, f"This line must hold {meaning}.")
        return [float(re.sub("[dD]", "e", word)) for word in words]

    def has_numbers(self) -> bool:
        return bool(self.peek() and re.fullmatch(REAL, self.peek()[0]))


def read_poscar(text: str) -> Structure:
    lines = _Lines(text)
    if not lines.numbers(1, "the scale factor")[0]:
        raise LayoutError(lines.number, "The scale factor must not be 0.")
    a, b, c = (lines.numbers(3, "a lattice vector: three numbers") for _ in range(3))
    if abs(sum(a[i] * (b[(i + 1) % 3] * c[(i + 2) % 3] - b[(i + 2) % 3] * c[(i + 1) % 3]) for i in range(3))) < 1e-9:
        raise LayoutError(lines.number, "The lattice vectors span no volume.")
    species, counts = list[str](), list[float]()
    while lines.peek() and not lines.has_numbers():
        species += [re.split(r"[_/.\d]", word)[0] for word in lines.words()]
    while not counts or (len(counts) < len(species) and lines.has_numbers()):  # twenty to a line
        counts += lines.numbers(1, "the number of atoms of each species")
    if (species and len(species) != len(counts)) or not all(count.is_integer() and count > 0 for count in counts):
        raise LayoutError(lines.number, f"Give a whole number of atoms for each species: {' '.join(species)}.")
    if is_selective := lines.initial() == "S":
        lines.words()
    if lines.has_numbers():
        raise LayoutError(lines.number + 1, "Direct or Cartesian must come before the positions.")
    lines.words()
    atoms = int(sum(counts))
    for atom in range(1, atoms + 1):
        flags = lines.peek()[3:6]
        lines.numbers(3, f"the position of atom {atom} of {atoms}")
        if is_selective and [flag.lstrip(".")[:1].upper() in ("T", "F") for flag in flags] != [True] * 3:
            raise LayoutError(lines.number, "With selective dynamics, three of T or F follow each position.")
    if lines.has_numbers():
        raise LayoutError(lines.number + 1, f"There are more positions than the {atoms} atoms counted above.")
    return Structure(species, list(map(int, counts)))


def read_kpoints(text: str) -> str:
    """Check a KPOINTS file, and return its kind: "mesh", "line" or "list"."""
    lines = _Lines(text)
    count = lines.numbers(1, "the number of points, or 0 for a mesh")[0]
    style = lines.initial()
    if not style.isalpha():
        raise LayoutError(3, "This line must name the scheme, such as Gamma, Monkhorst-Pack or Reciprocal.")
    lines.words()
    if count > 0 and style == "L":
        return "line"
    if count > 0:
        for point in range(1, int(min(count, 1e6)) + 1):
            lines.numbers(4, f"point {point} of {count:g}, with its weight. For a mesh, line 2 is 0")
        return "list"
    if style in "GM":
        sizes = lines.numbers(3, "the three subdivisions")[:3]
        if not all(size.is_integer() and size > 0 for size in sizes):
            raise LayoutError(lines.number, "The subdivisions must be whole numbers above 0.")
    else:
        lines.numbers(1, "a length, or the first generating vector")
    return "mesh"
