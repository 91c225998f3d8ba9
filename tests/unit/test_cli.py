"""The command line, as people mistype it."""

import pytest

from ofa.cli import parse
from ofa.errors import ConfigError


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("docter --json", "doctor"), ("stauts", "status"), ("job", "jobs"), ("help", "--help"), ("serve", "--serve")],
)
def test_a_mistyped_command_is_not_sent_to_the_model(typed, meant):
    with pytest.raises(ConfigError, match=f"mean `ofa {meant}`"):
        parse(typed.split())


@pytest.mark.parametrize("typed", ["explain", "hello", "rebuild", "help me", "-- help", "--hpc job"])
def test_a_short_question_is_still_one(typed):
    arguments = parse(typed.split())
    assert arguments.command == "chat" and arguments.question[-1] == typed.split()[-1]
