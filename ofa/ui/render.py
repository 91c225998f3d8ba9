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
_MAX_TOOL_OUTPUT_CHARS = 200_000
_SHOWN_ARGUMENTS = ("command", "code", "pattern", "path", "query", "url", "source", "name", "id")
_MAX_ARGUMENT_CHARS = 300
_MAX_PLACES = 2
_MAX_COMMAND_CHARS, _MAX_ITEMS = 80, 5


def can_redraw(stream: TextIO) -> bool:
    """Return whether the stream is a terminal that understands cursor movements."""
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def has_colour(stream: TextIO) -> bool:
    return can_redraw(stream) and not os.environ.get("NO_COLOR")


def styled(text: str, style: str, stream: TextIO) -> str:
    """Wrap the text in an ANSI style, if the stream shows colour."""
    return f"\x1b[{style}m{text}\x1b[0m" if style and has_colour(stream) else text


def plan_lines(plan: events.Plan, max_lines: int) -> list[str]:
    """Return a line for each step around the current one, or no lines once all steps are done."""
    marks = ["x"] * plan.done + [">"] + [" "] * len(plan.steps)
    lines = [
        f"[{mark}] {number}/{len(plan.steps)} {step}"
        for number, (mark, step) in enumerate(zip(marks, plan.steps, strict=False), 1)
    ]
    start = max(0, min(plan.done - max_lines // 3, len(lines) - max_lines))
    return lines[start : start + max_lines] if plan.done < len(lines) else []


def _join_last(items: list[str], separator: str) -> str:
    """Join the last few items, after a count of those that are left out."""
    earlier = [f"{len(items) - _MAX_ITEMS:,} others"] if len(items) > _MAX_ITEMS else []
    return separator.join([*earlier, *items[-_MAX_ITEMS:]]) or "nothing"


def print_as_json(event: events.Event) -> None:
    """Print the event as one line of JSON, whose "type" is the event's class name in snake case."""
    kind = re.sub(r"(?<!^)(?=[A-Z])", "_", type(event).__name__).lower()
    sys.stdout.write(json.dumps({"type": kind, **event._asdict()}) + "\n")
    sys.stdout.flush()


class Printer:
    """The plain-text view, for pipes and files. Call it with an event to show that event."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._open_line_stream: TextIO | None = None  # the stream whose last line has no newline yet
        self._status = ""
        self._tool_output_chars = 0

    @contextlib.contextmanager
    def working(self, status: str, plan: events.Plan) -> Iterator[None]:
        """Mark a stretch in which the user waits. A terminal view shows progress meanwhile."""
        yield

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Mark a stretch in which the user is asked a question. A terminal view stops drawing meanwhile."""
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
                    subject = " ".join(str(arguments[key]) for key in _SHOWN_ARGUMENTS if key in arguments)
                    cut = " ..." if len(subject) > _MAX_ARGUMENT_CHARS else ""
                    self.line(f"* {name} {subject[:_MAX_ARGUMENT_CHARS]}{cut}".rstrip(), CYAN)
                    self._tool_output_chars = 0
                case events.ToolOutput(text):
                    self._show_tool_output(text)
                case events.ToolFinished(_, ok, summary):
                    self.line(f"  {summary}", GREEN if ok else RED)
                case events.Plan(steps):
                    for step in plan_lines(event, len(steps)):
                        self.line(f"  {step}")
                case events.Checked(state=state, text=text):
                    self.line(f"  {text}".replace("\n", "\n  "), {"passed": GREEN, "failed": RED}.get(state, YELLOW))
                case events.Sources(sources):
                    self._show_sources(sources)
                case events.Summary():
                    self._show_summary(event)
                case events.Done():
                    self._show_status("")
                    self.finish_line()

    def line(self, text: str, style: str = "", stream: TextIO | None = None) -> None:
        """Print the text on a line of its own, by default on stderr."""
        with self._lock:
            self.finish_line()
            self._write(f"{text}\n", stream or sys.stderr, style)

    def diff(self, text: str, margin: str = "", stream: TextIO | None = None) -> None:
        """Print a unified diff in colour, with `margin` before each line."""
        for line in text.split("\n"):
            self.line(margin + line, {"+": GREEN, "-": RED, "@": CYAN}.get(line[:1], ""), stream)

    def finish_line(self) -> None:
        """End the line that streamed text has left open, if there is one."""
        if self._open_line_stream:
            self._write("\n", self._open_line_stream)

    def _show_tool_output(self, text: str) -> None:
        remaining = _MAX_TOOL_OUTPUT_CHARS - self._tool_output_chars
        self._tool_output_chars += len(text)
        if remaining > 0:
            self._write(re.sub(r"\r(?!\n)", "\n", text[:remaining]), sys.stderr, DIM)
            if len(text) >= remaining:
                self.line("[further output is not shown]", DIM)

    def _show_summary(self, summary: events.Summary) -> None:
        ran = [
            f"{' '.join(record['command'].split())[:_MAX_COMMAND_CHARS]} ({record['ending']})" for record in summary.ran
        ]
        self.line(f"Changed: {_join_last(summary.changed, ', ')}", DIM)
        self.line(f"Ran: {_join_last(list(dict.fromkeys(ran[::-1]))[::-1], '; ')}", DIM)
        if summary.unchecked:
            self.line(f"Not checked: {_join_last(summary.unchecked, '; ')}", DIM)
        if summary.problem:
            self.line(f"ofa: Not done: {summary.problem}.", RED)

    def _show_sources(self, sources: list[dict[str, str]]) -> None:
        self.line("\nSources:", BOLD, sys.stdout)
        for source in dict.fromkeys(citation["source"] for citation in sources):
            cited = [citation for citation in sources if citation["source"] == source]
            all_places = [citation["place"] for citation in cited if citation["place"]]
            places = ", ".join(all_places[:_MAX_PLACES]) + (", ..." if len(all_places) > _MAX_PLACES else "")
            self.line("  " + "  ".join(filter(None, [source, places, cited[0]["url"]])), DIM, sys.stdout)

    def _show_status(self, text: str) -> None:
        """Show the status on one line that a terminal overwrites. Elsewhere, print a line for each change."""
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
        if self._open_line_stream not in (None, stream):
            self.finish_line()
        stream.write("\n".join(line and styled(line, style, stream) for line in printable(text).split("\n")))
        stream.flush()
        self._open_line_stream = None if text.endswith("\n") else stream
