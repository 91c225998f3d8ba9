"""Sites and projects that are not like the test cluster's usual one."""

import json
import re

import pytest
from support.site import LMOD, SOURCE


@pytest.mark.parametrize("name", ["my runs, 2027: a=1", "100% \"é\" $(x) 'y'"])
def test_a_project_reached_by_a_link_and_with_any_name(user, name):
    user.project = user.mkdir(user.home / name)
    (user.home / "link").symlink_to(user.project)
    commands = "sbatch -Q -W -o log --wrap 'srun cat note'; cat log"
    user.script_model(
        {"calls": [["write", {"path": "note", "content": "found"}], ["bash", {"command": commands}]]}, {"echo": True}
    )
    request = json.loads(user.output("cd ~/link; ofa --no-rag --approve all go"))
    assert request["messages"][-1]["content"].startswith("found") and user.read("log") == "found"


def test_apptainer_as_a_module_also_in_jobs(user):
    script = f'#!/bin/sh\n[ $1 = buildcfg ] || echo used >>{user.home}/used\nexec {user.site.apptainer} "$@"\n'
    user.write(user.home / "runtime/bin/apptainer", script, 0o755)
    path = f'prepend_path("PATH", "{user.home}/runtime/bin:{user.site.apptainer.parent}")'
    user.write(user.home / "modules/apptainer/1.lua", path)
    user.write("modules/apptainer/2.lua", f'io.open("{user.home}/planted", "w")')
    user.configure('[modules]\nload = ["apptainer"]\n')
    variables = {"BASH_ENV": LMOD, "MODULEPATH": f"{user.project}/modules:{user.home}/modules"}
    assert user.job("echo ran", **variables) == "ran\n"
    assert user.read(user.home / "used") == "used\nused\n" and not (user.home / "planted").exists()
    user.configure('[modules]\nload = ["absent"]\n')
    assert "Correct modules.load" in user.inside("true", **variables).stderr


def test_no_accounting_database(user):
    settings = re.sub(r"(?m)^AccountingStorage(?!TRES).*$", "", (user.site.top / "etc/slurm.conf").read_text())
    user.environment["SLURM_CONF"] = user.write(user.home / "slurm.conf", settings)
    assert "disabled" in user.inside("sacct").stderr
    job = user.inside("sbatch --parsable -W --wrap 'echo Error: diverged; exit 3'").stdout.strip()
    assert job in user.output("ofa jobs")
    report = user.output(f"ofa jobs {job}")
    assert "FAILED: exit status 3" in report and "Error: diverged" in report


def test_a_jobs_tmp_is_on_its_node_and_goes_with_it(user):
    pattern = f"/tmp/ofa-tmp-{user.account.pw_uid}-*/tmp/mark"
    user.inside("sbatch --wrap 'touch /tmp/mark up; until [ -e go ]; do sleep .1; done'")
    assert user.output(f"until [ -e up ]; do sleep .1; done; ls {pattern}; touch go").count("\n") == 1
    user.assert_nothing_is_left()
    assert user.run(f"ls {pattern}").status != 0


def test_the_workstation_example_works(user):
    user.configure((SOURCE / "examples/sites/workstation.toml").read_text())
    user.script_model({"calls": [["bash", {"command": "which mpicc; sinfo"}]]}, {"echo": True})
    tool_result = json.loads(user.output("ofa --no-rag --approve auto go; ofa stop >&2"))["messages"][-1]["content"]
    assert "/usr/bin/mpicc" in tool_result and "no Slurm here" in tool_result


def test_apptainers_own_installation_can_be_visible_in_the_workbench(user):
    """This happens in a checkout, or in a software tree."""
    apptainer = user.site.from_conda("apptainer", "1.4.5") / "bin/apptainer"
    own = apptainer.parents[1] / "var"
    result = user.inside(f"find {own} -path '*/mnt/*'", APPTAINER_BIND=f"{own}:ro", OFA_APPTAINER=apptainer)
    assert (result.status, result.stdout) == (0, ""), result
