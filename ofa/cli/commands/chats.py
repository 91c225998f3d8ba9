"""ofa chats: list or delete saved conversations."""

from __future__ import annotations

import argparse
import json
import os

from ofa.cli.parser import Parser
from ofa.common.errors import ConfigError, printable, tell
from ofa.sandbox.context import Context, project_key
from ofa.storage.conversations import all_stores, newest_first, project_store, rebalance_chats, select_chats


def add_arguments(parser: Parser) -> None:
    add = parser.add_argument
    add("action", nargs="?", choices=("delete",))
    add("id", nargs="?", metavar="ID|all", help="any unambiguous part of an id")
    add("--all-projects", action="store_true", help="default: only this project's")
    add("--json", action="store_true")


def run(arguments: argparse.Namespace) -> int:
    context = Context(os.environ, with_remembered_binds=False)
    paths = context.paths
    if arguments.action and not arguments.id:
        raise ConfigError("Say which: `ofa chats delete ID`, or `ofa chats delete all`.")
    if not arguments.action:
        rebalance_chats(paths, tell)
    stores = all_stores(paths) if arguments.all_projects else [project_store(paths, project_key(context.view.project))]
    found = newest_first(chat for store in stores for chat in store.chats())
    if arguments.action:
        found = select_chats(found, arguments.id)
    report = json.dumps([chat.describe() for chat in found]) if arguments.json else ""
    for chat in found:
        line = printable(chat.summary_line())
        if arguments.action:
            chat.delete()
        if not arguments.json:
            print(f"Deleted {line}" if arguments.action else line)
    if arguments.id == "all":
        for store in stores:  # the prompt's history holds the same questions
            store.scratch.with_name("history").unlink(missing_ok=True)
    if report:
        print(report)
    elif not found:
        tell("No conversation is saved" + ("." if arguments.all_projects else " for this project."))
    return 0
