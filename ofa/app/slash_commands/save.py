"""Writing the last reply or OpenFOAM case to a folder: `save DIR`, the one command without a slash."""

from __future__ import annotations

import os

from ofa.agent.history.conversation import EntryKind
from ofa.app.session import Session
from ofa.app.slash_commands.registry import slash_command
from ofa.common.errors import ConfigError


@slash_command("save", "write the last reply's files, or else its text", "DIR", order=200)
def save(session: Session, folder: str) -> str:
    from ofa.agent.workspace.reply_files import save_reply
    from ofa.agent.workspace.saving import save_files

    agent = session.agent()
    agent.undo.start_turn(f"save {folder}")
    if agent.case_writer.latest:
        report = save_files(agent.case_writer.latest, os.path.expanduser(folder), agent.workspace, agent.undo)
        agent.case_writer.forget()
        agent.conversation.add_note(report)
        return report
    entries = agent.conversation.entries
    replies = [entry.core_text for entry in entries if entry.kind is EntryKind.REPLY and entry.core_text]
    if not replies:
        raise ConfigError("There is no reply to save yet.")
    return save_reply(replies[-1], os.path.expanduser(folder), agent.workspace, agent.undo)
