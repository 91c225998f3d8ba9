"""Modes and their checks through the image, with real Slurm, modules and OpenFOAM, and a scripted model."""

import json

import pytest
from support.checking import CAVITY, DEBIAN_OPENFOAM, changed

JOB = "#!/bin/bash\n#SBATCH --time=5\n#SBATCH --partition=debug\nmodule load greeter\ngreet\n"
UNSOLVABLE = changed(CAVITY, "system/fvSolution", "PCG", "Magic")


@pytest.fixture
def site_user(user):
    user.use_host_software('pass_env = ["WM_PROJECT_DIR", "FOAM_TUTORIALS"]\n')
    user.environment["WM_PROJECT_DIR"] = DEBIAN_OPENFOAM
    return user


def write_all(user, folder, files):
    for name, text in files.items():
        user.write(f"{folder}/{name}", text)


def files_below(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


def blocks(files):
    return "\n".join(f"`{name}`\n```\n{text}```" for name, text in files.items())


def write(path, content):
    return {"calls": [["write", {"path": path, "content": content}]]}


def json_objects(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def verdicts(result):
    return [(each["check"], each["state"]) for each in json_objects(result) if "check" in each]


def test_job_scripts(site_user):
    scripts = {
        "sound": (JOB + "cat >next.sh <<END\n#SBATCH --time=1\nEND\n", None),
        "late": (JOB + "#SBATCH --nodes=1\n", 6),
        "option": (JOB.replace("--time", "--tmie"), 2),
        "partition": (JOB.replace("debug", "absent"), 3),
        "memory": (JOB.replace("--time=5", "--mem=9T"), 2),
        "module": (JOB.replace("greeter", "absent"), 4),
        "syntax": (JOB + "fi\n", 6),
    }
    write_all(site_user, "jobs", {name: text for name, (text, _) in scripts.items()})
    result = site_user.run("ofa check --json jobs/*")
    found = {each["path"]: each["line"] for check in json_objects(result) for each in check["findings"]}
    assert found == {f"jobs/{name}": line for name, (_, line) in scripts.items() if line}
    assert [each["state"] for each in json_objects(result) if each["subject"] == "jobs/sound"] == ["passed"] * 4
    assert result.status == 1 and site_user.queue() == []


def test_what_cannot_be_checked_is_reported_as_not_checked(user):
    user.write("job.sh", JOB + "cat /data/input\n")
    user.write("notes.txt", "words")
    write_all(user, "case", CAVITY)
    told = user.output("ofa check *")
    assert "warning: /data/input will not be there" in told and "not checked: kind of file, notes.txt" in told
    assert "not checked: modules, job.sh: The sandbox has no module" in told
    assert "passed: patches, case" in told and "The sandbox has no blockMesh" in told
    for path, cause in {"absent": "There is no", "notes.txt": "No check fits", "/etc": "outside the bound"}.items():
        result = user.run(f"ofa check {path}")
        assert result.status == 1 and cause in result.stderr


def test_a_case_takes_one_step_on_a_copy(site_user):
    write_all(site_user, "sound", CAVITY)
    write_all(site_user, "broken", UNSOLVABLE)
    result = site_user.run("ofa check sound broken")
    assert "passed: blockMesh, sound\npassed: checkMesh, sound\npassed: one step of icoFoam, sound\n" in result.stdout
    assert "broken/system/fvSolution:4: Unknown symmetric matrix solver type Magic" in result.stdout
    assert result.status == 1 and files_below(site_user.project / "sound") == CAVITY


def test_the_model_gets_the_findings_and_the_user_the_verdicts(user):
    mend = {"calls": [["edit", {"path": "a.c", "old": "0}", "new": "0;}"}]], "expect": "a.c:2: expected ';'"}
    user.script_model(write("a.c", "int main(void) {\nreturn 0}\n"), mend, {"text": "Done."})
    result = user.run("ofa --no-rag --approve auto --json go")
    assert result.status == 0 and verdicts(result) == [("syntax", "failed"), ("syntax", "passed")]

    user.script_model(write("b.py", "def f(:\n"), {"text": "Done."}, {"text": "It stays.", "expect": "Mend this"})
    result = user.run("ofa --no-rag --approve auto go")
    assert result.status == 1 and "It stays." in result.stdout and "failed: Python syntax, b.py" in result.stderr
    result = user.run("rm b.py; ofa --no-rag --approve auto --no-checks --json go")
    assert result.status == 0 and verdicts(result) == []


def test_a_case_is_planned_written_repaired_and_saved(site_user):
    write_all(site_user, "tutorials/icoFoam/box", changed(CAVITY, "0/p", "dim", "// the tutorial's own\ndim"))
    write_all(site_user, "tutorials/icoFoam/lidDriven", CAVITY)
    site_user.script_model(
        {"text": "icoFoam/box", "expect": "icoFoam/lidDriven\nicoFoam/box"},
        {"text": "\n".join([*CAVITY, "../0/escape"]), "expect": "the tutorial's own"},
        *({"text": f"```\n{text}```", "expect": f"Write {name}"} for name, text in UNSOLVABLE.items()),
        {"text": blocks({"system/fvSolution": CAVITY["system/fvSolution"]}), "expect": "system/fvSolution:4: Unknown"},
    )
    task = "ofa --openfoam --no-rag --approve auto --json --save runs/one 'a lid-driven flow'"
    result = site_user.run(task, FOAM_TUTORIALS=site_user.project / "tutorials")
    assert result.status == 0 and verdicts(result)[-1] == ("one step of icoFoam", "passed"), result
    assert files_below(site_user.project / "runs") == {f"one/{name}": text for name, text in CAVITY.items()}
    for folder, cause in {"runs/one": "replaces nothing", "../out": "outside the bound"}.items():
        result = site_user.run(f"ofa --openfoam --save {folder} again")
        assert result.status == 1 and cause in result.stderr


def test_a_fast_case_in_a_chat_asks_before_it_runs_and_is_saved_on_request(site_user):
    start = {"calls": [["new_case", {"request": "cavity"}]]}
    site_user.script_model(start, {"text": blocks(CAVITY), "expect": "from ESI"})
    site_user.mkdir(site_user.project / "elsewhere")
    (site_user.mkdir(site_user.project / "linked") / "0").symlink_to("../elsewhere")
    chat = site_user.terminal("exec ofa --openfoam --fast --no-rag")
    chat.resize(200, 200)
    chat.expect("ofa>")
    chat.type("a cavity")
    chat.expect("run blockMesh, checkMesh, icoFoam on the drafted case")
    chat.type("y")
    chat.expect("ofa>", count=2)
    assert "passed: one step of icoFoam" in chat.text
    for line, answer in [("linked", "leads out of linked"), ("mine", "Saved mine/"), ("./mine", "would be replaced")]:
        chat.type(f"save {line}")
        chat.expect(answer)
    assert files_below(site_user.project) == {f"mine/{name}": text for name, text in CAVITY.items()}


def test_an_empty_collection_is_pointed_out_and_the_circuit_tool_works(user):
    call = ["circuit", {"circuit": "qreg q[1]; h q[0]; z q[0]; h q[0];", "compare_to": "0 1\n1 0"}]
    user.script_model({"calls": [call]}, {"text": "Equal.", "expect": "global phase: yes"})
    result = user.run("ofa --quantum-computing 'Is HZH X?'")
    assert (
        result.status == 0
        and "Equal." in result.stdout
        and "`ofa index --collection quantum_computing`" in result.stderr
    )


def test_a_site_adds_a_mode_whose_case_starts_from_an_indexed_tutorial(user):
    root = user.mkdir(user.home / "root")
    mode = 'description = "our flows"\nprompt = "Ours."\ncollections = ["flows"]\ntools = ["new_case"]\n'
    user.write(root / "prompts/modes/flows.toml", mode)
    user.write(root / "collections.toml", '[[collections.flows.sources]]\npath = "tutorials"\n')
    write_all(user, root / "tutorials/lidDrivenCavity", CAVITY)
    write_all(user, root / "tutorials/damBreak", {"system/controlDict": "application interFoam;\n"})
    user.environment.update(OFA_ROOT=root, OFA_IMAGE=user.site.prefix / "ofa.sif")
    listed = user.output("ofa --list-modes")
    assert "our flows\n    The collection flows is empty" in listed and "\nreframe " in listed
    user.output("ofa index --collection flows")
    user.script_model({"text": blocks(CAVITY), "expect": '<doc source="tutorials/lidDrivenCavity/system/fvSchemes">'})
    result = user.run("ofa --mode flows --fast --save new 'a cavity with a lid'")
    assert result.status == 0 and "is empty" not in result.stderr and files_below(user.project / "new") == CAVITY


def test_a_shipped_collection_is_fetched_from_its_pinned_source(user):
    user.write(user.home / ".gitconfig", f'[url "{user.home}/mirror/"]\ninsteadOf = https://github.com/\n')
    result = user.run("ofa index --dry-run --collection marbles_src")
    assert "Cannot fetch" in result.stderr and f"{user.home}/mirror/NREL/marbles.git" in result.stderr
