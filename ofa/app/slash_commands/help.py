"""/help."""

from __future__ import annotations

from ofa.app.session import Session
from ofa.app.slash_commands.registry import load_commands, slash_command
from ofa.ui.commands import help_text


@slash_command("/help", "show this", order=0)
def show_help(session: Session, _: str) -> str:
    return help_text(load_commands(session))
