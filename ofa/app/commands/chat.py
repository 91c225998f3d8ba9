"""The default command: `ofa` opens a chat, and `ofa "question"` runs one task."""

from __future__ import annotations

import functools
import os
import select
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from ofa.agent import events
from ofa.agent.approvals import Approvals
from ofa.agent.history import journal
from ofa.agent.history.conversation import EntryKind
from ofa.agent.options import AgentOptions
from ofa.app.environment import Environment
from ofa.app.launcher_client import LauncherClient
from ofa.app.library import empty_collection_notices, warn_if_private_text_is_sent
from ofa.app.managed_backend import ManagedBackend
from ofa.app.session import Session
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
    typed, piped = _read_question(request.question)
    is_task = bool(typed or piped)
    if not is_task and (request.as_json or not (sys.stdin.isatty() and sys.stdout.isatty())):
        raise ConfigError('A chat needs a terminal, and cannot use --json. Give a task instead: ofa "question".')
    model, environment = _model_and_environment(request, launcher, paths, settings)
    start = journal.new_conversation(mode.name)
    if request.resume is not None:
        start = journal.load(environment.conversations, request.resume)
        mode = load_mode(start.mode, layers, check_names())
        tell(f"Resuming {start.id}, in {start.mode} mode: {start.title}")
    if request.is_tool_trial:
        from ofa.app.tool_trial import tool_trial

        return tool_trial(model, settings.model)
    retrieves = request.retrieves and bool(mode.collections)
    options = AgentOptions(mode, settings, paths, retrieves, request.runs_checks, request.is_fast, request.save_to)
    is_case = bool(request.save_to or request.is_fast)
    if is_case and "new_case" not in mode.tools:
        raise ConfigError("--save and --fast are for OpenFOAM cases. Add --openfoam, or type `save DIR` in a chat.")
    if request.save_to:
        _require_empty_folder(request.save_to, environment)
    if retrieves:
        for notice in empty_collection_notices(mode, paths):
            tell(notice)
        warn_if_private_text_is_sent(paths, settings.model.endpoint)

    can_animate = can_redraw(sys.stdout) and has_terminal() and not request.as_json
    printer = Screen(owns_keyboard=not is_task) if can_animate else Printer()
    approvals = Approvals(request.approve, functools.partial(ask_user, printer) if has_terminal() else None)
    if model.name == DEMO_MODEL:
        tell(DEMO_WARNING)
    elif settings.model.tested and model.name not in settings.model.tested:
        tell(f"This site has not tested {model.name}.")

    def open_session(emit: events.Emit) -> Session:
        backend = ManagedBackend(model, settings.model, ThinkingChoice(request.think), emit)
        return Session(backend, environment, options, approvals, start, emit)

    if not is_task:
        _show_last_exchange(start, printer)
        return _run_chat(open_session, printer, environment.state / "history")
    if settings.model.endpoint:
        tell(f"Sending this to {settings.model.endpoint}.")
    with printer.working("", start.plan):
        session = open_session(print_as_json if request.as_json else printer)
        return 0 if session.ask(typed, piped, is_case) else 1


def _require_empty_folder(folder: Path, environment: Environment) -> None:
    """Check the folder for --save now, and not after minutes of writing."""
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


def _show_last_exchange(saved: journal.SavedConversation, printer: Printer) -> None:
    """Remind the user where a resumed conversation stopped."""
    kinds = (EntryKind.QUESTION, EntryKind.REPLY)
    for entry in [entry for entry in saved.entries if entry.kind in kinds and entry.core_text][-2:]:
        ending = "\n".join(entry.core_text.splitlines()[-_RECALLED_LINES:])
        printer.line(f"> {ending}" if entry.kind is EntryKind.QUESTION else ending, DIM)


def _run_chat(open_session: Callable[[events.Emit], Session], printer: Printer, input_history: Path) -> int:
    from ofa.app.slash_commands.registry import load_commands
    from ofa.ui.chat import Chat

    terminal = Chat(printer, input_history)
    session = open_session(terminal.show)
    return terminal.run(session, load_commands(session))


def _read_question(arguments: Sequence[str]) -> list[str]:
    """Return the question from the command line, and whatever was piped in."""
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
    parts = (part.decode("utf-8-sig", errors="replace").strip() for part in (os.fsencode(" ".join(arguments)), piped))
    return [part.replace("\r\n", "\n") for part in parts]
