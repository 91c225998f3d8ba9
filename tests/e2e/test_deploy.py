"""An administrator with no root, no network and only the SIF installs ofa, and two other users work from it."""

import contextlib
import json
import re
import shutil
import tomllib

import pytest
from support.site import BUILD, LMOD, User, wait_for


@pytest.fixture(scope="module")
def environment_modules(site):
    """Install Environment Modules from conda-forge, since Debian's package would remove Lmod."""
    return next(site.from_conda("environment-modules", "5").glob("**/init/bash"))


@pytest.fixture(scope="module")
def admin(site):
    with contextlib.closing(User(site, "OFA_TEST_ADMIN")) as admin:
        admin.prefix = admin.mkdir(site.top / "run/apps") / "ofa"
        shutil.copyfile(BUILD / "ofa.sif", admin.project / "ofa.sif")
        (admin.project / "ofa.sif").chmod(0o644)
        admin.write(admin.home / "bin/python3", "#!/bin/sh\necho too old >&2; exit 1\n", 0o755)
        admin.environment.update(
            PATH=f"{admin.home}/bin:{site.apptainer.parent}:/usr/bin:/bin",
            OFA_SITE_TOML=None,
            MODULEPATH=f"{site.software}/modules",
            PREFIX=admin.prefix,
        )
        admin.output("mkdir $PREFIX; apptainer run -B $PREFIX ofa.sif unpack $PREFIX")
        wizard = admin.terminal(f". {LMOD}; umask 077; $PREFIX/bin/ofa install $PREFIX --image ofa.sif --no-repack")
        answers = {"The cluster's name": "Tiny", "Most nodes": "many", "That value is not valid": "1"}
        asked = 0
        while "Installed" not in wizard.text:
            wait_for(lambda n=asked: wizard.read() and (wizard.text.count("]:") > n or "Installed" in wizard.text), "")
            asked += 1
            last_lines = "".join(wizard.text.strip().splitlines()[-2:])
            wizard.type(answers.pop(next((key for key in answers if key in last_lines), None), ""))
        assert wizard.finish() == 0 and not answers
        admin.output(f"cp -r {site.prefix}/models $PREFIX/")
        yield admin
        shutil.rmtree(admin.prefix.parent)


def with_module(user, admin, init=LMOD):
    user.environment.update(PATH="/usr/bin:/bin", OFA_SITE_TOML=None)
    return f". {init}; module use {admin.prefix}/modulefiles; module load assistant; "


def test_the_wizard_proposes_what_slurm_and_the_modules_show(admin):
    written = tomllib.loads((admin.prefix / "site.toml").read_text())
    assert written["site"]["name"] == "Tiny"
    assert written["scheduler"] == {
        "partition": "main",
        "gres": "gpu:1",
        "mem": "8000M",
        "account_discovery": "sacctmgr -nP show user $USER format=DefaultAccount",
    }
    assert written["sandbox"] == {"software": "host", "read_only": [str(admin.site.software)]}
    assert written["limits"] == {"max_nodes": 1, "max_time": "24:00:00"}


def test_two_users_work_at_once_under_lmod_and_environment_modules(admin, user, other_user, environment_modules):
    work = """
        module help assistant; touch $OFA_ROOT/site.toml || echo read-only
        /usr/bin/python3 -c 'import ofa_client; print("client")'
        ofa search 'job arrays'
        OFA_NUM_PREDICT=3 OFA_TEMPERATURE=0 ofa --no-rag 'Tell me a long story.' </dev/null
        ofa stop && ofa exec -- srun id -un
    """
    users = {user: LMOD, other_user: environment_modules}
    running = {account: account.start(with_module(account, admin, init) + work) for account, init in users.items()}
    for account, run in running.items():
        assert run.finish().status == 0, run
        assert run.stdout.startswith("read-only\nclient\n") and run.stdout.endswith(f"\n{account.name}\n"), run
        assert "job_array.html" in run.stdout and "The reply reached the limit" in run.stderr
        assert "Type `ofa`" in run.stderr and 'ofa --hpc "question"' in run.stderr


