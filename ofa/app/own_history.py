"""The record of changes for a chat without the launcher, which has only edits to record."""

from __future__ import annotations

import atexit
from pathlib import Path

from ofa.app.launcher_client import Surroundings
from ofa.config.paths import Paths
from ofa.config.settings import Settings
from ofa.sandbox.context import project_key
from ofa.storage.conversations import chat_store
from ofa.storage.trash.history import UndoHistory
from ofa.storage.trash.store import Trash, trash_roots


def own_history(paths: Paths, settings: Settings, outside: Surroundings, state: Path) -> UndoHistory:
    home, scratch = trash_roots(paths)
    places = [home, scratch if state.is_relative_to(paths.state) else state / "trash"]
    folders = [folder for folder, writable in outside.folders.items() if writable]
    protected = [folder for folder, writable in outside.folders.items() if not writable]
    # A link cannot cross Apptainer's binds, and what an edit touches is small enough to copy.
    trash = Trash(places, project_key(outside.project), folders, settings.trash, protected, has_side_places=False)
    history = UndoHistory(trash, {}, chat_store(state, None).scratch)
    atexit.register(history.close)
    return history
