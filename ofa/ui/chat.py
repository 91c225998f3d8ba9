"""The interactive chat. Its prompt is up before anything slow has been loaded."""

from __future__ import annotations

import asyncio
import re
import sys
from pathlib import Path
from typing import Protocol

from prompt_toolkit import PromptSession
from prompt_toolkit.application import run_in_terminal
from prompt_toolkit.history import FileHistory, InMemoryHistory

from ofa.agent import events
from ofa.errors import OfaError, did_you_mean, printable
from ofa.ui.render import Printer

_COMMANDS = {
    "/help": "show this",
    "/clear": "forget the conversation",
    "/cwd": "show the shell's folder",
    "/sandbox": "show which of your folders the assistant sees",
}
_OTHER_INPUT = {"$ COMMAND": "run a command in the sandbox yourself", "quit": "leave; so do exit, q and Ctrl-D"}


class ChatSession(Protocol):
    title: str

    def warm_up(self) -> None: ...
    def ask(self, question: str) -> bool: ...
    def run_command(self, command: str) -> None: ...
    def clear(self) -> None: ...
    def folder(self) -> Path: ...
    def describe_sandbox(self) -> str: ...


class Chat:
    def __init__(self, printer: Printer, history: Path | None) -> None:
        self._printer = printer
        self._status = ""
        self._prompt: PromptSession[str] = PromptSession(history=FileHistory(history) if history else InMemoryHistory())

    def show(self, event: events.Event) -> None:
        """While the person types, the model's progress goes to the toolbar and the rest above the prompt."""
        application = self._prompt.app
        if isinstance(event, events.Status):
            self._status = event.text
        if not (application.is_running and application.loop):
            self._printer(event)
        elif isinstance(event, events.Status):
            application.invalidate()
        else:
            application.loop.call_soon_threadsafe(
                run_in_terminal, lambda: self._printer(event), context=application.context
            )

    def run(self, session: ChatSession) -> int:
        self._printer.line(f"{session.title}. /help lists the commands.")
        while True:
            try:
                text = self._prompt.prompt(
                    "ofa> ",
                    bottom_toolbar=lambda: printable(" | ".join(filter(None, [self._status, session.title]))),
                    pre_run=lambda: self._warm_up_after_first_paint(session),
                    handle_sigint=False,
                ).strip()
            except KeyboardInterrupt:
                continue
            except EOFError:
                return 0
            if text.lower() in ("quit", "exit", "q"):
                return 0
            try:
                self._handle(session, text)
            except KeyboardInterrupt:
                self._printer.line("Interrupted.")
            except OfaError as error:
                self._printer(events.Failure(str(error)))

    def _warm_up_after_first_paint(self, session: ChatSession) -> None:
        # Loading holds the interpreter's lock, which would delay the prompt itself.
        asyncio.get_running_loop().call_later(0.05, session.warm_up)

    def _handle(self, session: ChatSession, text: str) -> None:
        command = text.split()[0] if re.match(r"/[a-z]+(\s|$)", text) else None
        if text.startswith("$ "):
            session.run_command(text[2:])
        elif command == "/help":
            listing = {**_COMMANDS, **_OTHER_INPUT}
            self._say("\n".join(f"{name:10} {meaning}" for name, meaning in listing.items()))
        elif command == "/clear":
            session.clear()
        elif command == "/cwd":
            self._say(str(session.folder()))
        elif command == "/sandbox":
            self._say(session.describe_sandbox())
        elif command:
            self._say(f"There is no {command}. {did_you_mean(command, _COMMANDS)}")
        elif text:
            session.ask(text)

    def _say(self, text: str) -> None:
        self._printer.line(text, stream=sys.stdout)
