"""Showing the agent's events. The answer goes to stdout, and everything else to stderr."""

from __future__ import annotations

import json
import os
import re
import shutil
import sys
import threading
from typing import TextIO

from ofa.agent import events
from ofa.errors import printable

DIM, RED, GREEN, YELLOW, CYAN, BOLD = "2", "31", "32", "33", "36", "1"
_MAX_LIVE_OUTPUT_CHARS = 200_000


def styled(text: str, style: str, stream: TextIO) -> str:
    plain = not stream.isatty() or os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    return text if plain or not style else f"\x1b[{style}m{text}\x1b[0m"


def print_as_json(event: events.Event) -> None:
    kind = re.sub(r"(?<!^)(?=[A-Z])", "_", type(event).__name__).lower()
    sys.stdout.write(json.dumps({"type": kind, **event._asdict()}) + "\n")
    sys.stdout.flush()


class Printer:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._unfinished: TextIO | None = None  # the stream whose line is still open
        self._status = ""
        self._live_output = 0

    def __call__(self, event: events.Event) -> None:
        with self._lock:
            match event:
                case events.Status(text):
                    self._show_status(text)
                case events.Thinking():
                    self._show_status("Thinking ...")
                case events.Text(text):
                    self._write(text, sys.stdout)
                case events.Notice(text):
                    self.line(f"ofa: {text}", YELLOW)
                case events.Failure(text):
                    self.line(f"ofa: {text}", RED)
                case events.ToolStarted(name, arguments):
                    subject = str(
                        next((arguments[key] for key in ("command", "path", "query", "source") if key in arguments), "")
                    )
                    self.line(f"* {name} {subject}", CYAN)
                    self._live_output = 0
                case events.ToolOutput(text):
                    self._tool_output(text)
                case events.ToolFinished(_, ok, summary):
                    self.line(f"  {summary}", GREEN if ok else RED)
                case events.Sources(sources):
                    self._sources(sources)
                case events.Done():
                    self._show_status("")
                    self.finish_line()

    def line(self, text: str, style: str = "", stream: TextIO | None = None) -> None:
        with self._lock:
            self.finish_line()
            self._write(f"{text}\n", stream or sys.stderr, style)

    def finish_line(self) -> None:
        if self._unfinished:
            self._write("\n", self._unfinished)

    def _tool_output(self, text: str) -> None:
        room = _MAX_LIVE_OUTPUT_CHARS - self._live_output
        self._live_output += len(text)
        if room > 0:
            self._write(re.sub(r"\r(?!\n)", "\n", text[:room]), sys.stderr, DIM)
            if len(text) >= room:
                self.line("[further output is not shown]", DIM)

    def _sources(self, sources: list[dict[str, str]]) -> None:
        self.line("\nSources:", BOLD, sys.stdout)
        for source in dict.fromkeys(each["source"] for each in sources):
            cited = [each for each in sources if each["source"] == source]
            places = ", ".join(each["place"] for each in cited if each["place"])
            self.line("  " + "  ".join(filter(None, [source, places, cited[0]["url"]])), DIM, sys.stdout)

    def _show_status(self, text: str) -> None:
        """One line that rewrites itself on a terminal; elsewhere a line for each change."""
        if text == self._status:
            return
        self._erase_status()
        self._status = text
        if text and sys.stderr.isatty():
            self.finish_line()
            self._status = text
            sys.stderr.write(styled(printable(text)[: shutil.get_terminal_size().columns - 1], DIM, sys.stderr))
            sys.stderr.flush()
        elif text:
            self.line(f"ofa: {text}")
            self._status = text

    def _erase_status(self) -> None:
        if self._status and sys.stderr.isatty():
            sys.stderr.write("\r\x1b[K")
            sys.stderr.flush()
        self._status = ""

    def _write(self, text: str, stream: TextIO, style: str = "") -> None:
        if not text:
            return
        self._erase_status()
        if self._unfinished not in (None, stream):
            self.finish_line()
        stream.write("\n".join(line and styled(line, style, stream) for line in printable(text).split("\n")))
        stream.flush()
        self._unfinished = None if text.endswith("\n") else stream
