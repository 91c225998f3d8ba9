"""Each verifier, on real files and with the real programs. Job scripts need Slurm: see e2e/test_checks.py."""

import gzip
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.checking import CAVITY, LocalShell, changed, check_environment, errors, put, results_of

from ofa.agent.tools.optional.circuit import CIRCUIT
from ofa.checks.amrex import check_inputs
from ofa.checks.job import check_job_script
from ofa.checks.openfoam.decomposition import check_rank_count
from ofa.checks.openfoam.dictionary import FoamSyntaxError, parse
from ofa.checks.vasp.structure import LayoutError, read_kpoints, read_poscar

QUICK = settings(max_examples=200, derandomize=True, deadline=None, database=None)
SHELL = LocalShell(PATH=f"{Path(sys.executable).parent}:/usr/bin:/bin")


def error_lines(folder, files, subject=".", shell=None):
    results = results_of(put(folder, files) / subject, check_environment(folder, shell))
    return [f"{each.path.relative_to(folder)}:{each.line}: {each.message}" for each in errors(results)]


def states(folder, files, subject=".", **options):
    return {
        each.check: each.state
        for each in results_of(put(folder, files) / subject, check_environment(folder, **options))
    }


def test_a_sound_case_passes_also_packed_or_saved_on_windows(tmp_path):
    files = {name: "\ufeff" + text.replace("\n", "\r\n") for name, text in CAVITY.items()}
    files["0/U.gz"] = gzip.compress(files.pop("0/U").encode())
    assert list(states(tmp_path, files).values()) == ["passed", "passed", "passed", "not checked"]


@pytest.mark.parametrize(
    ("name", "old", "new", "expected"),
    [
        ("0/U", "fixedValue;", "fixedValue", "0/U:8: A ; is missing after the entry type"),
        ("0/U", "    }\n", "", "0/U:7: This { is never closed"),
        ("0/U", "(1 0 0)", "(1 0 0", "0/U:9: A ( is not closed"),
        ("0/U", "(1 0 0)", "(1 0)", "0/U:9: A Vector has 3 numbers, not 2"),
        ("0/U", "sides", "side", "0/U:11: "),
        ("0/U", "noSlip", "noslip", "0/U:11: There is no condition noslip. Did you mean noSlip?"),
        ("0/U", "sides { type noSlip; }", "", "0/U:4: The mesh's patch sides has no entry"),
        ("0/U", "type empty", "type slip", "0/U:12: planes is slip here but empty in the mesh"),
        ("0/U", "        value uniform (1 0 0);\n", "", "0/U:6: lid is fixedValue, and has no value"),
        ("0/p", "[0 2 -2 0 0 0 0]", "[0 2 -2 0 0 0]", "0/p:2: dimensions takes 7 powers, not 6"),
        ("0/p", "(lid|sides)", "(lid|walls)", "0/p:4: The mesh's patch sides has no entry"),
        ("system/fvSchemes", "ddt", '#include "mine"\nddt', "system/fvSchemes:2: There is no system/mine"),
        ("system/controlDict", "icoFoam", "simpleFoam", "constant/turbulenceProperties:0: simpleFoam needs"),
    ],
)
def test_a_fault_in_a_case_is_named_with_its_line(tmp_path, name, old, new, expected):
    assert error_lines(tmp_path, changed(CAVITY, name, old, new))[0].startswith(expected)


def test_what_allrun_makes_is_not_missed(tmp_path):
    files = {name: text for name, text in CAVITY.items() if name != "0/p"}
    assert error_lines(tmp_path, files) == ["0/p:0: icoFoam needs this file, and it is missing."]
    verdicts = states(tmp_path, {"Allrun": "cp ../other/0/p 0/p\nrunApplication snappyHexMesh\nicoFoam\n"})
    assert verdicts["required files and entries"] == verdicts["patches"] == "not checked"


