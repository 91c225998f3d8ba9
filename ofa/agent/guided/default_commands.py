"""The obvious shell commands that check, run or submit a program, chosen without asking the model."""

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


def quoted_command(message: str) -> str:
    """Return the first command that the user wrote out in backticks without a placeholder, or "" if there is none."""
    return next((command for command in _QUOTED_COMMAND.findall(message) if not _PLACEHOLDER.search(command)), "")


def is_job_script(text: str) -> bool:
    return bool(_JOB_SCRIPT.search(text))


def check_command(files: Mapping[str, str], listing: Collection[str]) -> str:
    """Return a command that builds or parses the first program among the files, without running it."""
    for name, text in files.items():
        suffix = PurePath(name).suffix.lower()
        if _is_built_by_make(name, listing):
            return "make"
        if suffix in _SYNTAX_CHECKS and not is_job_script(text):
            return f"{_SYNTAX_CHECKS[suffix]} {_path_argument(name)}"
        if suffix in _COMPILERS and not _NEEDS_MPI.search(text):
            module_folder = " -J/tmp" if suffix.startswith(".f") else ""
            return f"{_COMPILERS[suffix]} -fsyntax-only{module_folder} {_path_argument(name)}"
    return ""


def trial_command(files: Mapping[str, str], listing: Collection[str]) -> str:
    """Return a command that runs the first program among the files, or only builds it if it needs input."""
    for name, text in files.items():
        if _is_built_by_make(name, listing):
            return "make"
        if is_job_script(text):
            return f"sbatch --test-only {_path_argument(name)}"
        if name.endswith(".py") and re.search(r"^(?:def test|class .*TestCase)", text, re.MULTILINE):
            return f"{'python3 -B -m unittest' if 'TestCase' in text else _RUN_TESTS} {_path_argument(name)}"
        build, run = _commands_for_file(name, text, "/tmp/")
        if run:
            steps = [build] if _NEEDS_INPUT.search(text) else [build, run]
            return " && ".join(filter(None, steps)) or check_command({name: text}, ())
    return check_command(files, listing)


def build_and_run_commands(files: Mapping[str, str]) -> tuple[str, str]:
    """Return the commands that build and that start the first program that needs no input."""
    for name, text in files.items():
        build, start = _commands_for_file(name, text, "./")  # a job has a /tmp of its own
        if start and not _NEEDS_INPUT.search(text):
            return build, start
    return "", ""


def wrap_in_job(command: str, minutes: int, log: str) -> str:
    """Return an sbatch command that runs the shell command as a job."""
    return shlex.join(["sbatch", f"--time={minutes}", *([f"--output={log}"] if log else []), "--wrap", command])


def submit_command(name: str) -> str:
    return f"sbatch {_path_argument(name)}"


def _is_built_by_make(name: str, listing: Collection[str]) -> bool:
    is_source = PurePath(name).suffix.lower() in (*_COMPILERS, ".h", ".hpp") or name.lower() == "makefile"
    return is_source and any(entry.lower() == "makefile" for entry in listing)


def _commands_for_file(name: str, text: str, output_folder: str) -> tuple[str, str]:
    suffix, program = PurePath(name).suffix.lower(), shlex.quote(output_folder + PurePath(name).stem)
    if is_job_script(text) or _NEEDS_MPI.search(text):
        return "", ""
    if suffix in _COMPILERS and _MAIN.search(text):
        flags = " -fopenmp" if re.search(r"(?:#pragma |!\$)omp\b", text) else ""
        flags += " -lm" if suffix == ".c" else ""
        return f"{_COMPILERS[suffix]} {_path_argument(name)} -o {program}{flags}", program
    return "", f"{_INTERPRETERS[suffix]} {_path_argument(name)}" if suffix in _INTERPRETERS else ""


def _path_argument(name: str) -> str:
    return shlex.quote(f"./{name}" if name.startswith("-") else name)
