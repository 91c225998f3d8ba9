"""The inputs files of AMReX programs, MARBLES among them, read by ParmParse's rules."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ofa.checks.environment import CheckEnvironment, read_text
from ofa.checks.registry import CheckDefinition
from ofa.checks.results import Finding, Result, collect_findings

_TOKEN = re.compile(r'#[^\n]*|\\\n|\n|=|"[^"]*"|"|\((?:[^()]|\([^()]*\))*\)|[^\s=]+')
_NAMELIST = re.compile(r"(?ms)^[ \t]*&.*?^[ \t]*/[^\n]*")
_WHOLE_NUMBERS = ("max_step", "amr.n_cell", "amr.max_level", "amr.blocking_factor", "geometry.is_periodic")
_MARBLES_BOUNDARIES = {0, 1, 2, 3, 5, 6, 7, 8}


class Definition(NamedTuple):
    """The values of one parameter, and the line that sets them."""

    line: int
    values: list[str]

    def numbers(self) -> list[float]:
        """Return the values as numbers, or none if any is an expression, which AMReX works out itself."""
        try:
            return [float(value) for value in self.values]
        except ValueError:
            return []


def is_inputs_file(path: Path, text: str) -> bool:
    has_inputs_name = re.search(r"^inputs?\b|^inputs_|\.(inp|inputs)$", path.name)
    is_other = path.suffix in (".py", ".md", ".rst", ".sh", ".cpp")
    return bool(
        has_inputs_name and not is_other and re.search(r"(?m)^\s*((amr|amrex|geometry|lbm)\.\w+|n_cell)\s*=", text)
    )


def check_inputs(path: Path, environment: CheckEnvironment) -> Iterator[Result]:
    yield collect_findings("AMReX inputs", path, _findings(path, environment))


def _findings(path: Path, environment: CheckEnvironment) -> Iterator[Finding]:
    text = _NAMELIST.sub(lambda match: "\n" * match[0].count("\n"), read_text(path, environment))
    definitions: dict[str, Definition] = {}
    for line, tokens in _statements(text):
        names = [index - 1 for index, token in enumerate(tokens) if token == "="]
        if '"' in tokens:
            yield Finding(path, line, "A quote is not closed.")
        elif names[:1] != [0]:
            yield Finding(path, line, "Write name = value. To go on over a line's end, end that line with \\.")
        else:
            for start, end in zip(names, [*names[1:], len(tokens)], strict=True):
                definitions[tokens[start]] = Definition(line, tokens[start + 2 : end])
                if end <= start + 2:
                    yield Finding(path, line, f"{tokens[start]} has no value.")
    if not re.search(r"(?m)^\s*#\s*if\b", text):  # or else definitions for several dimensions are mixed
        for name, problem in _inconsistencies(definitions):
            yield Finding(path, definitions[name].line, f"{name} {problem}")


def _statements(text: str) -> Iterator[tuple[int, list[str]]]:
    """Yield each statement's first line number and its tokens."""
    line, start, tokens = 1, 1, list[str]()
    for token in _TOKEN.findall(f"{text}\n\n"):
        if token == "\n" and tokens:
            yield start, tokens
            tokens = []
        elif token[0] != "#" and token not in ("\n", "\\\n"):
            start = start if tokens else line
            tokens.append(token)
        line += token.count("\n")


def _inconsistencies(definitions: dict[str, Definition]) -> Iterator[tuple[str, str]]:
    """Yield the name of each parameter that conflicts with another, and what is wrong with it."""

    def numbers(name: str) -> list[float]:
        return definitions[name].numbers() if name in definitions else []

    for name in _WHOLE_NUMBERS:
        if not all(number.is_integer() for number in numbers(name)):
            yield name, "takes whole numbers."
    if any(low >= high for low, high in zip(numbers("geometry.prob_lo"), numbers("geometry.prob_hi"), strict=False)):
        yield "geometry.prob_hi", "must be above geometry.prob_lo in each direction."
    for factor in numbers("amr.blocking_factor")[:1]:
        is_binding = 1 <= factor <= [*numbers("amr.max_grid_size"), factor][0]
        # A program built for two dimensions never reads a third number.
        if is_binding and any(cells % factor for cells in numbers("amr.n_cell")[:2]):
            yield "amr.n_cell", f"must be divisible by amr.blocking_factor, {factor:g}."
    for name in ("lbm.bc_lo", "lbm.bc_hi"):
        if not set(numbers(name)) <= _MARBLES_BOUNDARIES:
            yield name, f"takes the codes {sorted(_MARBLES_BOUNDARIES)}."
        sides = zip(numbers(name), numbers("geometry.is_periodic"), strict=False)
        if any((code == 0) != bool(is_periodic) for code, is_periodic in sides):
            yield name, "must be 0 in just those directions in which geometry.is_periodic is 1."


# Its rule for names is loose, so inputs.qasm, for one, is left to another check.
CHECK = CheckDefinition("AMReX inputs", is_inputs_file, check_inputs, priority=-1)