def test_a_link_out_of_the_bound_folders_is_not_read(tmp_path):
    project = put(tmp_path / "project", {name: text for name, text in CAVITY.items() if name != "0/U"})
    (project / "0/U").symlink_to(put(tmp_path, {"secret": "password hunter2"}) / "secret")
    results = results_of(project, check_environment(project))
    assert results[0].state == "not checked" and "password" not in str(results)


_WORDS = st.sampled_from(["a", "div(phi,U)", '"x;}"', "1e-3", "$b", "(1 (2 3))", "[0 1]", "#{ ; } #}", "/* ; */ c"])
_ENTRIES = st.recursive(
    st.lists(_WORDS, min_size=1, max_size=3).map(lambda words: f"key {' '.join(words)};"),
    lambda inner: st.lists(inner, max_size=3).map(lambda entries: "\n".join(["key", "{", *entries, "}"])),
)


@QUICK
@given(_ENTRIES, st.data())
def test_any_dictionary_parses_and_none_with_a_last_semicolon_dropped(text, data):
    assert parse(text)["key"].line == 1
    lines = text.split("\n")
    if ends := [number for number, line in enumerate(lines) if line.endswith(";")]:
        number = data.draw(st.sampled_from(ends))
        lines[number] = lines[number][:-1]
        with pytest.raises(FoamSyntaxError) as raised:
            parse("\n".join(lines))
        assert raised.value.line == number + 1


@QUICK
@given(st.text(alphabet='aSL 013.e-\n;{}()[]"#$/*\\=', max_size=60))
def test_any_text_is_read_or_refused_with_a_line(text):
    class OneFile:
        def read(self, _):
            return text.encode()

    assert all(each.line > 0 for each in errors(check_inputs(Path("inputs"), OneFile())))
    for reader in (parse, read_poscar, read_kpoints):
        try:
            reader(text)
        except (FoamSyntaxError, LayoutError) as error:
            assert error.line > 0


RUST = {
    "INCAR": "SYSTEM = rust # a = b\nENCUT = 520 eV; ISPIN = 2\nMAGMOM = 1*5.0 \\\n 0.6\nLDAUU = 5.3 0\nISMEAR = -5\n",
    "POSCAR": "FeO\n4.3\n0 .5 .5\n.5 0 .5\n.5 .5 0\nFe O\n1 1\nDirect\n0 0 0\n.5 .5 .5\n",
    "KPOINTS": "mesh\n0\nGamma\n4 4 4\n",
    "POTCAR": "   TITEL  = PAW_PBE Fe_pv 1Jan2000\n   TITEL  = PAW_PBE O 1Jan2000\n",
}


def test_a_sound_calculation_passes(tmp_path):
    assert set(states(tmp_path, RUST, shell=SHELL).values()) == {"passed"}


@pytest.mark.parametrize(
    ("name", "old", "new", "expected"),
    [
        ("INCAR", "ENCUT", "ENCTU", "INCAR:2: VASP passes over an unknown tag such as ENCTU. Did you mean ENCUT?"),
        ("INCAR", "ISPIN = 2", "ISPIN = .TRUE.", "INCAR:2: ISPIN takes a whole number"),
        ("INCAR", "1*5.0", "2*5.0", "INCAR:3: MAGMOM has 3 values"),
        ("INCAR", "5.3 0", "5.3", "INCAR:5: LDAUU has 1 values"),
        ("POSCAR", "Fe O", "O Fe", "POSCAR:6: POSCAR has O Fe, but POTCAR has Fe O"),
        ("POSCAR", "1 1", "1 2", "POSCAR:11: This line must hold the position of atom 3 of 3"),
        ("POSCAR", "Direct\n", "", "POSCAR:8: Direct or Cartesian"),
        ("KPOINTS", "4 4 4", "4 4", "KPOINTS:4: "),
        ("KPOINTS", "0\nGamma", "20\nLine-mode", "INCAR:6: Tetrahedra need a mesh"),
    ],
)
def test_a_fault_in_a_calculation_is_named_with_its_line(tmp_path, name, old, new, expected):
    assert error_lines(tmp_path, changed(RUST, name, old, new), shell=SHELL)[0].startswith(expected)


