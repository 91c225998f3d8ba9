"""The view for a real terminal: finished lines scroll away, and a footer below them is redrawn continually."""

from __future__ import annotations

import contextlib
import shutil
import sys
import termios
import textwrap
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from importlib import import_module
from typing import TextIO

from ofa.agent import events
from ofa.common.errors import printable, suppress
from ofa.common.ipc import in_background
from ofa.ui.render import CYAN, DIM, YELLOW, Printer, has_colour, plan_lines, styled

_FRAME_SECONDS = 0.06
_FIRST_OUTPUT_LINES = _LAST_OUTPUT_LINES = 8
_OUTPUT_LINE_CHARS = 500
_PLAN_LINES = 6
_ERASE = "\r\x1b[J"
_NO_WRAP, _WRAP = "\x1b[?7l", "\x1b[?7h"


class Screen(Printer):
    """A printer that renders Markdown and keeps a live footer.

    The cursor rests at the footer's top, so erasing downwards removes exactly the footer.
    """

    def __init__(self, owns_keyboard: bool) -> None:
        """Leave the terminal's modes alone unless `owns_keyboard` is set.

        A one-off task may be in the background, where changing the modes would stop it.
        """
        super().__init__()
        self._echo: Callable[[bool], contextlib.AbstractContextManager[object]] = (
            _echo if owns_keyboard else contextlib.nullcontext
        )
        self._is_drawing = False
        self._footer: list[str] = []  # as it is on the screen
        self._plan = events.Plan([], 0)
        self._activity, self._activity_start = "", 0.0
        self._reply = ""  # the part that has not scrolled away yet
        self._drawn_reply: tuple[str, list[str]] = ("", [])
        self._follows_a_block = False
        self._output_tail: deque[str] | None = None  # set during a tool call; its last line is unfinished
        self._output_line_count = 0

    @contextlib.contextmanager
    def working(self, status: str, plan: events.Plan) -> Iterator[None]:
        finished = threading.Event()
        with self._lock:
            self._status, self._plan, self._is_drawing = status, plan, True
            self._start_activity("Working")
        try:
            with self._echo(False):
                in_background(self._draw_until, finished)
                yield
        finally:
            finished.set()
            with self._lock:
                self._is_drawing = False
                self._end_output()
                self.finish_line()

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        with self._lock:
            was_drawing, self._is_drawing = self._is_drawing, False
            self.finish_line()
        try:
            with self._echo(True):
                yield
        finally:
            self._is_drawing, self._activity_start = was_drawing, time.monotonic()

    def __call__(self, event: events.Event) -> None:
        with self._lock:
            match event:
                case events.Thinking():
                    self._start_activity("Thinking")
                case events.Notice(text):
                    columns = shutil.get_terminal_size().columns
                    self.line(
                        textwrap.fill(f"ofa: {text}", columns, break_long_words=False, break_on_hyphens=False), YELLOW
                    )
                case events.Text(text):
                    is_first = not self._reply.strip()
                    self._reply += printable(text.replace("\r", ""))
                    self._start_activity("")
                    if is_first:
                        self._draw()
                case events.ToolStarted("plan") | events.ToolFinished("plan", True):
                    self.finish_line()  # the Plan event shows the result
                case events.ToolStarted():
                    super().__call__(event)
                    self._output_tail, self._output_line_count = deque([""], _LAST_OUTPUT_LINES + 1), 0
                    self._start_activity("Running")
                case events.ToolOutput(text) if self._output_tail is not None:
                    self._add_output(self._output_tail, text)
                case events.ToolFinished():
                    self._end_output()
                    super().__call__(event)
                    self._start_activity("Working")
                case events.Plan():
                    if event.steps != self._plan.steps:
                        self.line("* plan", CYAN)
                        super().__call__(event)
                    self._plan = event
                case _:
                    super().__call__(event)

    def finish_line(self) -> None:
        self._erase_status()
        if self._reply.strip():
            self._scroll_reply(whole=True)
        self._reply, self._follows_a_block = "", False
        super().finish_line()

    def _start_activity(self, activity: str) -> None:
        if activity != self._activity or activity == "Working":
            self._activity, self._activity_start = activity, time.monotonic()

    def _show_status(self, text: str) -> None:
        if bool(text) != bool(self._status):
            self._activity_start = time.monotonic()
        self._status = text

    def _erase_status(self) -> None:
        if self._footer:
            self._footer = []
            _write_and_flush(_ERASE, sys.stderr)

    def _add_output(self, tail: deque[str], text: str) -> None:
        """Print a command's first lines at once, and keep only its latest lines in `tail`."""
        first, *others = text.replace("\r\n", "\n").split("\n")
        for number, piece in enumerate([first, *others]):
            if number:
                self._output_line_count += 1
                if self._output_line_count <= _FIRST_OUTPUT_LINES:
                    self.line(f"  {tail.pop()}", DIM)
                tail.append("")
            tail[-1] = (tail[-1] + piece).rpartition("\r")[2][:_OUTPUT_LINE_CHARS]  # a progress bar's latest state

    def _end_output(self) -> None:
        """Print the last lines of a command's output, after a count of those that were skipped."""
        tail, self._output_tail = self._output_tail, None
        if (hidden := self._output_line_count - _FIRST_OUTPUT_LINES - _LAST_OUTPUT_LINES) > 0 and tail:
            self.line(f"  ... {hidden:,} more lines", DIM)
        if lines := "\n".join(f"  {line}" for line in tail or ()).rstrip():
            self.line(lines, DIM)

    def _scroll_reply(self, whole: bool) -> None:
        """Move the reply's finished blocks out of the footer. With `whole`, move the unfinished block too."""
        from ofa.ui.markdown import split_finished_blocks

        blocks, self._reply = split_finished_blocks(self._reply + "\n" if whole else self._reply)
        for block in [*blocks, self._reply] if whole else blocks:
            self._erase_status()
            super().finish_line()
            _write_and_flush("\n".join([*self._block_lines(block), ""]), sys.stdout)
            self._follows_a_block = True

    def _block_lines(self, block: str) -> list[str]:
        from ofa.ui.markdown import render_block

        lines = render_block(block, shutil.get_terminal_size().columns, has_colour(sys.stdout))
        return ["", *lines] if self._follows_a_block else lines

    def _draw_until(self, finished: threading.Event) -> None:
        import_module("ofa.ui.markdown")  # load it now, so that the model's first word need not wait
        draw_seconds = 0.0
        while not finished.wait(max(_FRAME_SECONDS, 4 * draw_seconds)):  # a long block of code is slow to colour
            with self._lock, suppress(OSError):  # the terminal may be gone
                start = time.monotonic()
                self._draw()
                draw_seconds = time.monotonic() - start

    def _draw(self) -> None:
        if not self._is_drawing or self._open_line_stream:
            return
        if self._reply != self._drawn_reply[0]:
            self._scroll_reply(whole=False)
            self._drawn_reply = self._reply, self._block_lines(self._reply) if self._reply.strip() else []
        seconds = time.monotonic() - self._activity_start
        label = self._status or (self._activity if seconds > 0.5 or self._activity == "Thinking" else "")
        notes = [
            *((f"  {line}", DIM) for line in self._output_tail or () if line),
            *((line, CYAN) for line in plan_lines(self._plan, _PLAN_LINES)),
        ]
        if label:
            notes.append((f"{label} ... {seconds:.0f} s", DIM))
        footer = [
            *self._drawn_reply[1],
            *(styled(printable(text.replace("\n", " ")), style, sys.stderr) for text, style in notes),
        ]
        footer = footer[-max(shutil.get_terminal_size().lines - 1, 1) :]
        if footer != self._footer:
            self._footer = footer
            cursor_up = f"\x1b[{len(footer) - 1}A" if len(footer) > 1 else ""
            _write_and_flush(f"{_ERASE}{_NO_WRAP}{'\n'.join(footer)}{_WRAP}{cursor_up}\r", sys.stderr)


def _write_and_flush(text: str, stream: TextIO) -> None:
    stream.write(text)
    stream.flush()


@contextlib.contextmanager
def _echo(on: bool) -> Iterator[None]:
    """Turn the terminal's echo on or off for a while.

    With echo on, keys typed ahead would be drawn into the footer. With it off, they still reach the next prompt.
    """
    before = termios.tcgetattr(sys.stderr)
    wanted = [*before[:3], before[3] | termios.ECHO if on else before[3] & ~termios.ECHO, *before[4:]]
    try:
        termios.tcsetattr(sys.stderr, termios.TCSANOW, wanted)
        yield
    finally:
        with suppress(termios.error):  # the terminal may be gone
            termios.tcsetattr(sys.stderr, termios.TCSANOW, before)
