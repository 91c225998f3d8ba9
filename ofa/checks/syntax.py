"""Checks that source code is well formed, with its own compiler."""

from __future__ import annotations

import re
import shlex
import warnings
from collections.abc import Iterator
from pathlib import Path

from ofa.checks.environment import CheckEnvironment, read_text, run_if_installed
from ofa.checks.registry import CheckDefinition
from ofa.checks.results import CannotCheckError, Finding, Result, collect_findings

_COMPILERS = {
    ".c": "gcc",
    **dict.fromkeys((".cpp", ".cc", ".cxx", ".C"), "g++ -std=gnu++20"),
    **dict.fromkeys((".f90", ".F90"), "gfortran -ffree-line-length-none"),
}
SUFFIXES = (".py", ".sh", ".bash", *_COMPILERS)
_MPI_WRAPPERS = {"gcc": "mpicc", "g++": "mpicxx", "gfortran": "mpif90"}
_USES_MPI = re.compile(r"""(?im)^[ \t#]*(include\s*[<"']mpif?\.h|use\s+mpi(_f08)?\b)""")
_DIAGNOSTIC = re.compile(r"^(.+?):(\d+):\d+: (?:fatal )?error: (.*)", re.MULTILINE | re.IGNORECASE)
_NEEDS_THE_BUILD = re.compile(r"No such file or directory|^#error|Cannot open (module|included) file")
_OTHER_INTERPRETER = re.compile(r"#!(?!.*\b(ba|da)?sh\b)")


def is_source_code(path: Path, text: str) -> bool:
    return path.suffix in SUFFIXES or bool(re.match(r"#!.*\b(ba)?sh\b", text))


def check_syntax(path: Path, environment: CheckEnvironment) -> Iterator[Result]:
    if path.suffix == ".py":
        yield collect_findings("Python syntax", path, _python_errors(path, environment))
    elif path.suffix in _COMPILERS:
        yield collect_findings("syntax", path, _compiler_errors(path, environment))
    else:
        yield collect_findings("shell syntax", path, check_shell_syntax(path, environment))


def is_bash(script: str) -> bool:
    """Return whether a script is for bash, which it is unless its first line names another interpreter."""
    return not _OTHER_INTERPRETER.match(script)


def check_shell_syntax(path: Path, environment: CheckEnvironment) -> Iterator[Finding]:
    if not is_bash(read_text(path, environment)):
        raise CannotCheckError("It is not a bash script.")
    content = environment.read(path) or b""
    if b"\r" in content and b"\n" not in content:
        yield Finding(path, 1, "The lines end as on an old Mac, so bash sees only one. Run mac2unix on it.")
        return
    if b"\r\n" in content:
        yield Finding(path, 1, "The lines end as on Windows, which bash and sbatch reject. Run dos2unix on it.")
        return
    finished = environment.run(f"LC_ALL=C bash -O extglob -n <{shlex.quote(str(path))}")
    complaints = re.findall(r"^bash: line (\d+): (?!`)(.*)", finished.output, re.MULTILINE)
    for line, message in complaints[:1]:
        yield Finding(path, int(line), message, is_error=bool(finished.status))
    if finished.status and not complaints:
        yield Finding(path, 0, finished.output.strip())


def _python_errors(path: Path, environment: CheckEnvironment) -> Iterator[Finding]:
    try:
        with warnings.catch_warnings(action="ignore"):
            compile(environment.read(path) or b"", path.name, "exec", dont_inherit=True)
    except SyntaxError as error:
        yield Finding(path, error.lineno or 0, error.msg)
    except (RecursionError, MemoryError):
        raise CannotCheckError("It is nested too deeply.") from None


def _compiler_errors(path: Path, environment: CheckEnvironment) -> Iterator[Finding]:
    compiler, _, dialect = _COMPILERS[path.suffix].partition(" ")
    if (
        _USES_MPI.search(read_text(path, environment))
        and not environment.run(f"command -v {_MPI_WRAPPERS[compiler]}").status
    ):
        compiler = _MPI_WRAPPERS[compiler]
    folders = (path.parent, path.parent / "include", path.parent.parent / "include")
    flags = ["-fsyntax-only", "-fopenmp", "-w", "-fmax-errors=10", *(f"-I{folder}" for folder in folders), str(path)]
    finished = run_if_installed(
        compiler, f"LC_ALL=C {compiler} {dialect} -fno-diagnostics-show-caret {shlex.join(flags)}", environment
    )
    errors = _DIAGNOSTIC.findall(finished.output)
    for name, line, message in errors:
        if _NEEDS_THE_BUILD.search(message):
            raise CannotCheckError(f"It needs its build's flags: {message}.")
        yield Finding(Path(name), int(line), message)
    if finished.status and not errors:
        raise CannotCheckError(finished.output.strip())


# It comes last, since job scripts and ReFrame tests are source code too.
CHECK = CheckDefinition("source code", is_source_code, check_syntax, priority=-2)
