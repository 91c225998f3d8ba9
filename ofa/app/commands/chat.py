"""ofa and ofa "question"."""

from __future__ import annotations

import argparse
import functools
import os
import select
import sys
from pathlib import Path

from ofa.agent import events
from ofa.agent.approvals import Approvals
from ofa.agent.history import journal
from ofa.agent.history.conversation import EntryKind
from ofa.app.launcher_client import Surroundings, from_launcher
from ofa.app.library import tell_if_sent, unfilled
from ofa.app.session import Session
from ofa.app.setup import Setup
from ofa.common.errors import ConfigError, tell
from ofa.config.models import DEMO_MODEL, DEMO_WARNING, list_models
from ofa.config.modes import load_mode
from ofa.config.paths import IMAGE_ROOT, Paths
from ofa.config.settings import Settings, load_settings
from ofa.model.thinking_level import ThinkingChoice
from ofa.storage.conversations import ChatStore, chat_store
from ofa.ui.approval import ask_person, has_terminal
from ofa.ui.render import DIM, Printer, can_redraw, print_as_json
from ofa.ui.screen import Screen

MAX_PIPED_BYTES = 1 << 20
_RECALLED_LINES = 10


def chat(arguments: argparse.Namespace) -> int:
    paths = Paths.find(os.environ)
    settings = load_settings(paths, os.environ)
    if arguments.list_models:
        return list_models(paths.models)
    layers = [IMAGE_ROOT, paths.root]
    mode = load_mode(arguments.mode, layers)
    typed, piped = _question(arguments.question)
    is_task = bool(typed or piped)
    if not is_task and (arguments.json or not (sys.stdin.isatty() and sys.stdout.isatty())):
        raise ConfigError('A chat needs a terminal, and cannot use --json. Give a task instead: ofa "question".')
    surroundings, state, store = _surroundings(arguments, paths, settings)
    start = journal.new_conversation(mode.name)
    if arguments.resume is not None:
        start = journal.load(store, arguments.resume)
        mode = load_mode(start.mode, layers)
        tell(f"Resuming {start.id}, in {start.mode} mode: {start.title}")
    retrieves = not arguments.no_rag and bool(mode.collections)
    setup = Setup(mode, retrieves, paths, settings, surroundings, state, store, start, ThinkingChoice(arguments.think))
    if arguments.tool_trial:
        from ofa.app.commands.tool_trial import tool_trial

        return tool_trial(setup)
    setup = setup._replace(is_checked=not arguments.no_checks, is_fast=arguments.fast, save_to=arguments.save)
    if (arguments.save or arguments.fast) and "new_case" not in mode.tools:
        raise ConfigError("--save and --fast are for OpenFOAM cases. Add --openfoam, or type `save DIR` in a chat.")
    if arguments.save:
        _require_room(arguments.save, surroundings)
    for notice in unfilled(mode, paths) if setup.retrieves else ():
        tell(notice)
    if setup.retrieves:
        tell_if_sent(paths, settings.model.endpoint)

    is_watched = can_redraw(sys.stdout) and has_terminal() and not arguments.json
    printer = Screen(owns_keyboard=not is_task) if is_watched else Printer()
    approvals = Approvals(arguments.approve, functools.partial(ask_person, printer) if has_terminal() else None)
    if surroundings.model == DEMO_MODEL:
        tell(DEMO_WARNING)
    elif settings.model.tested and surroundings.model not in settings.model.tested:
        tell(f"This site has not tested {surroundings.model}.")
    if not is_task:
        return _converse(setup, approvals, printer)
    if settings.model.endpoint:
        tell(f"Sending this to {settings.model.endpoint}.")
    emit: events.Emit = print_as_json if arguments.json else printer
    with printer.working("", start.plan):
        return (
            0
            if Session(setup, approvals, emit).ask(typed, piped, is_a_case=bool(arguments.save or arguments.fast))
            else 1
        )


def _require_room(folder: Path, surroundings: Surroundings) -> None:
    """Now, and not after minutes of writing."""
    from ofa.agent.workspace.files import Workspace

    path = Workspace(surroundings.folders, surroundings.project or Path("/")).resolve(str(folder), writing=True)
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise ConfigError(f"{folder} is in use, and --save replaces nothing. Name a new or empty folder.")


def _surroundings(
    arguments: argparse.Namespace, paths: Paths, settings: Settings
) -> tuple[Surroundings, Path, ChatStore]:
    """With the folder for this project's state, and its conversations."""
    if session := getattr(arguments, "session", None):
        state, lasting = Path(session["state"]), session["conversations"]
        return from_launcher(session), state, chat_store(state, lasting and Path(lasting), arguments.trial)
    from ofa.app.standalone import own_state, without_launcher

    surroundings = without_launcher(paths, settings, arguments.model, arguments.approve == "read-only")
    return surroundings, *own_state(paths, surroundings.project)


def _converse(setup: Setup, approvals: Approvals, printer: Printer) -> int:
    from ofa.app.slash_commands import Commands
    from ofa.ui.chat import Chat

    for entry in [
        each for each in setup.start.entries if each.kind in (EntryKind.QUESTION, EntryKind.REPLY) and each.core_text
    ][-2:]:
        ending = "\n".join(entry.core_text.splitlines()[-_RECALLED_LINES:])
        printer.line(f"{'> ' * (entry.kind is EntryKind.QUESTION)}{ending}", DIM)
    terminal = Chat(printer, setup.state / "history")
    session = Session(setup, approvals, terminal.show)
    return terminal.run(session, Commands(session).all())


def _question(words: list[str]) -> list[str]:
    """The arguments, and whatever was piped in."""
    piped = b""
    if not sys.stdin.isatty():
        if not select.select([sys.stdin], [], [], 2)[0]:
            tell("Waiting for piped input. If there is none, add </dev/null.")
        piped = sys.stdin.buffer.read(MAX_PIPED_BYTES + 1)
    if len(piped) > MAX_PIPED_BYTES:
        raise ConfigError(
            "The piped input is over 1 MB. Pipe part of it (tail -n 200), or name the file in the question."
        )
    if b"\0" in piped:
        raise ConfigError("The piped input is binary or UTF-16. Pipe UTF-8 text (iconv converts it).")
    parts = (part.decode("utf-8-sig", errors="replace").strip() for part in (os.fsencode(" ".join(words)), piped))
    return [part.replace("\r\n", "\n") for part in parts]
