"""The checks on real folders, with this machine's bash in place of the workbench, and inputs to give them."""

import subprocess
from pathlib import Path

from ofa.agent.approvals import Approvals
from ofa.agent.workspace.check_environment import ProjectCheckEnvironment
from ofa.agent.workspace.files import Workspace
from ofa.agent.workspace.shell import Finished
from ofa.checks.registry import check_names, find_case_check, find_file_check

DEBIAN_OPENFOAM = "/usr/share/openfoam"


class LocalShell:
    def __init__(self, **variables):
        self.variables = {"PATH": "/usr/bin:/bin", "HOME": "/nonexistent", **variables}

    def run(self, command, timeout, on_output, _):
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        ran = subprocess.run(["bash", "-c", command], env=self.variables, **streams)
        on_output(ran.stdout.decode(errors="replace"))
        return Finished(ran.returncode, "/", timed_out=False)


def check_environment(folder, shell=None, approve="auto"):
    return ProjectCheckEnvironment(Workspace({folder: False}, folder), shell, Approvals(approve, None))


def results_of(path, environment):
    return list(
        (find_case_check(path, environment, check_names()) or find_file_check(path, environment, check_names())).run(
            environment
        )
    )


def errors(results):
    return [finding for result in results for finding in result.findings if finding.is_error]


def put(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder


def _foam(name, body, kind="dictionary"):
    return name, f"FoamFile {{ version 2.0; format ascii; class {kind}; object {Path(name).name}; }}\n{body}"


_MESH = """vertices ((0 0 0) (1 0 0) (1 1 0) (0 1 0) (0 0 0.1) (1 0 0.1) (1 1 0.1) (0 1 0.1));
blocks (hex (0 1 2 3 4 5 6 7) (8 8 1) simpleGrading (1 1 1));
boundary
(
    lid { type wall; faces ((3 7 6 2)); }
    sides { type wall; faces ((0 4 7 3) (2 6 5 1) (1 5 4 0)); }
    planes { type empty; faces ((0 3 2 1) (4 5 6 7)); }
);
"""
_CONTROL = """application icoFoam;
startTime 0;
endTime 1000000;
deltaT 0.01;
writeControl timeStep;
writeInterval 1;
"""
_SCHEMES = """ddtSchemes { default Euler; }
gradSchemes { default Gauss linear; }
divSchemes { default none; div(phi,U) Gauss linear; }
laplacianSchemes { default Gauss linear orthogonal; }
interpolationSchemes { default linear; }
snGradSchemes { default orthogonal; }
"""
_SOLUTION = """solvers
{
    p { solver PCG; preconditioner DIC; tolerance 1e-6; relTol 0; }
    pFinal { $p; }
    U { solver smoothSolver; smoother symGaussSeidel; tolerance 1e-5; relTol 0; }
}
PISO { nCorrectors 2; pRefCell 0; pRefValue 0; }
"""
_VELOCITY = """dimensions [0 1 -1 0 0 0 0];
internalField uniform (0 0 0);
boundaryField
{
    lid
    {
        type fixedValue;
        value uniform (1 0 0);
    }
    sides { type noSlip; }
    planes { type empty; }
}
"""
_PRESSURE = """dimensions [0 2 -2 0 0 0 0];
internalField uniform 0;
boundaryField
{
    "(lid|sides)" { type zeroGradient; }
    planes { type empty; }
}
"""
CAVITY = dict(
    [
        _foam("system/blockMeshDict", _MESH),
        _foam("system/controlDict", _CONTROL),
        _foam("system/fvSchemes", _SCHEMES),
        _foam("system/fvSolution", _SOLUTION),
        _foam("constant/transportProperties", "nu 0.01;\n"),
        _foam("0/U", _VELOCITY, "volVectorField"),
        _foam("0/p", _PRESSURE, "volScalarField"),
    ]
)


def changed(files, name, old, new):
    assert old in files[name]
    return {**files, name: files[name].replace(old, new, 1)}
