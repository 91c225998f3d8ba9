"""Showing the agent's events. The answer goes to stdout, and everything else to stderr."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
import sys
import threading
from collections.abc import Iterator
from typing import TextIO

from ofa.agent import events
from ofa.common.errors import printable

DIM, RED, GREEN, YELLOW, CYAN, BOLD = "2", "31", "32", "33", "36", "1"
_MAX_LIVE_OUTPUT_CHARS = 200_000
_SUBJECTS = ("command", "code", "pattern", "path", "query", "url", "source", "name", "id")
_SUBJECT_CHARS = 300
_PLACES_SHOWN = 2
_COMMAND_CHARS, _ITEMS_SHOWN = 80, 5


def can_redraw(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def has_colour(stream: TextIO) -> bool:
    return can_redraw(stream) and not os.environ.get("NO_COLOR")


def styled(text: str, style: str, stream: TextIO) -> str:
    return f"\x1b[{style}m{text}\x1b[0m" if style and has_colour(stream) else text


def plan_lines(plan: events.Plan, most: int) -> list[str]:
    """The steps around the current one; none once all are done."""
    marks = ["x"] * plan.done + [">"] + [" "] * len(plan.steps)
    lines = [
        f"[{mark}] {number}/{len(plan.steps)} {step}"
        for number, (mark, step) in enumerate(zip(marks, plan.steps, strict=False), 1)
    ]
    start = max(0, min(plan.done - most // 3, len(lines) - most))
    return lines[start : start + most] if plan.done < len(lines) else []


def _some(items: list[str], separator: str) -> str:
    """The last few."""
    earlier = [f"{len(items) - _ITEMS_SHOWN:,} others"] * (len(items) > _ITEMS_SHOWN)
    return separator.join([*earlier, *items[-_ITEMS_SHOWN:]]) or "nothing"


def print_as_json(event: events.Event) -> None:
    kind = re.sub(r"(?<!^)(?=[A-Z])", "_", type(event).__name__).lower()
    sys.stdout.write(json.dumps({"type": kind, **event._asdict()}) + "\n")
    sys.stdout.flush()


class Printer:
    """The plain view, for pipes and files."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._unfinished: TextIO | None = None  # the stream whose line is still open
        self._status = ""
        self._live_output = 0

    @contextlib.contextmanager
    def working(self, status: str, plan: events.Plan) -> Iterator[None]:
        """Around whatever the person waits for."""
        yield

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Around a question to the person."""
        yield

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
                    subject = " ".join(str(arguments[key]) for key in _SUBJECTS if key in arguments)
                    cut = " ..." * (len(subject) > _SUBJECT_CHARS)
                    self.line(f"* {name} {subject[:_SUBJECT_CHARS]}{cut}".rstrip(), CYAN)
                    self._live_output = 0
                case events.ToolOutput(text):
                    self._tool_output(text)
                case events.ToolFinished(_, ok, summary):
                    self.line(f"  {summary}", GREEN if ok else RED)
                case events.Plan(steps):
                    for step in plan_lines(event, len(steps)):
                        self.line(f"  {step}")
                case events.Checked(state=state, text=text):
                    self.line(f"  {text}".replace("\n", "\n  "), {"passed": GREEN, "failed": RED}.get(state, YELLOW))
                case events.Sources(sources):
                    self._sources(sources)
                case events.Summary():
                    self._summary(event)
                case events.Done():
                    self._show_status("")
                    self.finish_line()

    def line(self, text: str, style: str = "", stream: TextIO | None = None) -> None:
        with self._lock:
            self.finish_line()
            self._write(f"{text}\n", stream or sys.stderr, style)

    def diff(self, text: str, margin: str = "", stream: TextIO | None = None) -> None:
        for line in text.split("\n"):
            self.line(margin + line, {"+": GREEN, "-": RED, "@": CYAN}.get(line[:1], ""), stream)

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

    def _summary(self, summary: events.Summary) -> None:
        ran = [f"{' '.join(each['command'].split())[:_COMMAND_CHARS]} ({each['ending']})" for each in summary.ran]
        self.line(f"Changed: {_some(summary.changed, ', ')}", DIM)
        self.line(f"Ran: {_some(list(dict.fromkeys(ran[::-1]))[::-1], '; ')}", DIM)
        if summary.unchecked:
            self.line(f"Not checked: {_some(summary.unchecked, '; ')}", DIM)
        if summary.problem:
            self.line(f"ofa: Not done: {summary.problem}.", RED)

    def _sources(self, sources: list[dict[str, str]]) -> None:
        self.line("\nSources:", BOLD, sys.stdout)
        for source in dict.fromkeys(each["source"] for each in sources):
            cited = [each for each in sources if each["source"] == source]
            named = [each["place"] for each in cited if each["place"]]
            places = ", ".join(named[:_PLACES_SHOWN]) + ", ..." * (len(named) > _PLACES_SHOWN)
            self.line("  " + "  ".join(filter(None, [source, places, cited[0]["url"]])), DIM, sys.stdout)

    def _show_status(self, text: str) -> None:
        """One line that rewrites itself on a terminal; elsewhere a line for each change."""
        if text == self._status:
            return
        self._erase_status()
        self._status = text
        if text and can_redraw(sys.stderr):
            self.finish_line()
            self._status = text
            sys.stderr.write(styled(printable(text)[: shutil.get_terminal_size().columns - 1], DIM, sys.stderr))
            sys.stderr.flush()
        elif text:
            self.line(f"ofa: {text}")
            self._status = text

    def _erase_status(self) -> None:
        if self._status and can_redraw(sys.stderr):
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
