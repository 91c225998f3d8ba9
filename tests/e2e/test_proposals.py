"""`ofa install` proposes what real accounts, QOS and partitions allow, and tries it on the real controller."""

import contextlib
import re
import tomllib

import pytest
from support.faults.machine import as_administrator, controller_down
from support.site import LMOD, SOURCE, User, wait_for

DEFAULT_ACCOUNT = "sacctmgr -nP show user $USER format=DefaultAccount"
# By sinfo alone all have the same GPUs, and the default one would win.
PARTITIONS = """
AccountingStorageEnforce=associations,limits,qos
PartitionName=owned Nodes=node[1-2] AllowAccounts=owners
PartitionName=staff Nodes=node[1-2] AllowGroups=root
PartitionName=booked Nodes=node[1-2] ReqResv=YES
PartitionName=big Nodes=node[1-2] MinNodes=2
PartitionName=accel Nodes=node1 AllowAccounts=vision AllowQos=brief,single
"""
ACCOUNTING = """
add qos cpuonly MaxTRES=gres/gpu=0
add qos brief MaxWall=20 MaxTRES=gres/gpu=1,mem=6G
add qos single MaxJobsPU=1
add account owners,vision
add user {admin} account=vision qos=brief,single,cpuonly DefaultQOS=cpuonly
modify user {admin} set DefaultAccount=research
modify user {admin},{other} account=research set MaxSubmit=30 MaxWall=4:00:00 MaxTRES=node=1
modify account research set GrpTRES=gres/gpu=0
"""
UNDO_ACCOUNTING = """
modify account research set GrpTRES=gres/gpu=-1
modify user {admin},{other} account=research set MaxSubmit=-1 MaxWall=-1 MaxTRES=node=-1
delete user {admin} account=vision
delete account owners,vision
delete qos cpuonly,brief,single
"""


@contextlib.contextmanager
def restricted(admin):
    def manage(commands, check):
        names = {"admin": admin.name, "other": admin.site.variables["OFA_TEST_OTHER_USER"]}
        for line in commands.format(**names).strip().splitlines():
            as_administrator(admin, "sacctmgr", "--immediate", *line.split(), check=check)

    def wait_for_nodes():  # until they have registered again, --test-only finds no GPU
        wait_for(lambda: admin.output("scontrol show nodes").count("SlurmdStartTime=2") == 2, "the nodes")

    configuration = admin.site.top / "etc/slurm.conf"
    original = configuration.read_text()
    try:
        manage(ACCOUNTING, check=True)  # first, since a partition cannot name a QOS that does not exist
        with controller_down(admin):
            configuration.write_text(
                re.sub("(?m)^PartitionName=.*", r"\g<0> DenyAccounts=vision", original) + PARTITIONS
            )
        wait_for_nodes()
        yield
    finally:
        with controller_down(admin):
            configuration.write_text(original)
        manage(UNDO_ACCOUNTING, check=False)
        wait_for_nodes()


@pytest.fixture(scope="module")
def admin(site):
    with contextlib.closing(User(site, "OFA_TEST_ADMIN")) as admin, restricted(admin):
        yield admin


def install(user, before="", options="--non-interactive"):
    """Return a command that installs into the user's own prefix, afresh. A link stands in for the image's copy."""
    version = (user.site.prefix / "current").resolve()
    prefix = user.mkdir(user.home / "prefix")
    (prefix / "site.toml").unlink(missing_ok=True)
    user.write(prefix / "versions" / version.name / "site.toml", (SOURCE / "site.toml").read_text())
    link = f"ln -sf {version}/ofa.sif {prefix}/versions/{version.name}"
    return f"{link}; {before} ofa install {prefix} --no-repack {options}"


def written(user):
    return tomllib.loads((user.home / "prefix/site.toml").read_text())


def test_the_model_goes_where_an_account_and_a_qos_of_the_users_allow_it(admin):
    result = admin.run(install(admin))
    assert result.status == 0 and "Slurm accepts the model's allocation" in result.stderr, result
    scheduler = written(admin)["scheduler"]
    assert admin.output(scheduler.pop("account_discovery")) == "vision\n"
    assert scheduler == {
        "partition": "accel",
        "gres": "gpu:1",
        "mem": "6G",
        "walltime": "00:20:00",
        "extra_args": ["--qos=brief"],
    }
    admin.script_model({"text": "From the GPU."})
    try:
        assert "From the GPU." in admin.output("ofa --no-rag hi", OFA_SITE_TOML=admin.home / "prefix/site.toml")
        assert admin.queue("%P %a %q") == ["accel vision brief"]
    finally:
        admin.output("ofa stop")
        del admin.environment["OLLAMA_MODELS"], admin.environment["OFA_APPTAINER"]


def test_a_user_with_no_right_to_a_gpu_gets_cpus_and_the_limits_of_their_account(admin, other_user):
    blob = other_user.write(other_user.home / "prefix/models/blobs/sha256-0", "")
    other_user.output(f"truncate --size=3G {blob}")
    scratch = other_user.mkdir(other_user.home / "fast")
    result = other_user.run(install(other_user, before=f". {LMOD};"), SCRATCH=scratch)
    assert result.status == 0 and "gives none of your accounts a GPU" in result.stderr, result
    tables = written(other_user)
    assert tables["scheduler"] == {
        "partition": "main",
        "gres": "none",
        "mem": "9G",
        "account_discovery": DEFAULT_ACCOUNT,
    }
    assert tables["limits"] == {"max_nodes": 1, "max_time": "04:00:00", "max_active_jobs": 30}
    assert tables["site"]["scratch"] == "$SCRATCH"
    variables = {"OFA_SITE_TOML": other_user.home / "prefix/site.toml", "OFA_SCRATCH": None, "SCRATCH": scratch}
    assert other_user.job("echo ran", **variables) == "ran\n" and (scratch / ".ofa/usage").is_dir()


def test_an_answer_that_slurm_refuses_is_asked_for_again(admin):
    wizard = admin.terminal(install(admin, options=""))
    partitions, asked = ["owned", "accel"], 0
    while "Wrote" not in wizard.text:
        wait_for(lambda n=asked: wizard.read() and (wizard.text.count("]:") > n or "Wrote" in wizard.text), "")
        asked += 1
        wizard.type(partitions.pop(0) if "partition [" in wizard.text.strip().splitlines()[-1] else "")
    assert wizard.finish() == 0 and "Slurm would not start the model's allocation" in wizard.text
    assert not partitions and written(admin)["scheduler"]["partition"] == "accel"
