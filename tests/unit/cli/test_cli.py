"""The command line, as people mistype it."""

import pytest

from ofa.cli import chat
from ofa.cli.main import parse, run
from ofa.common.errors import ConfigError, SlurmError


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("docter --json", "doctor"), ("stauts", "status"), ("job", "jobs"), ("serve", "--serve")],
)
def test_a_mistyped_command_is_not_sent_to_the_model(typed, meant):
    with pytest.raises(ConfigError, match=f"mean `ofa {meant}`"):
        parse(typed.split())


@pytest.mark.parametrize("typed", ["explain", "hello", "rebuild", "help me", "-- help", "--hpc job"])
def test_a_short_question_is_still_one(typed):
    command, arguments = parse(typed.split())
    assert command is chat and arguments.question[-1] == typed.split()[-1]


def test_models_says_what_is_installed(tmp_path, monkeypatch, capsys):
    manifest = tmp_path / "models/manifests/registry.ollama.ai/library/phi4/14b"
    manifest.parent.mkdir(parents=True)
    manifest.write_text("{}")
    monkeypatch.setattr("os.environ", {"HOME": str(tmp_path / "home"), "OFA_ROOT": str(tmp_path), "PATH": ""})
    assert run(["models", "list"]) == 0 and capsys.readouterr().out == "phi4:14b\n"
    assert run(["models", "setup"]) == 0 and "phi4:14b is installed" in capsys.readouterr().err


def test_jobs_says_so_where_there_is_no_cluster(tmp_path, monkeypatch):
    monkeypatch.setattr("os.environ", {"HOME": str(tmp_path / "home"), "PATH": str(tmp_path)})
    with pytest.raises(SlurmError, match="no Slurm cluster"):
        run(["jobs"])


def test_help_needs_no_dashes(capsys):
    with pytest.raises(SystemExit, match="0"):
        parse(["help"])
    assert "other commands" in capsys.readouterr().out
