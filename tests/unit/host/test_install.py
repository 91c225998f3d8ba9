"""`ofa install`'s proposals and wizard, and how `ofa doctor` reports a failure."""

import io
import tomllib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ofa.cli.main import run
from ofa.common.errors import ConfigError
from ofa.config.settings import ModuleSettings, Settings, overlay_settings
from ofa.host.doctor import runner
from ofa.host.doctor.failure import Failed
from ofa.host.doctor.trials import Trials
from ofa.host.install.proposals import Proposal, propose_settings
from ofa.host.install.wizard import confirm_proposals, fill_template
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


def test_the_models_partition_is_not_a_debug_down_or_cpu_one(tmp_path):
    rows = [
        "up|short*|2000|(null)|240000|4:00:00",
        "up|debug|200|gpu:h100:4(S:0-1)|360000|1:00:00",
        "down|old|900|gpu:v100:2|100000|infinite",
        "up|gpu|130|gpu:h100:4(S:0-1),tmp:9|360000+|2-00:00:00",
    ]
    listing = "echo '{}'".format("\n".join(rows))
    environ = environ_with_fake_programs(
        tmp_path, salloc="", scontrol="echo 'ClusterName = big'", sinfo=listing.replace("|", "\x1f")
    )
    proposed = {proposal.key: proposal.value for proposal in propose_settings(Context(environ, Path("/")))}
    assert (proposed["scheduler.partition"], proposed["scheduler.mem"]) == ("gpu", "90000M")
    assert proposed["limits.max_nodes"] == 16 and "scheduler.account_discovery" not in proposed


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
    listing = "echo 'up|gpu|4|gpu:4|360000|1:00:00'; echo 'down|new|4|gpu:4|360000|1:00:00'"
    environ = environ_with_fake_programs(
        tmp_path, salloc="", scontrol="echo 'ClusterName = big'", sinfo=listing.replace("|", "\x1f")
    )
    asked = [
        proposal
        for proposal in propose_settings(Context(environ, Path("/")))
        if proposal.key.endswith(("partition", "mem"))
    ]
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
