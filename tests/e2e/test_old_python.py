"""The host side on the oldest Python that it promises, with nothing but its two packages."""

import shutil
import subprocess

import pytest
from support.site import BUILD, SOURCE


@pytest.fixture(scope="module")
def python():
    prefix = BUILD / "cache/python3.9"
    if not (prefix / "done").exists():
        shutil.rmtree(prefix, ignore_errors=True)
        create = [BUILD / "tools/bin/micromamba", "create", "--yes", "--quiet", "--override-channels"]
        places = ["--channel=conda-forge", f"--root-prefix={BUILD}/cache/conda", f"--prefix={prefix}"]
        subprocess.run([*create, *places, "python=3.9", "pip"], check=True)
        install = [prefix / "bin/python", "-m", "pip", "install", "--quiet", "--no-deps", "--require-hashes"]
        subprocess.run([*install, "-r", SOURCE / "requirements/host.lock"], check=True)
        (prefix / "done").touch()
    return prefix / "bin/python"


def test_every_trusted_module_imports(python):
    parts = ("common", "cli", "config", "storage", "listener", "sandbox", "slurm", "host")
    files = [file.relative_to(SOURCE) for part in parts for file in (SOURCE / "ofa" / part).rglob("*.py")]
    modules = ", ".join(".".join(file.with_suffix("").parts) for file in files)
    script = f"import sys, ofa.cli.main, {modules}; print(sys.version)"
    assert subprocess.check_output([python, "-BEsc", script], cwd=SOURCE, text=True).startswith("3.9.")


def test_the_launcher_runs_a_command_in_the_workbench(python, site, tmp_path):
    (tmp_path / "project").mkdir()
    environment = {
        "HOME": str(tmp_path),
        "PYTHONPATH": str(SOURCE),
        "OFA_ROOT": str(site.prefix),
        "OFA_SCRATCH": str(tmp_path / "scratch"),
        "OFA_APPTAINER": str(site.apptainer),
        "PATH": "/usr/bin:/bin",
    }
    command = [python, "-Bm", "ofa", "exec", "--", "touch", "made"]
    subprocess.run(command, cwd=tmp_path / "project", env=environment, check=True, timeout=60)
    assert (tmp_path / "project/made").exists()
