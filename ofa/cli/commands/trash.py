"""ofa trash: list, restore or empty what commands and edits deleted or replaced."""

from __future__ import annotations

import argparse
import json
import os

from ofa.common.errors import ConfigError, printable
from ofa.sandbox.context import Context, project_key
from ofa.storage.conversations import project_store
from ofa.storage.trash import contents
from ofa.storage.trash.history import UndoHistory
from ofa.storage.trash.store import Trash, trash_roots


def open_history(context: Context) -> UndoHistory:
    context.paths.state_folder()  # which checks whose it is
    key = project_key(context.view.project)
    binds = {str(folder.target): str(folder.source) for folder in context.view.folders if folder.writable}
    places, folders = trash_roots(context.paths), context.view.writable_sources()
    store = Trash(places, key, folders, context.settings.trash, context.protected)
    return UndoHistory(store, binds, project_store(context.paths, key).scratch)


def trash(arguments: argparse.Namespace) -> int:
    if (arguments.action == "restore") != bool(arguments.path):
        raise ConfigError("Write it as `ofa trash`, `ofa trash restore PATH` or `ofa trash empty`.")
    if arguments.version and arguments.action != "restore":
        raise ConfigError("--version goes with `ofa trash restore PATH`.")
    if arguments.json and arguments.action:
        raise ConfigError("--json goes with the listing: `ofa trash --json`.")
    context = Context(os.environ)
    store = open_history(context).store

    def shown(path: str) -> str:
        return path.removeprefix(os.path.join(context.folder, ""))

    is_whole = True
    if arguments.action == "restore":
        path = contents.resolve_path(str(arguments.path), str(context.folder))
        text, is_whole = contents.restore(store, path, shown, arguments.version)
    elif arguments.action == "empty":
        text = contents.empty(store)
    else:
        store.expire_by_age()
        store.expire_by_size()
        if arguments.json:
            print(json.dumps([item.as_json() for item in contents.list_items(store)]))
            return 0
        text = contents.format_listing(store, shown)
    print(printable(text))
    return 0 if is_whole else 1
