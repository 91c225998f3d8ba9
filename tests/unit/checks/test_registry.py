"""Finding the checks, and choosing one for a path."""

import subprocess
import sys

import pytest
from support.checking import check_environment, put, results_of
from support.site import SOURCE

import ofa.checks
from ofa.checks.registry import check_names, describe_checks, find_file_check
from ofa.config.modes import load_mode

NEW_CHECK = """
from ofa.checks.registry import CheckDefinition
from ofa.checks.results import Finding, Result

def check_deck(path, environment):
    yield Result("deck", path, [Finding(path, 1, "It has no title.")])

CHECK = CheckDefinition("input decks", lambda path, text: path.suffix == ".deck", check_deck)
"""


def test_a_new_check_is_one_module(tmp_path, monkeypatch, request):
    put(tmp_path, {"deck.py": NEW_CHECK, "a.deck": "", "prompts/modes/own.toml": 'checks = ["deck"]'})
    monkeypatch.setattr(ofa.checks, "__path__", [*ofa.checks.__path__, str(tmp_path)])
    check_names.cache_clear()
    request.addfinalizer(check_names.cache_clear)
    (result,) = results_of(tmp_path / "a.deck", check_environment(tmp_path))
    assert (result.check, result.state) == ("deck", "failed") and "input decks" in describe_checks()
    assert list(load_mode("own", [tmp_path], check_names()).checks) == ["deck"]
    assert "deck" in load_mode("code", [SOURCE], check_names()).checks
    assert find_file_check(tmp_path / "a.deck", check_environment(tmp_path), ["job", "syntax"]) is None


@pytest.mark.parametrize(
    ("name", "text", "verifier"),
    [
        ("inputs", "#SBATCH -n 1\namr.n_cell = 8\nFoamFile {}", "check_job_script"),
        ("a.sh", "#!/bin/bash\n#SBATCH -n 1", "check_job_script"),
        ("inputs", "amr.n_cell = 8\nFoamFile {}", "check_dictionary"),
        ("inputs.qasm", "amr.n_cell = 8", "check_qasm"),
        ("a.py", "@simple_test", "check_reframe_test"),
        ("inputs.c", "amr.n_cell = 8", "check_inputs"),
    ],
)
def test_a_file_that_several_checks_match_gets_the_most_specific(tmp_path, name, text, verifier):
    chosen = find_file_check(put(tmp_path, {name: text}) / name, check_environment(tmp_path), check_names())
    assert chosen.verifier.__name__ == verifier


def test_listing_the_checks_imports_none():
    program = "import sys; from ofa.checks.registry import check_names; check_names(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], cwd=SOURCE, text=True).split()
    assert not {f"ofa.checks.{name}" for name in check_names()} & set(loaded)
