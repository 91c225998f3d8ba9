"""blockMesh, checkMesh and one time step, on a copy of the case."""

from __future__ import annotations

import re
from collections.abc import Iterator

from ofa.checks.environment import CheckEnvironment, CommandResult, run_if_installed
from ofa.checks.openfoam.allrun import may_write_inputs
from ofa.checks.openfoam.case import PARTS, Case
from ofa.checks.results import CannotCheckError, Finding, Result, collect_findings

_SECONDS_A_PROGRAM = 20
_MEMORY_KB = 4 << 20
_MARK = "ofa-trial"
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
_STOPPED = {124: f"It takes over {_SECONDS_A_PROGRAM} s. Try it in a job.", 127: "It is not installed."}
_NOT_THE_CASES_FAULT = re.compile(r"bad_alloc|new cannot satisfy|mandatory etc entry|wmake|dynamicCode|administrator")
_PLACE = re.compile(r"/case/((?:system|constant|0)/[^\s\"]+)\"?(?:\s+(?:at|from) line (\d+))?")


def trial(case: Case, environment: CheckEnvironment) -> Iterator[Result]:
    has_blocks = case.blocks is not None
    has_mesh = "constant/polyMesh/boundary" in case.paths
    solver = "foamRun" if case.control["solver"].word else case.solver
    programs = ["blockMesh"] * (has_blocks and not has_mesh) + ["checkMesh"]
    if case.has_regions or case.preparations:
        obstacle = f"Allrun prepares the case with {case.preparations[0]}." if case.preparations else "It has regions."
    elif not re.fullmatch(r"\w*Foam\w*|foamRun", solver):
        obstacle = "system/controlDict names no solver."
    elif "system/snappyHexMeshDict" in case.paths and not has_mesh:
        obstacle = "It needs snappyHexMesh first."
    elif not any(case.fields()):
        obstacle = "The case has no fields in 0."
    else:
        obstacle = ""
    try:
        if not (has_blocks or has_mesh):
            raise CannotCheckError("The case has neither a mesh nor a blockMeshDict.")
        if any(may_write_inputs(step) or step.startswith("blockMesh") for step in case.preparations):
            raise CannotCheckError(obstacle)
        ran = _run(case, programs if obstacle else [*programs, solver], environment)
    except CannotCheckError as error:
        yield Result("OpenFOAM's own programs", case.folder, [], str(error))
        return
    reports = re.split(rf"(?m)^{_MARK} (\w+) (\d+)\n", ran.output)
    for program, status, log in zip(reports[1::3], reports[2::3], reports[3::3], strict=True):
        name = program if program in programs else f"one step of {program}"
        yield collect_findings(name, case.folder, _findings(case, program, CommandResult(int(status), log)))
    if len(reports) == 1:
        yield Result("OpenFOAM's own programs", case.folder, [], f"The case was not copied: {ran.output[-300:]}")
    elif obstacle:
        yield Result("one time step", case.folder, [], obstacle)


def _run(case: Case, programs: list[str], environment: CheckEnvironment) -> CommandResult:
    quoted = " ".join(re.findall(r'"[^"\n]*"', " ".join(case.texts.values())))
    tables = [name for name in case.top if name[0].isalpha() and re.search(rf'["/]{re.escape(name)}', quoted)]
    names = dict.fromkeys(name.rstrip("/") for name in case.top if name.rstrip("/") in PARTS or name in tables)
    script = _SCRIPT.format(
        copy=" && ".join(environment.copy_command(case.folder, name) for name in names),
        one_step=_ONE_STEP,
        memory=_MEMORY_KB,
        programs=" ".join(programs),
        seconds=_SECONDS_A_PROGRAM,
        mark=_MARK,
    )
    return run_if_installed("blockMesh", script, environment, f"run {', '.join(programs)} on a copy of {case.folder}")


def _findings(case: Case, program: str, ran: CommandResult) -> Iterator[Finding]:
    if ran.status in _STOPPED:
        raise CannotCheckError(_STOPPED[ran.status])
    mesh = case.paths.get("system/blockMeshDict", case.folder / "constant/polyMesh")
    if not ran.status:
        for flaw in re.findall(r"(?m)^ *\*\*\*(\w.*)", ran.output) if program == "checkMesh" else ():
            yield Finding(mesh, 0, flaw, is_error=bool(re.search("negative cell volume|Open cells", flaw)))
        return
    said = re.split(r"\n\s*From ", ran.output)[0]
    message = " ".join(re.sub(r"--> FOAM FATAL (IO )?ERROR ?:|/\S*/case/", "", said).split())
    if _NOT_THE_CASES_FAULT.search(ran.output):
        fix = ". Load OpenFOAM's module, which sets WM_PROJECT_DIR." * ("mandatory etc entry" in ran.output)
        raise CannotCheckError(f"OpenFOAM cannot run it here: {message}{fix}")
    path, line = mesh if program.endswith("Mesh") else case.folder, 0
    for place, number in _PLACE.findall(said):
        # The name goes on with the keys within the file, as in 0/U.boundaryField.inlet.
        holders = [name for name in case.paths if re.match(rf"{re.escape(name)}($|[./!:])", place)]
        path, line = (case.paths[max(holders, key=len)] if holders else case.folder / place), int(number or 0)
    yield Finding(path, line, message)
