"""ofa and ofa "question"."""

from __future__ import annotations

import argparse
import functools
import os
import select
import sys

from ofa.agent import events
from ofa.agent.approvals import Approvals
from ofa.config.models import DEMO_MODEL, DEMO_WARNING, list_models
from ofa.config.modes import load_mode
from ofa.config.paths import IMAGE_ROOT, Paths
from ofa.config.site import load_settings
from ofa.errors import ConfigError, tell
from ofa.image.session import Session
from ofa.image.surroundings import from_launcher
from ofa.ui.approval import ask_person, has_terminal
from ofa.ui.render import Printer, print_as_json

MAX_PIPED_BYTES = 1 << 20


def chat(arguments: argparse.Namespace) -> int:
    paths = Paths.find(os.environ)
    settings = load_settings(paths, os.environ)
    if arguments.list_models:
        return list_models(paths.models)
    mode = load_mode(arguments.mode, [IMAGE_ROOT, paths.root])
    question = _question(arguments.question)
    if not question and (arguments.json or not (sys.stdin.isatty() and sys.stdout.isatty())):
        raise ConfigError('A chat needs a terminal, and cannot use --json. Give a task instead: ofa "question".')
    if session := getattr(arguments, "session", None):
        surroundings = from_launcher(session)
    else:
        from ofa.image.standalone import without_launcher

        surroundings = without_launcher(paths, settings, arguments.model, arguments.approve == "read-only")

    printer = Printer()
    approvals = Approvals(arguments.approve, functools.partial(ask_person, printer) if has_terminal() else None)
    new_session = functools.partial(Session, mode, not arguments.no_rag, paths, settings, surroundings, approvals)
    if surroundings.model == DEMO_MODEL:
        tell(DEMO_WARNING)
    elif settings.model.tested and surroundings.model not in settings.model.tested:
        tell(f"This site has not tested {surroundings.model}.")
    if question:
        if settings.model.endpoint:
            tell(f"Sending this to {settings.model.endpoint}.")
        emit: events.Emit = print_as_json if arguments.json else printer
        return 0 if new_session(emit).ask(question) else 1

    from ofa.ui.chat import Chat

    terminal = Chat(printer, surroundings.history)
    return terminal.run(new_session(terminal.show))


def _question(words: list[str]) -> str:
    """The arguments, then whatever was piped in."""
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
    return "\n\n".join(filter(None, parts)).replace("\r\n", "\n")
