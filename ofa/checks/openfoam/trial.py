"""Runs blockMesh, checkMesh and one time step on a copy of the case."""

from __future__ import annotations

import re
from collections.abc import Iterator

from ofa.checks.environment import CheckEnvironment, CommandResult, run_if_installed
from ofa.checks.openfoam.allrun import may_write_inputs
from ofa.checks.openfoam.case import INPUT_FOLDERS, Case
from ofa.checks.results import CannotCheckError, Finding, Result, collect_findings

_SECONDS_PER_PROGRAM = 20
_MEMORY_KB = 4 << 20
_MARKER = "ofa-trial"
# The later entries win. Function objects are left out, since they may need results or run for long.
_ONE_STEP = "startFrom startTime; stopAt noWriteNow; runTimeModifiable false;\\n#remove functions\\n"
_SCRIPT = """
mkdir case && cd case && {copy} || exit
find . -name '*.gz' -exec gunzip -f {{}} +
[ -d 0 ] || [ ! -d 0.orig ] || mv 0.orig 0
for file in 0/*.orig; do [ ! -f "$file" ] || [ -e "${{file%.orig}}" ] || mv "$file" "${{file%.orig}}"; done
rm -f system/functions
printf '\\n{one_step}' >>system/controlDict
ulimit -v {memory} -c 0
for program in {programs}; do
    timeout {seconds} $program >../log 2>&1
    status=$?
    echo "{mark} $program $status"
    grep -m1 -A400 'FOAM FATAL' ../log || grep -F '***' ../log || tail -n 25 ../log
    [ $status = 0 ] || break
done
"""
_STOPPED = {124: f"It takes over {_SECONDS_PER_PROGRAM} s. Try it in a job.", 127: "It is not installed."}
_INSTALLATION_FAULT = re.compile(r"bad_alloc|new cannot satisfy|mandatory etc entry|wmake|dynamicCode|administrator")
_LOCATION = re.compile(r"/case/((?:system|constant|0)/[^\s\"]+)\"?(?:\s+(?:at|from) line (\d+))?")


def run_trial(case: Case, environment: CheckEnvironment) -> Iterator[Result]:
    """Yield a result for each of OpenFOAM's programs that can run on the case as it is."""
    has_block_mesh = case.block_mesh is not None
    has_mesh = "constant/polyMesh/boundary" in case.paths
    solver = "foamRun" if case.control["solver"].word else case.solver
    programs = ["blockMesh", "checkMesh"] if has_block_mesh and not has_mesh else ["checkMesh"]
    if case.has_regions or case.preparations:
        reason = f"Allrun prepares the case with {case.preparations[0]}." if case.preparations else "It has regions."
    elif not re.fullmatch(r"\w*Foam\w*|foamRun", solver):
        reason = "system/controlDict names no solver."
    elif "system/snappyHexMeshDict" in case.paths and not has_mesh:
        reason = "It needs snappyHexMesh first."
    elif not any(case.fields()):
        reason = "The case has no fields in 0."
    else:
        reason = ""
    try:
        if not (has_block_mesh or has_mesh):
            raise CannotCheckError("The case has neither a mesh nor a blockMeshDict.")
        if any(may_write_inputs(step) or step.startswith("blockMesh") for step in case.preparations):
            raise CannotCheckError(reason)
        finished = _run(case, programs if reason else [*programs, solver], environment)
    except CannotCheckError as error:
        yield Result("OpenFOAM's own programs", case.folder, [], str(error))
        return
    reports = re.split(rf"(?m)^{_MARKER} (\w+) (\d+)\n", finished.output)
    for program, status, log in zip(reports[1::3], reports[2::3], reports[3::3], strict=True):
        name = program if program in programs else f"one step of {program}"
        yield collect_findings(name, case.folder, _findings(case, program, CommandResult(int(status), log)))
    if len(reports) == 1:
        yield Result("OpenFOAM's own programs", case.folder, [], f"The case was not copied: {finished.output[-300:]}")
    elif reason:
        yield Result("one time step", case.folder, [], reason)


def _run(case: Case, programs: list[str], environment: CheckEnvironment) -> CommandResult:
    quoted = " ".join(re.findall(r'"[^"\n]*"', " ".join(case.texts.values())))
    tables = [name for name in case.top_names if name[0].isalpha() and re.search(rf'["/]{re.escape(name)}', quoted)]
    names = dict.fromkeys(
        name.rstrip("/") for name in case.top_names if name.rstrip("/") in INPUT_FOLDERS or name in tables
    )
    script = _SCRIPT.format(
        copy=" && ".join(environment.copy_command(case.folder, name) for name in names),
        one_step=_ONE_STEP,
        memory=_MEMORY_KB,
        programs=" ".join(programs),
        seconds=_SECONDS_PER_PROGRAM,
        mark=_MARKER,
    )
    return run_if_installed("blockMesh", script, environment, f"run {', '.join(programs)} on a copy of {case.folder}")


def _findings(case: Case, program: str, finished: CommandResult) -> Iterator[Finding]:
    if finished.status in _STOPPED:
        raise CannotCheckError(_STOPPED[finished.status])
    mesh = case.paths.get("system/blockMeshDict", case.folder / "constant/polyMesh")
    if not finished.status:
        for flaw in re.findall(r"(?m)^ *\*\*\*(\w.*)", finished.output) if program == "checkMesh" else ():
            yield Finding(mesh, 0, flaw, is_error=bool(re.search("negative cell volume|Open cells", flaw)))
        return
    report = re.split(r"\n\s*From ", finished.output)[0]
    message = " ".join(re.sub(r"--> FOAM FATAL (IO )?ERROR ?:|/\S*/case/", "", report).split())
    if _INSTALLATION_FAULT.search(finished.output):
        fix = ". Load OpenFOAM's module, which sets WM_PROJECT_DIR." if "mandatory etc entry" in finished.output else ""
        raise CannotCheckError(f"OpenFOAM cannot run it here: {message}{fix}")
    path, line = mesh if program.endswith("Mesh") else case.folder, 0
    for location, number in _LOCATION.findall(report):
        # The name goes on with the keys within the file, as in 0/U.boundaryField.inlet.
        matching_files = [name for name in case.paths if re.match(rf"{re.escape(name)}($|[./!:])", location)]
        path = case.paths[max(matching_files, key=len)] if matching_files else case.folder / location
        line = int(number or 0)
    yield Finding(path, line, message)
