"""ofa trash: list or restore what commands deleted or replaced."""

from __future__ import annotations

import argparse
import json
import os

from ofa.cli.parser import Parser, path, positive
from ofa.common.errors import ConfigError, printable
from ofa.host.history import open_history
from ofa.sandbox.context import Context
from ofa.storage.trash import contents


def add_arguments(parser: Parser) -> None:
    add = parser.add_argument
    add("action", nargs="?", choices=("restore", "empty"))
    add("path", nargs="?", type=path, metavar="PATH", help="a file or a folder to restore")
    add("--version", type=positive, metavar="N", help="as the listing numbers them; 1 is the newest")
    add("--json", action="store_true")


def run(arguments: argparse.Namespace) -> int:
    if (arguments.action == "restore") != bool(arguments.path):
        raise ConfigError("Write it as `ofa trash`, `ofa trash restore PATH` or `ofa trash empty`.")
    if arguments.version and arguments.action != "restore":
        raise ConfigError("--version goes with `ofa trash restore PATH`.")
    if arguments.json and arguments.action:
        raise ConfigError("--json goes with the listing: `ofa trash --json`.")
    context = Context(os.environ)
    store = open_history(context).store

    def shown(name: str) -> str:
        return name.removeprefix(os.path.join(context.folder, ""))

    is_whole = True
    if arguments.action == "restore":
        target = contents.resolve_path(str(arguments.path), str(context.folder))
        text, is_whole = contents.restore(store, target, shown, arguments.version)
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
