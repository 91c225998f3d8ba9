"""ofa and ofa "question"."""

from __future__ import annotations

import functools
import os
import select
import sys
from collections.abc import Sequence
from pathlib import Path

from ofa.agent import events
from ofa.agent.approvals import Approvals
from ofa.agent.history import journal
from ofa.agent.history.conversation import EntryKind
from ofa.app.environment import Environment
from ofa.app.launcher_client import LauncherClient
from ofa.app.library import empty_collection_notices, warn_if_private_text_is_sent
from ofa.app.session import Session
from ofa.app.setup import Setup
from ofa.checks.registry import check_names
from ofa.common.errors import ConfigError, tell
from ofa.common.requests import ChatRequest
from ofa.config.models import DEMO_MODEL, DEMO_WARNING
from ofa.config.modes import load_mode
from ofa.config.paths import IMAGE_ROOT, Paths
from ofa.config.settings import Settings, load_settings
from ofa.model.connection import ModelConnection
from ofa.model.thinking_level import ThinkingChoice
from ofa.ui.approval import ask_user, has_terminal
from ofa.ui.render import DIM, Printer, can_redraw, print_as_json
from ofa.ui.screen import Screen

MAX_PIPED_BYTES = 1 << 20
_RECALLED_LINES = 10


def run(request: ChatRequest, launcher: LauncherClient | None) -> int:
    paths = Paths.find(os.environ)
    settings = load_settings(paths, os.environ)
    layers = [IMAGE_ROOT, paths.root]
    mode = load_mode(request.mode, layers, check_names())
    typed, piped = _question(request.question)
    is_task = bool(typed or piped)
    if not is_task and (request.as_json or not (sys.stdin.isatty() and sys.stdout.isatty())):
        raise ConfigError('A chat needs a terminal, and cannot use --json. Give a task instead: ofa "question".')
    model, environment = _model_and_environment(request, launcher, paths, settings)
    start = journal.new_conversation(mode.name)
    if request.resume is not None:
        start = journal.load(environment.conversations, request.resume)
        mode = load_mode(start.mode, layers, check_names())
        tell(f"Resuming {start.id}, in {start.mode} mode: {start.title}")
    retrieves = request.retrieves and bool(mode.collections)
    setup = Setup(mode, retrieves, paths, settings, model, environment, start, ThinkingChoice(request.think))
    if request.is_tool_trial:
        from ofa.app.tool_trial import tool_trial

        return tool_trial(model, settings.model)
    setup = setup._replace(is_checked=request.runs_checks, is_fast=request.is_fast, save_to=request.save_to)
    if (request.save_to or request.is_fast) and "new_case" not in mode.tools:
        raise ConfigError("--save and --fast are for OpenFOAM cases. Add --openfoam, or type `save DIR` in a chat.")
    if request.save_to:
        _require_room(request.save_to, environment)
    for notice in empty_collection_notices(mode, paths) if setup.retrieves else ():
        tell(notice)
    if setup.retrieves:
        warn_if_private_text_is_sent(paths, settings.model.endpoint)

    is_watched = can_redraw(sys.stdout) and has_terminal() and not request.as_json
    printer = Screen(owns_keyboard=not is_task) if is_watched else Printer()
    approvals = Approvals(request.approve, functools.partial(ask_user, printer) if has_terminal() else None)
    if model.name == DEMO_MODEL:
        tell(DEMO_WARNING)
    elif settings.model.tested and model.name not in settings.model.tested:
        tell(f"This site has not tested {model.name}.")
    if not is_task:
        return _converse(setup, approvals, printer)
    if settings.model.endpoint:
        tell(f"Sending this to {settings.model.endpoint}.")
    emit: events.Emit = print_as_json if request.as_json else printer
    with printer.working("", start.plan):
        return (
            0
            if Session(setup, approvals, emit).ask(typed, piped, is_a_case=bool(request.save_to or request.is_fast))
            else 1
        )


def _require_room(folder: Path, environment: Environment) -> None:
    """Now, and not after minutes of writing."""
    from ofa.agent.workspace.files import Workspace

    path = Workspace(environment.folders, environment.project or Path("/")).resolve(str(folder), writing=True)
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise ConfigError(f"{folder} is in use, and --save replaces nothing. Name a new or empty folder.")


def _model_and_environment(
    request: ChatRequest, launcher: LauncherClient | None, paths: Paths, settings: Settings
) -> tuple[ModelConnection, Environment]:
    if launcher:
        return launcher.model(), launcher.environment(request.is_trial)
    from ofa.app.standalone import StandaloneEnvironment, standalone_model

    model = standalone_model(paths, settings, request.model)
    return model, StandaloneEnvironment(paths, settings, request.approve == "read-only")


def _converse(setup: Setup, approvals: Approvals, printer: Printer) -> int:
    from ofa.app.slash_commands import Commands
    from ofa.ui.chat import Chat

    for entry in [
        each for each in setup.start.entries if each.kind in (EntryKind.QUESTION, EntryKind.REPLY) and each.core_text
    ][-2:]:
        ending = "\n".join(entry.core_text.splitlines()[-_RECALLED_LINES:])
        printer.line(f"{'> ' * (entry.kind is EntryKind.QUESTION)}{ending}", DIM)
    terminal = Chat(printer, setup.environment.state / "history")
    session = Session(setup, approvals, terminal.show)
    return terminal.run(session, Commands(session).all())


def _question(words: Sequence[str]) -> list[str]:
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
