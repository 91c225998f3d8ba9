"""The interactive chat. Its prompt appears before anything slow is loaded."""

from __future__ import annotations

import asyncio
import os
import signal
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from prompt_toolkit import PromptSession
from prompt_toolkit.application import run_in_terminal
from prompt_toolkit.history import FileHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent

from ofa.agent import events
from ofa.common.errors import OfaError, printable, suppress
from ofa.ui.commands import ChatCompleter, Command, find_command
from ofa.ui.render import DIM, Printer, plan_lines

_SUSPEND_SECONDS = 0.3


class ChatSession(Protocol):
    """What the chat needs from the session that runs the agent."""

    title: str

    def warm_up(self) -> None: ...
    def ask(self, typed: str) -> bool: ...
    def run_command(self, command: str) -> None: ...
    def facts(self) -> list[str]: ...
    def plan(self) -> events.Plan: ...
    def paths_in(self, folder: str) -> Sequence[str]: ...
    def farewell(self) -> str: ...


class _BestEffortHistory(FileHistory):
    def store_string(self, string: str) -> None:
        with suppress(OSError):  # scratch is full or purged, which the journal reports
            super().store_string(string)


class Chat:
    """The prompt loop, which hands each line to a slash command, the shell or the agent."""

    def __init__(self, printer: Printer, history: Path) -> None:
        self._printer = printer
        self._status = ""
        self._prompt: PromptSession[str] = PromptSession(
            "ofa> ",
            history=_BestEffortHistory(history),
            key_bindings=_key_bindings(),
            prompt_continuation=lambda width, _, is_wrapped: "" if is_wrapped else " " * width,
            complete_in_thread=True,
            reserve_space_for_menu=4,
            refresh_interval=10,
        )

    def show(self, event: events.Event) -> None:
        """Show an event. While the user types, a status goes to the toolbar and all else above the prompt."""
        application = self._prompt.app
        loop = application.loop if application.is_running else None
        if isinstance(event, events.Status | events.Done):
            self._status = event.text if isinstance(event, events.Status) else ""
        if loop is not None:
            with suppress(RuntimeError):  # Enter has just ended the prompt, and closed its loop
                if isinstance(event, events.Status):
                    loop.call_soon_threadsafe(application.invalidate)
                else:
                    loop.call_soon_threadsafe(
                        run_in_terminal, lambda: self._printer(event), context=application.context
                    )
                return
        self._printer(event)

    def run(self, session: ChatSession, commands: Sequence[Command]) -> int:
        """Read and handle lines until the user quits, and return the exit status."""
        self._prompt.completer = ChatCompleter(commands, session.paths_in)
        self._prompt.bottom_toolbar = lambda: self._toolbar(session)
        self._printer.line(f"{session.title}. /help lists the commands.")
        while (text := self._read_line(session)).lower() not in ("quit", "exit", "q"):
            session.warm_up()  # a pasted or typed-ahead line can arrive before the prompt has called this
            try:
                with self._printer.working(self._status, session.plan()):
                    self._handle_line(session, commands, text)
            except KeyboardInterrupt:
                self._printer.line("Interrupted.")
            except OfaError as error:
                self._printer(events.Failure(str(error)))
        if farewell := session.farewell():
            self._printer.line(farewell, DIM)
        return 0

    def _read_line(self, session: ChatSession) -> str:
        def warm_up_after_first_paint() -> None:
            # Importing holds the GIL, which would delay the prompt itself.
            asyncio.get_running_loop().call_later(0.05, session.warm_up)

        try:
            return self._prompt.prompt(pre_run=warm_up_after_first_paint, handle_sigint=False).strip()
        except KeyboardInterrupt:
            return ""
        except EOFError:
            return "quit"

    def _toolbar(self, session: ChatSession) -> str:
        lines = [*plan_lines(session.plan(), max_lines=1), self._status, " | ".join(session.facts())]
        return printable("\n".join(filter(None, lines)))

    def _handle_line(self, session: ChatSession, commands: Sequence[Command], text: str) -> None:
        if text.startswith("$ "):
            session.run_command(text[2:])
        elif found := find_command(text, commands):
            command, argument = found
            reply = command.run(argument)
            if command.name == "/diff":
                self._printer.diff(reply, stream=sys.stdout)
            elif reply:
                self._printer.line(reply, stream=sys.stdout)
        elif text:
            session.ask(text)


def _suspend() -> None:
    os.kill(0, signal.SIGTSTP)
    time.sleep(_SUSPEND_SECONDS)  # the launcher stops us meanwhile, so the prompt is drawn again only after fg


def _key_bindings() -> KeyBindings:
    keys = KeyBindings()

    @keys.add("c-z")
    def suspend(_: KeyPressEvent) -> None:
        run_in_terminal(_suspend)

    @keys.add("escape", "enter")
    def new_line(event: KeyPressEvent) -> None:
        event.current_buffer.insert_text("\n")

    @keys.add("enter")
    def send_unless_continued(event: KeyPressEvent) -> None:
        buffer = event.current_buffer
        if buffer.document.is_cursor_at_the_end and buffer.text.endswith("\\"):
            buffer.delete_before_cursor(0 if buffer.text.startswith("$ ") else 1)  # the shell needs the backslash
            buffer.insert_text("\n")
        else:
            buffer.validate_and_handle()

    return keys