@pytest.mark.parametrize(
    ("typed", "offered"), [("ofa --app", "--approve"), ("ofa do", "doctor"), ("ofa jobs --j", "--json")]
)
def test_bash_completes_commands_and_their_flags(admin, user, typed, offered):
    script = f"""
        . ${{XDG_DATA_DIRS%%:*}}/bash-completion/completions/ofa
        COMP_WORDS=({typed}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); _ofa; echo ${{COMPREPLY[@]}}
    """
    assert user.output(with_module(user, admin) + script) == f"{offered}\n"


def test_the_sites_own_text_and_documents_override_the_images(admin, user):
    admin.write("docs/quota.md", "# Quota\n\nAsk for more quota on Tiny with the embiggen command.\n")
    admin.write("collections.toml", '[[collections.hpc_docs.sources]]\npath = "docs"\n')
    admin.write(admin.prefix / "AGENTS.md", "Never wake the dragon.")
    admin.write(admin.prefix / "prompts/modes/hpc.toml", 'prompt = "Speak Tinyish."\ncollections = ["hpc_docs"]')
    admin.output("$PREFIX/bin/ofa index --config collections.toml")
    user.script_model({"echo": True})
    request = user.output(with_module(user, admin) + "ofa --local --hpc 'How do I get more quota on Tiny?'")
    assert all(text in request for text in ("dragon", "Tinyish", "embiggen"))
    admin.output("rm -r $PREFIX/vectordb")


def another_build(admin):
    """Make the same image with other labels. An overlay partition holds them, which is quicker than a build."""
    labels = {"ofa.version": "9", "ofa.inputs": "f" * 64}
    admin.write("layer/.singularity.d/labels.json", json.dumps(labels))
    overlay = "--datatype 4 --parttype 4 --partfs 1 --partarch 2 --groupid 1"
    admin.output(
        f"cp ofa.sif newer.sif; mksquashfs layer layer.squashfs; apptainer sif add {overlay} newer.sif layer.squashfs"
    )
    return "newer.sif"


def test_an_upgrade_keeps_the_sites_edits_and_its_jobs(admin, user, environment_modules):
    load = with_module(user, admin)
    submit = (
        "ofa exec -- sbatch --parsable -o {0} {1} --wrap 'touch up; until [ -e go ]; do sleep .1; done; srun echo {0}'"
    )
    queued, _ = user.output(load + submit.format("queued", "-H") + "; " + submit.format("running", "")).split()
    wait_for((user.project / "up").exists, "the running job")
    before, (old,) = (admin.prefix / "site.toml").read_text(), (admin.prefix / "versions").iterdir()
    admin.output(f"$PREFIX/bin/ofa install $PREFIX --image {another_build(admin)}")
    (new,) = set((admin.prefix / "versions").iterdir()) - {old}
    assert (admin.prefix / "site.toml").read_text() == before
    for init in (LMOD, environment_modules):
        assert user.output(with_module(user, admin, init) + "command -v ofa") == f"{new}/bin/ofa\n"
    assert user.output(f"{load}module load assistant/{old.name}; command -v ofa") == f"{old}/bin/ofa\n"
    user.output(f"{load}touch go; ofa exec -- scontrol release {queued}")
    wait_for(lambda: not user.queue(), "both jobs")
    assert (user.read("queued"), user.read("running")) == ("queued\n", "running\n")


def test_only_the_administrator_can_change_the_install(admin):
    assert admin.output("find $PREFIX/versions -not -type l -perm /022") == ""


def test_the_install_has_the_manual_that_its_site_file_names(admin):
    named = re.search(r"\S+\.md", (admin.prefix / "site.toml").read_text())[0]
    assert (admin.prefix / named).read_text().startswith("# Configuration")


def test_the_launcher_imports_from_one_file(admin):
    """On Lustre, each module's own file would cost every start, and every rank of a job, several round trips."""
    program = (
        "import sys; before = {*sys.modules}; import ofa.host.chat, ofa.cli.commands.exec, ofa.slurm.node.step;"
        "print(*{type(getattr(sys.modules[name], '__loader__', 0)).__name__ for name in {*sys.modules} - before})"
    )
    loaders = admin.output([admin.prefix / "current/python/bin/python3", "-I", "-c", program]).split()
    assert "_Loader" in loaders and "SourceFileLoader" not in loaders