INPUTS = {
    "inputs": 'amr.n_cell = 32 \\\n 16 8 # cells\namr.blocking_factor = 8\nname = "a = b"\n'
    "geometry.is_periodic = 0 1 0\nlbm.bc_lo = 2 0 1\n&fortran\n x\n/\n"
}


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("cells", "cells", []),
        (" \\", "", ["inputs:2"]),
        ("32", "36", ["inputs:1"]),
        ('b"', "b", ["inputs:4"]),
        ("= 8", "=", ["inputs:3"]),
        ("2 0 1", "2 1 1", ["inputs:6"]),
    ],
)
def test_amrex_inputs(tmp_path, old, new, expected):
    assert [
        each.split(": ")[0] for each in error_lines(tmp_path, changed(INPUTS, "inputs", old, new), "inputs")
    ] == expected


@pytest.mark.parametrize(
    ("name", "text", "state", "line"),
    [
        ("a.py", "x = 1\ndef f(:\n", "failed", 2),
        ("a.py", "raise SystemExit('never run')\n", "passed", None),
        ("a b.c", "int main(void) {\n  return 0\n}\n", "failed", 2),
        ("a.c", "#include <absent.h>\nint n = ABSENT;\n", "not checked", None),
        ("a.sh", "if true; then\n  date\ndone\n", "failed", 3),
    ],
)
def test_source_code(tmp_path, name, text, state, line):
    [result] = results_of(put(tmp_path, {name: text}) / name, check_environment(tmp_path, SHELL))
    assert (result.state, [each.line for each in result.findings]) == (state, [line] if line else [])


REFRAME = {
    "test.py": """import reframe as rfm

@rfm.simple_test
class Hello(rfm.RunOnlyRegressionTest):
    valid_systems = ['*']
    valid_prog_environs = ['*']
    executable = 'true'
"""
}


def test_reframe_loads_a_test_but_only_with_consent(tmp_path):
    assert states(tmp_path, REFRAME, "test.py", shell=SHELL) == {"reframe --list": "passed"}
    broken = changed(REFRAME, "test.py", "'true'", "absent")
    [error] = error_lines(tmp_path, broken, "test.py", SHELL)
    assert error.startswith("test.py:7: ") and "absent" in error
    assert states(tmp_path, broken, "test.py", shell=SHELL, approve="ask") == {"reframe --list": "not checked"}
    assert [path.name for path in tmp_path.iterdir()] == ["test.py"]


def qasm(gates, qubits=2):
    return f'OPENQASM 2.0;\ninclude "qelib1.inc";\nqreg q[{qubits}];\n{gates}'


CNOT = "1 0 0 0\n0 1 0 0\n0 0 0 1\n0 0 1 0"


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"circuit": qasm("cx q[0],q[1];")}, "1  0  0  0\n0  0  0  1\n0  0  1  0\n0  1  0  0"),
        ({"circuit": qasm("cx q[0],q[1];"), "compare_to": CNOT, "order": "big"}, "phase: yes"),
        ({"circuit": qasm("cx q[0],q[1];"), "compare_to": CNOT}, "NO, but they would be with the qubit order"),
        ({"circuit": qasm("rz(pi) q[0];", 1), "compare_to": qasm("z q[0];", 1)}, "exp(-0.5 pi i)"),
        ({"circuit": qasm("crz(pi) q[0],q[1];"), "compare_to": qasm("cz q[0],q[1];")}, "phase: NO."),
        ({"circuit": "[[1, 1], [1, -1]]"}, "Unitary: NO"),
        ({"circuit": qasm("reset q[0];")}, "It has no matrix"),
        ({"circuit": qasm("", 11)}, "Give one of 1 to 10"),
        ({"circuit": 'include "/etc/passwd"; qreg q[1];'}, "a file other than qelib1.inc"),
    ],
)
def test_the_circuit_tool(arguments, expected):
    assert expected in CIRCUIT.run(arguments).for_model


