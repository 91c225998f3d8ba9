"""Showing and taking back changes to files: /diff, /undo, /redo and /trash."""

from __future__ import annotations

from ofa.app.session import Session
from ofa.app.slash_commands.registry import slash_command
from ofa.common.errors import ConfigError


@slash_command("/diff", "show what the last turn changed, or the Nth last", "[N]", order=10)
def diff(session: Session, number: str) -> str:
    if number and not (number.isdecimal() and int(number)):
        raise ConfigError("Give /diff a number from 1, or nothing.")
    return session.agent().undo.diff(int(number or 1))


@slash_command("/undo", "take back the last turn's changes to files", order=20)
def undo(session: Session, _: str) -> str:
    return _tell_model(session, "I undid your changes", *session.agent().undo.undo())


@slash_command("/redo", "take back the last /undo", order=30)
def redo(session: Session, _: str) -> str:
    return _tell_model(session, "I took my undo back", *session.agent().undo.redo())


@slash_command("/trash", "list what was deleted or replaced; `restore PATH` or `empty`", "[ACTION]", order=40)
def trash(session: Session, argument: str) -> str:
    action, _, path = argument.partition(" ")
    if (action, bool(path)) not in (("", False), ("empty", False), ("restore", True)):
        raise ConfigError("Write it as: /trash, /trash restore PATH or /trash empty")
    report = session.agent().undo.trash(action, path.strip().strip("'\""))
    return _tell_model(session, "I restored from the trash", report, has_changed=action == "restore")


def _tell_model(session: Session, heading: str, report: str, has_changed: bool) -> str:
    """Return the report, and add it to the conversation if files have changed."""
    if has_changed:
        session.agent().conversation.add_note(f"{heading}:\n{report}")
    return report
