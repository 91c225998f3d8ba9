"""Opening a project's trash, for the launcher and for `ofa trash`."""

from __future__ import annotations

from ofa.sandbox.context import Context, project_key
from ofa.storage.conversations import project_store
from ofa.storage.trash.history import UndoHistory
from ofa.storage.trash.store import Trash, trash_roots


def open_history(context: Context) -> UndoHistory:
    context.paths.state_folder()  # which checks whose it is
    key = project_key(context.view.project)
    binds = {str(folder.target): str(folder.source) for folder in context.view.folders if folder.writable}
    places, folders = trash_roots(context.paths), context.view.writable_sources()
    store = Trash(places, key, folders, context.settings.trash, context.protected)
    return UndoHistory(store, binds, project_store(context.paths, key).scratch)
