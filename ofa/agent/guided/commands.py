"""The evident command that checks a program, tries it out, or submits it."""

from __future__ import annotations

import re
import shlex
from collections.abc import Collection, Mapping
from pathlib import PurePath

_COMPILERS = {
    ".c": "gcc -Wall",
    **dict.fromkeys((".cpp", ".cc", ".cxx"), "g++ -Wall"),
    **dict.fromkeys((".f90", ".f95", ".f03", ".f08", ".f"), "gfortran -Wall"),
}
_INTERPRETERS = {".py": "python3", ".sh": "bash", ".bash": "bash"}
_SYNTAX_CHECKS = {".py": "python3 -X pycache_prefix=/tmp -m py_compile", ".sh": "bash -n", ".bash": "bash -n"}
_QUOTED_COMMAND = re.compile(
    r"`((?:make|python3?|pytest|ctest|gcc|g\+\+|gfortran|bash|sh|echo|hostname|\./\S+)(?: [^`\n]*)?)`"
)
_PLACEHOLDER = re.compile(r" (?:[A-Z]+|<\w+>)(?= |$)")
_MAIN = re.compile(r"\bmain\s*\(|^\s*program\s", re.IGNORECASE | re.MULTILINE)
_NEEDS_INPUT = re.compile(
    r"argv\[|argparse|stdin|\binput\(|\bscanf\b|\bcin\b|read *(?:\( *[*5]|\*)|get_command_arg|\$\{?[1@]\b|atoi|atof"
)
_NEEDS_MPI = re.compile(r"mpi\.h|use mpi|mpi4py", re.IGNORECASE)
_JOB_SCRIPT = re.compile(r"^\s*#SBATCH", re.MULTILINE)
# Many tests are plain functions that need pytest, which may not be there.
_RUN_TESTS = (
    "python3 -B -c 'import runpy, sys; "
    '[test() for name, test in runpy.run_path(sys.argv[1]).items() if name.startswith("test")]; print("passed")\''
)


def quoted(message: str) -> str:
    """One that the user wrote out in full."""
    return next((each for each in _QUOTED_COMMAND.findall(message) if not _PLACEHOLDER.search(each)), "")


def is_job_script(text: str) -> bool:
    return bool(_JOB_SCRIPT.search(text))


def check(files: Mapping[str, str], folder: Collection[str]) -> str:
    """It builds or parses the first program among the files, and runs none."""
    for name, text in files.items():
        suffix = PurePath(name).suffix.lower()
        if _is_made(name, folder):
            return "make"
        if suffix in _SYNTAX_CHECKS and not is_job_script(text):
            return f"{_SYNTAX_CHECKS[suffix]} {_argument(name)}"
        if suffix in _COMPILERS and not _NEEDS_MPI.search(text):
            return f"{_COMPILERS[suffix]} -fsyntax-only{' -J/tmp' * suffix.startswith('.f')} {_argument(name)}"
    return ""


def trial(files: Mapping[str, str], folder: Collection[str]) -> str:
    """It runs the first program among the files, or only builds it if it needs input."""
    for name, text in files.items():
        if _is_made(name, folder):
            return "make"
        if is_job_script(text):
            return f"sbatch --test-only {_argument(name)}"
        if name.endswith(".py") and re.search(r"^(?:def test|class .*TestCase)", text, re.MULTILINE):
            return f"{'python3 -B -m unittest' if 'TestCase' in text else _RUN_TESTS} {_argument(name)}"
        build, run = _build_and_run(name, text, "/tmp/")
        if run:
            return " && ".join(filter(None, [build, run * (not _NEEDS_INPUT.search(text))])) or check({name: text}, ())
    return check(files, folder)


def run(files: Mapping[str, str]) -> tuple[str, str]:
    """Those that build and start the first program that needs no input."""
    for name, text in files.items():
        build, start = _build_and_run(name, text, "./")  # a job has a /tmp of its own
        if start and not _NEEDS_INPUT.search(text):
            return build, start
    return "", ""


def wrapped(command: str, minutes: int, log: str) -> str:
    return shlex.join(["sbatch", f"--time={minutes}", *[f"--output={log}"] * bool(log), "--wrap", command])


def submission(name: str) -> str:
    return f"sbatch {_argument(name)}"


def _is_made(name: str, folder: Collection[str]) -> bool:
    is_source = PurePath(name).suffix.lower() in (*_COMPILERS, ".h", ".hpp") or name.lower() == "makefile"
    return is_source and any(each.lower() == "makefile" for each in folder)


def _build_and_run(name: str, text: str, folder: str) -> tuple[str, str]:
    suffix, program = PurePath(name).suffix.lower(), shlex.quote(folder + PurePath(name).stem)
    if is_job_script(text) or _NEEDS_MPI.search(text):
        return "", ""
    if suffix in _COMPILERS and _MAIN.search(text):
        flags = " -fopenmp" * bool(re.search(r"(?:#pragma |!\$)omp\b", text)) + " -lm" * (suffix == ".c")
        return f"{_COMPILERS[suffix]} {_argument(name)} -o {program}{flags}", program
    return "", f"{_INTERPRETERS[suffix]} {_argument(name)}" if suffix in _INTERPRETERS else ""


def _argument(name: str) -> str:
    return shlex.quote(f"./{name}" if name.startswith("-") else name)
