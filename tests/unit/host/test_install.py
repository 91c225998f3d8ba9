"""`ofa install`'s proposals and wizard, and how `ofa doctor` reports a failure."""

import io
import subprocess
import tomllib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ofa.cli.main import run
from ofa.common import walltime
from ofa.common.errors import ConfigError
from ofa.config.paths import user_name
from ofa.config.settings import ModuleSettings, Settings, overlay_settings
from ofa.host.doctor import runner
from ofa.host.doctor.failure import Failed
from ofa.host.doctor.trials import Trials
from ofa.host.install import software
from ofa.host.install.interconnect import interconnect_devices
from ofa.host.install.proposal import Proposal
from ofa.host.install.proposals import propose_settings
from ofa.host.install.scratch import find_scratch
from ofa.host.install.wizard import confirm_proposals, fill_template, settle_allocation
from ofa.sandbox.apptainer import explain_failure
from ofa.sandbox.context import Context
from ofa.sandbox.modules import modules_for_release

SOURCE = Path(__file__).parents[3]
TEMPLATE = (SOURCE / "site.toml").read_text()


@pytest.mark.parametrize("name", ["nvidia-cluster", "cray-amd", "workstation"])
def test_each_example_site_is_valid(name):
    tables = tomllib.loads((SOURCE / f"examples/sites/{name}.toml").read_text())
    assert overlay_settings(Settings(), tables, name) != Settings()


@given(st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\x7f")))
def test_whatever_is_typed_stays_one_value(text):
    written = fill_template(TEMPLATE, [Proposal("site.name", text, ""), Proposal("sandbox.read_only", [text], "")])
    tables = {name: table for name, table in tomllib.loads(written).items() if table}
    assert tables == {"site": {"name": text}, "sandbox": {"read_only": [text]}}


def environ_with_fake_programs(folder, **scripts):
    for name, script in scripts.items():
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o755)
    return {"HOME": str(folder / "home"), "PATH": str(folder), "SLURM_CONF": str(folder / "none")}


def propose_for(folder, rows, srun="", needs="", **partitions):
    """Return the proposals for a cluster with no accounting. A row is PARTITION|NODES|GRES|MEMORY."""
    names = {row.partition("|")[0].rstrip("*"): row.split("|")[1] for row in rows}
    records = "\n\n".join(
        f"PartitionName={name} State=UP TotalNodes={nodes} {partitions.get(name, '')}" for name, nodes in names.items()
    )
    environ = environ_with_fake_programs(
        folder,
        salloc="",
        srun=srun,
        scontrol=f"[ $2 = config ] && echo 'ClusterName = big' || echo '{records}'",
        sinfo="echo '{}'".format("\n".join(rows).replace("|", "\x1f")),
    )
    if needs:
        (folder / "blobs").mkdir()
        subprocess.run(["truncate", f"--size={needs}", folder / "blobs/weights"], check=True)
    return {proposal.key: proposal for proposal in propose_settings(Context(environ, Path("/")), folder)}


ROWS = [
    "short*|2000|(null)|240000",
    "debug|200|gpu:h100:4(S:0-1)|360000",
    "old|900|gpu:v100:2|100000",
    "gpu|130|gpu:h100:4(S:0-1),tmp:9|360000+",
    "fat|4|gpu:h100:8|2000000",
]


@pytest.mark.parametrize(
    ("weights", "srun", "expected"),
    [
        ("", "", ["gpu", "gpu:1", "30G"]),
        ("60G", "", ["gpu", "gpu:1", "68G"]),
        ("400G", "", ["fat", "gpu:1", "408G"]),
        ("", 'case "$*" in *=gpu:1*) exit 1; esac', ["gpu", "gpu:h100:1", "30G"]),
        ("", 'case "$*" in *--mem*) exit 1; esac', ["gpu", "gpu:1", None]),
        ("", 'case "$*" in *--gres*) exit 1; esac', ["short", "none", "14G"]),
        ("", "exit 1", ["gpu", "gpu:1", "30G"]),
    ],
)
def test_the_allocation_is_the_best_that_holds_the_model_and_is_accepted(tmp_path, weights, srun, expected):
    proposed = propose_for(tmp_path, ROWS, srun, weights, old="State=DOWN")
    assert [
        getattr(proposed.get(f"scheduler.{key}"), "value", None) for key in ("partition", "gres", "mem")
    ] == expected
    assert proposed["limits.max_nodes"].value == 16 and "scheduler.account_discovery" not in proposed


def test_a_refusal_that_nobody_can_be_asked_about_is_written_with_a_warning(capsys):
    proposals = [Proposal("scheduler.gres", "gpu:1", "")]
    assert settle_allocation(proposals, lambda _: "Invalid qos.", may_ask=False) == proposals
    assert "would not start the model's allocation. Invalid qos." in capsys.readouterr().err


@given(st.integers(1, 10**6))
def test_a_time_reads_back_as_it_was_written(minutes):
    assert walltime.minutes(walltime.text(minutes)) == minutes


