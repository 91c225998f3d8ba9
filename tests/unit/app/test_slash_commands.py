"""A slash command is one decorated function, and finding them all imports nothing slow."""

import subprocess
import sys

from support.local_session import SOURCE, local_session

from ofa.app import slash_commands
from ofa.app.slash_commands.registry import load_commands

THROWAWAY = """
from ofa.app.slash_commands.registry import slash_command

@slash_command("/shout", "say it loudly", "TEXT", completions=lambda session: [session.options.mode.name])
def shout(session, text):
    return text.upper()
"""


def by_name(session):
    return {command.name: command for command in load_commands(session)}


def test_the_order_of_help(tmp_path, monkeypatch):
    lines = by_name(local_session(tmp_path, monkeypatch))["/help"].run("").splitlines()
    assert " ".join(line.split()[0] for line in lines).startswith(
        "/help /diff /undo /redo /trash /retry /jobs /clear /compact /history /chats /memory /remember /forget "
        "/skills /skill /models /think /cwd /sandbox save "
    )


def test_a_new_module_adds_a_command_with_its_help_and_completions(tmp_path, monkeypatch):
    (tmp_path / "added").mkdir()
    (tmp_path / "added/shout.py").write_text(THROWAWAY)
    monkeypatch.setattr(slash_commands, "__path__", [*slash_commands.__path__, str(tmp_path / "added")])
    commands = by_name(local_session(tmp_path, monkeypatch))
    del sys.modules[f"{slash_commands.__name__}.shout"]
    assert commands["/shout"].run("hi") == "HI" and commands["/shout"].choices() == ["code"]
    assert "/shout TEXT     say it loudly" in commands["/help"].run("")


def test_clear_starts_a_new_journal_with_the_current_memory(tmp_path, monkeypatch):
    session = local_session(tmp_path, monkeypatch)
    commands, agent = by_name(session), session.agent()
    old_id = agent.chat.journal.id
    commands["/remember"].run("Use tabs.")
    assert old_id in commands["/clear"].run("")
    assert agent.chat.journal.id != old_id and not agent.loop.conversation.entries
    assert "Use tabs." in agent.loop.conversation.system
    commands["/forget"].run("all")
    assert "Use tabs." not in agent.loop.conversation.system


def test_the_prompt_waits_for_no_slow_import():
    code = (
        "import sys, ofa.app.commands.chat, ofa.app.slash_commands.registry as registry; registry.load_commands(None); "
        "print(*{'pydantic', 'httpx', 'ofa.agent.agent'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=SOURCE, text=True).split() == []
