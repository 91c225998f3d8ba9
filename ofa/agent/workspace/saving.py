"""Files into a folder that the user named: all of them inside it, and none over another."""

from __future__ import annotations

import os
from collections.abc import Mapping

from ofa.agent.tools.base import ToolError
from ofa.agent.workspace.files import Workspace
from ofa.agent.workspace.undo import UndoClient


def save_files(files: Mapping[str, str], folder: str, workspace: Workspace, undo: UndoClient) -> str:
    top = workspace.resolve(folder, writing=True)
    for name in files:
        if workspace.resolve(str(top / name), writing=True) != top / name or not (top / name).is_relative_to(top):
            raise ToolError(f"Nothing was saved, since {name} is a link or leads out of {folder}. Name another folder.")
    in_the_way = [top / name for name in files if os.path.lexists(top / name)]
    in_the_way += [above for name in files for above in (top / name).parents if above.is_file()]
    if taken := ", ".join(map(workspace.display_path, dict.fromkeys(in_the_way))):
        raise ToolError(f"Nothing was saved, since {taken} would be replaced. Name another folder.")
    for name, text in files.items():
        undo.write(top / name, None, text.encode(errors="replace"))
    return f"Saved {', '.join(workspace.display_path(top / name) for name in files)}."