@pytest.mark.parametrize(
    ("file_systems", "variables", "expected"),
    [
        ({"home": "nfs4", "big": "lustre"}, {}, "{top}/big/scratch/$USER"),
        ({"home": "nfs4", "big": "lustre", "deep": "gpfs"}, {"SCRATCH": "deep"}, "$SCRATCH"),
        ({"home": "nfs4", "big": "xfs"}, {"SCRATCH": "deep"}, ""),
        ({}, {"SCRATCH": "home", "WORK": "deep"}, "$WORK"),
    ],
)
def test_scratch_is_a_folder_of_the_users_own_that_is_not_local_to_the_node(
    tmp_path, file_systems, variables, expected
):
    for name in ("home", "deep", f"big/scratch/{user_name()}"):
        (tmp_path / name).mkdir(parents=True)
    table = "".join(f"x {tmp_path}/{name} {kind} rw 0 0\n" for name, kind in file_systems.items())
    (tmp_path / "mounts").write_text(f"x / ext4 rw 0 0\n{table}")
    environ = {name: f"{tmp_path}/{value}" for name, value in variables.items()}
    assert find_scratch(environ, tmp_path / "home", tmp_path / "mounts") == expected.format(top=tmp_path)


def test_the_interconnect_is_found_on_this_node_or_from_slurm(tmp_path):
    assert interconnect_devices({"SwitchType": "(null)"}, ["(null)", "library,ibm"], tmp_path) == []
    assert interconnect_devices({}, ["rome,hdr200"], tmp_path) == ["/dev/infiniband/*"]
    assert interconnect_devices({"SwitchType": "switch/hpe_slingshot"}, [], tmp_path) == ["/dev/cxi*", "/dev/xpmem"]
    (tmp_path / "hfi1_0").touch()
    assert interconnect_devices({}, [], tmp_path) == ["/dev/hfi1*"]


def test_software_is_found_where_modulefiles_point_and_no_folder_of_data_is_shown(tmp_path, monkeypatch):
    monkeypatch.setattr(software, "_is_public", Path.is_dir)  # pytest's folder is closed to others
    for name in ("a/modules/gcc", "b/sw/gcc/13/bin", "b/data", "projects/ours/tool/lib", "old/bin", "home/own/bin"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "a/modules/gcc/13.lua").write_text(
        f'prepend_path("PATH", "{tmp_path}/b/sw/gcc/13/bin:/usr/bin")\nsetenv("DATA", "{tmp_path}/b/data")\n'
        f"-- It was in {tmp_path}/old\nset root {tmp_path}/projects/ours/tool\nset own {tmp_path}/home/own/bin\n"
    )
    environ = {"HOME": f"{tmp_path}/home", "MODULESHOME": "/usr/share/lmod", "MODULEPATH": f"{tmp_path}/a/modules"}
    found = software.software_trees(Context(environ, Path("/")))
    assert found == [f"{tmp_path}/{name}" for name in ("a", "b/sw", "projects/ours/tool")]


@pytest.mark.parametrize(
    ("release", "loaded"), [('PLATFORM_ID="platform:el8"', ["a"]), ("PLATFORM_ID=platform:el9", ["b"]), ("ID=sles", [])]
)
def test_the_cuda_module_follows_the_nodes_release(tmp_path, release, loaded):
    (tmp_path / "os-release").write_text(f"NAME=x\n{release}\n")
    assert modules_for_release(ModuleSettings((), "a", "b"), tmp_path / "os-release") == loaded


def test_doctor_gives_up_on_a_runtime_that_hangs(tmp_path, monkeypatch):
    monkeypatch.setattr(runner, "START_SECONDS", 0.2)
    environ = environ_with_fake_programs(tmp_path, apptainer="/bin/sleep 1000 & wait")
    with pytest.raises(Failed, match="squashfuse hangs"):
        Trials(runner.Runner({**environ, "OFA_IMAGE": __file__})).fuse()


def test_the_wizard_asks_again_for_what_slurm_would_refuse(tmp_path, monkeypatch, capsys):
    proposed = propose_for(tmp_path, ["gpu|4|gpu:4|360000", "new|4|gpu:4|360000"], new="State=DOWN")
    asked = [proposed["scheduler.partition"], proposed["scheduler.mem"]]
    monkeypatch.setattr("sys.stdin", io.StringIO("gpuu\ngpu,new\n80 GB\n80gb\n"))
    assert [proposal.value for proposal in confirm_proposals(asked)] == ["gpu,new", "80gb"]
    stderr = capsys.readouterr().err
    assert "no partition gpuu. Did you mean gpu?" in stderr and 'such as "80G"' in stderr


def test_a_prefix_that_cannot_be_written_is_found_before_any_question(tmp_path, monkeypatch):
    monkeypatch.setattr("os.access", lambda path, mode: Path(path) != tmp_path)  # root can write anywhere
    with pytest.raises(ConfigError, match=f"cannot write to {tmp_path}"):
        run(["install", str(tmp_path / "apps/ofa"), "--image", __file__])


def test_doctor_keeps_a_fix_together_with_its_alternative():
    failure = Failed.from_message("ofa: Slurm refused it. Set OFA_PARTITION. Or use --local.")
    assert failure.args == ("Slurm refused it.", "Set OFA_PARTITION. Or use --local.")


def test_doctor_shows_one_fault_as_one_failure(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("os.environ", {"HOME": str(tmp_path), "PATH": "", "OFA_WALLTIME": "soon"})
    assert run(["doctor"]) == 1
    report = capsys.readouterr().out
    assert report.count("FAIL") == 1 and "-     gpu        Not tried. Mend settings first." in report


def test_an_image_that_was_copied_in_part_is_not_blamed_on_fuse():
    stderr = "FATAL: squashfuse_ll exited: Something went wrong trying to read the squashfs image."
    assert "Copy it again" in explain_failure(stderr)