def test_a_qasm_file(tmp_path):
    assert error_lines(tmp_path, {"a.qasm": qasm("h q[0];\nh q[2];")}, "a.qasm")[0].startswith("a.qasm:5: index 2")


IN_FOUR = {f"processor{rank}/0/U": "" for rank in range(4)}


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ("numberOfSubdomains 4; method simple; coeffs { n (2 2 1); }", []),
        ("numberOfSubdomains 4; method scotch; coeffs { n (2 1 1); }", []),
        ("numberOfSubdomains 4; method simple; simpleCoeffs { n (2 1 1); }", ["n gives 2 subdomains"]),
        ("numberOfSubdomains 8; method scotch;", ["This asks for 8 subdomains"]),
    ],
)
def test_a_decomposition_that_does_not_add_up_is_pointed_out(tmp_path, settings, expected):
    put(tmp_path, {**CAVITY, **IN_FOUR, "system/decomposeParDict": settings})
    results = results_of(tmp_path, check_environment(tmp_path))
    assert [each.message.split(",")[0] for result in results for each in result.findings] == expected


@pytest.mark.parametrize(
    ("request_", "command", "wrong"),
    [
        ("-n 4", "srun", None),
        ("-N2 --ntasks-per-node=2", "mpirun", None),
        ("--ntasks=2", "srun --mpi=pmix", 2),
        ("--nodes 2 --ntasks-per-node 4", "srun", 8),
        ("-n 8", "mpirun -np 4", None),
        ("-n 4", "mpirun -np 6", 6),
        ("-n 8", "srun -n $RANKS", None),
        ("-n 8", "decomposePar -force\nsrun", None),
        ("-n 8", "cd other\nsrun", None),
        ("-n 8", 'cd "$SLURM_SUBMIT_DIR"\nsrun', 8),
    ],
)
def test_a_job_is_held_to_its_cases_subdomains(tmp_path, request_, command, wrong):
    text = f"#!/bin/bash\n#SBATCH {request_}\n{command} icoFoam -parallel >log\n"
    findings = check_rank_count(put(tmp_path, IN_FOUR) / "job.sh", text, check_environment(tmp_path))
    expected = [(text.count("\n"), f"This starts {wrong} ranks")] if wrong else []
    assert [(each.line, each.message.split(",")[0]) for each in findings] == expected


def test_mpi_code_is_compiled_with_the_mpi_that_is_loaded(tmp_path):
    put(tmp_path, {"mpi/mpi.h": "typedef int MPI_Comm;", "mpi/mpicc": f'#!/bin/sh\nexec gcc -I{tmp_path}/mpi "$@"\n'})
    (tmp_path / "mpi/mpicc").chmod(0o755)
    files = {"a.c": "#include <mpi.h>\nMPI_Comm world;\nMPI_Com other;\n"}
    (fault,) = error_lines(tmp_path, files, "a.c", LocalShell(PATH=f"{tmp_path}/mpi:/usr/bin:/bin"))
    assert fault.startswith("a.c:3: unknown type name")


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("module\u00a0load gcc", "no-break space"),
        ("#SBATCH\u00a0--nodes=2", "no-break space"),
        ("srun \u2013n 4 a.out", "en dash"),
        ("cd \u201cmy run\u201d", "a straight quote"),
        ('echo "\u00e9t\u00e9 \u2013 fini"  # it\u2019s done', None),
    ],
)
def test_a_character_pasted_into_a_job_script_is_named(tmp_path, line, advice):
    script = put(tmp_path, {"job.sh": f"#!/bin/bash\n#SBATCH --time=1\n{line}\n"}) / "job.sh"
    findings = next(check_job_script(script, check_environment(tmp_path, SHELL))).findings
    assert [(each.line, advice in each.message) for each in findings] == [(3, True)] * bool(advice)


def test_a_script_whose_lines_end_in_carriage_returns_fails(tmp_path):
    assert "mac2unix" in error_lines(tmp_path, {"a.sh": "#!/bin/bash\recho hi\r"}, "a.sh", SHELL)[0]
