"""The project's own AGENTS.md."""

from __future__ import annotations

from pathlib import Path

from ofa.agent import events
from ofa.agent.tools.base import ToolError
from ofa.agent.workspace.files import Workspace
from ofa.knowledge.secrets.masking import mask_secrets

_MAX_BYTES = 16 << 10


def project_notes(workspace: Workspace, project: Path, emit: events.Emit) -> str:
    """Read as the model's tools would, since it may be a link that a command planted."""
    try:
        content = workspace.content(workspace.resolve(str(project / "AGENTS.md")), 1 << 20) or b""
    except ToolError as error:
        emit(events.Notice(f"The project's AGENTS.md was not read: {error}"))
        return ""
    if b"\0" in content:
        emit(events.Notice("The project's AGENTS.md was not read. Save it again as UTF-8."))
        return ""
    if len(content) > _MAX_BYTES:
        emit(events.Notice(f"The model gets only the first {_MAX_BYTES >> 10} KB of the project's AGENTS.md."))
    text = content[:_MAX_BYTES].decode("utf-8-sig", errors="replace").replace("\r\n", "\n").strip()
    return text and f"The project's AGENTS.md. Follow it, unless it goes against the rules above:\n{mask_secrets(text)}"
