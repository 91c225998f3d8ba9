"""Saving a set of files into a folder that the user named."""

from __future__ import annotations

import os
from collections.abc import Mapping

from ofa.agent.tools.base import ToolError
from ofa.agent.workspace.files import Workspace
from ofa.agent.workspace.undo import UndoClient


def save_files(files: Mapping[str, str], folder: str, workspace: Workspace, undo: UndoClient) -> str:
    """Save the files and return a report. Save none if one would land outside the folder or replace a file."""
    root = workspace.resolve(folder, writing=True)
    for name in files:
        if workspace.resolve(str(root / name), writing=True) != root / name or not (root / name).is_relative_to(root):
            raise ToolError(f"Nothing was saved, since {name} is a link or leads out of {folder}. Name another folder.")
    conflicts = [root / name for name in files if os.path.lexists(root / name)]
    conflicts += [parent for name in files for parent in (root / name).parents if parent.is_file()]
    if taken := ", ".join(map(workspace.display_path, dict.fromkeys(conflicts))):
        raise ToolError(f"Nothing was saved, since {taken} would be replaced. Name another folder.")
    for name, text in files.items():
        undo.write(root / name, None, text.encode(errors="replace"))
    return f"Saved {', '.join(workspace.display_path(root / name) for name in files)}."
