"""A command is one module in ofa/cli/commands."""

import sys

import pytest

from ofa.cli import commands, registry
from ofa.cli.completion import bash_completion
from ofa.cli.main import parse, run

GREET = '''"""ofa greet: say hello."""

def add_arguments(parser):
    parser.add_argument("--name")

def run(arguments):
    print(f"Hello, {arguments.name}.")
    return 7
'''


def test_a_new_module_is_a_command_with_help_and_completion(tmp_path, monkeypatch, capsys):
    (tmp_path / "greet.py").write_text(GREET)
    monkeypatch.setattr(registry, "FOLDER", tmp_path)
    monkeypatch.setattr(commands, "__path__", [str(tmp_path)])
    monkeypatch.setattr("os.environ", {"HOME": str(tmp_path)})
    assert run(["greet", "--name", "Ada"]) == 7 and capsys.readouterr().out == "Hello, Ada.\n"
    with pytest.raises(SystemExit):
        run(["--help"])
    assert "ofa greet    say hello\n" in capsys.readouterr().out and "--name" in bash_completion()
    del sys.modules["ofa.cli.commands.greet"]


@pytest.mark.parametrize("name", registry.command_names())
def test_each_command_starts_with_its_summary(name):
    command, _ = registry.load_command(name)
    assert registry.summary(name) and command.__doc__.startswith(f"ofa {name}: {registry.summary(name)}.")


@pytest.mark.parametrize(
    "typed", ["--debug models list", "models --debug list", "models list --debug", "--debug hello", "exec --debug ls"]
)
def test_debug_is_taken_wherever_it_is_typed(typed):
    command, arguments = parse(typed.split())
    assert arguments.debug and command.__name__.endswith(("chat",) if "hello" in typed else ("models", "exec"))


def test_debug_after_a_program_is_the_programs():
    assert "debug" not in parse(["exec", "make", "--debug"])[1]
