"""The evident command that tries out a program, or submits it."""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping
from pathlib import PurePath

_COMPILERS = {
    ".c": "gcc",
    **dict.fromkeys((".cpp", ".cc", ".cxx"), "g++"),
    **dict.fromkeys((".f90", ".f95", ".f03", ".f08", ".f"), "gfortran"),
}
_INTERPRETERS = {".py": "python3", ".sh": "bash", ".bash": "bash"}
_QUOTED_COMMAND = re.compile(r"`((?:make|python3?|pytest|ctest|gcc|g\+\+|gfortran|bash|sh|\./\S+)(?: [^`\n]*)?)`")
_PLACEHOLDER = re.compile(r" (?:[A-Z]+|<\w+>)(?= |$)")
_MAIN = re.compile(r"\bmain\s*\(|^\s*program\s", re.IGNORECASE | re.MULTILINE)
_NEEDS_INPUT = re.compile(
    r"argv|argparse|stdin|\binput\(|\bscanf\b|\bcin\b|read *(?:\( *[*5]|\*)|get_command_arg|\$\{?[1@]\b"
)
_NEEDS_MPI = re.compile(r"mpi\.h|use mpi|mpi4py", re.IGNORECASE)
_JOB_SCRIPT = re.compile(r"^\s*#SBATCH", re.MULTILINE)


def quoted_command(message: str) -> str:
    """One that the user wrote out in full."""
    return next((each for each in _QUOTED_COMMAND.findall(message) if not _PLACEHOLDER.search(each)), "")


def trial_command(files: Mapping[str, str], has_makefile: bool, may_run: bool) -> str:
    """For the first of these files that is a program. It is only built if it needs input. Empty if none is evident."""
    for name, text in files.items():
        path = PurePath(name)
        if has_makefile and (path.suffix.lower() in (*_COMPILERS, ".h", ".hpp") or name.lower() == "makefile"):
            return "make"
        build, run = _build_and_run(name, text, "/tmp/")
        if command := " && ".join(filter(None, [build, run * (may_run and not _NEEDS_INPUT.search(text))])):
            return command
    return ""


def job_command(files: Mapping[str, str]) -> str:
    scripts = [name for name, text in files.items() if _JOB_SCRIPT.search(text)]
    if scripts:
        return f"sbatch {_as_argument(scripts[0])}"
    for name, text in files.items():
        build, run = _build_and_run(name, text, "./")  # a job has a /tmp of its own
        if run:
            return " && ".join(filter(None, [build, f"sbatch --time=10 --wrap {shlex.quote(run)}"]))
    return ""


def _build_and_run(name: str, text: str, folder: str) -> tuple[str, str]:
    suffix, program = PurePath(name).suffix.lower(), shlex.quote(folder + PurePath(name).stem)
    if _JOB_SCRIPT.search(text) or _NEEDS_MPI.search(text):
        return "", ""
    if suffix in _COMPILERS and _MAIN.search(text):
        flags = " -fopenmp" * bool(re.search(r"(?:#pragma |!\$)omp\b", text)) + " -lm" * (suffix == ".c")
        return f"{_COMPILERS[suffix]} {_as_argument(name)} -o {program}{flags}", program
    return "", f"{_INTERPRETERS[suffix]} {_as_argument(name)}" if suffix in _INTERPRETERS else ""


def _as_argument(name: str) -> str:
    return shlex.quote(f"./{name}" if name.startswith("-") else name)
