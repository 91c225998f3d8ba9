"""The find and grep tools."""

from __future__ import annotations

import contextlib
import os
import re
import signal
from collections.abc import Callable, Iterator
from typing import BinaryIO

from pathspec import GitIgnoreSpec
from pydantic import Field

from ofa.agent.tools.base import MAX_RESULT_CHARS, Arguments, Tool, ToolError, ToolResult
from ofa.agent.tools.registry import ToolContext, provides_tools
from ofa.agent.workspace.files import Workspace
from ofa.agent.workspace.outputs import OUTPUT_PREFIX, OutputStore
from ofa.agent.workspace.walk import Bounds, Walk, abbreviated_list, folder_suffix
from ofa.common.errors import suppress

TIME_LIMIT_SECONDS = 10.0
_BOUNDS = Bounds(entries=200_000, entries_per_folder=50_000, seconds=TIME_LIMIT_SECONDS)
_MAX_RESULTS = 200
_MAX_UNNAMED_FILE_BYTES = 10 << 20
_BLOCK_BYTES = 1 << 20
_SHOWN_CHARS = 300


class FindArguments(Arguments):
    pattern: str = Field(min_length=1, description="such as *.c or src/**/test_*")
    path: str = "."


class GrepArguments(Arguments):
    pattern: str = Field(min_length=1)
    path: str = "."
    files: str = Field(default="*", description="a glob")


class _TimeLimitError(Exception):
    pass


class FileSearcher:
    """Searches files by name or by content, within limits on time and on results."""

    def __init__(self, workspace: Workspace, outputs: OutputStore) -> None:
        self._workspace = workspace
        self._outputs = outputs

    def tools(self) -> list[Tool]:
        return [
            Tool("find", "Find files by name.", FindArguments, self.find, keywords=r"\b(find|locate|where (is|are))\b"),
            Tool("grep", "Search files for a regex.", GrepArguments, self.grep),
        ]

    def find(self, arguments: FindArguments) -> ToolResult:
        root, matches = self._workspace.resolve(arguments.path), _glob(arguments.pattern)
        if not os.path.isdir(root):
            raise ToolError(f"{arguments.path} is not a folder.")
        walk = Walk(self._workspace, root, _BOUNDS)
        found = (
            self._workspace.display_path(root / name) + folder_suffix(entry) for name, entry in walk if matches(name)
        )
        return _collect_results(found, walk.describe_omissions)

    def grep(self, arguments: GrepArguments) -> ToolResult:
        try:
            pattern = re.compile(arguments.pattern, re.MULTILINE)
        except (re.error, OverflowError, RecursionError) as error:
            raise ToolError(f"The pattern is no regular expression: {error}. Put \\ before ( [ * and +.") from None

        root = None if arguments.path.startswith(OUTPUT_PREFIX) else self._workspace.resolve(arguments.path)
        if root is None or not os.path.isdir(root):
            with self._workspace.open(root) if root else self._outputs.open(arguments.path) as file:
                return _collect_results(_matching_lines(file, pattern), str)
        walk, matches, large = Walk(self._workspace, root, _BOUNDS), _glob(arguments.files or "*"), list[str]()

        def found() -> Iterator[str]:
            for name, entry in walk:
                if entry.is_file(follow_symlinks=False) and matches(name):
                    shown = self._workspace.display_path(path := root / name)
                    with suppress(ToolError), self._workspace.open(path) as file:
                        if os.fstat(file.fileno()).st_size > _MAX_UNNAMED_FILE_BYTES:
                            large.append(shown)
                        else:
                            yield from (f"{shown}:{line}" for line in _matching_lines(file, pattern))

        def describe_omissions() -> str:
            too_large = f" Too large unless named: {abbreviated_list(large)}." if large else ""
            return walk.describe_omissions() + too_large

        return _collect_results(found(), describe_omissions)


def _glob(pattern: str) -> Callable[[str], bool]:
    try:
        return GitIgnoreSpec.from_lines([pattern.removeprefix("./")]).match_file
    except (ValueError, re.error):
        raise ToolError(f"{pattern} is not a pattern for names. Write one such as *.c or src/**/test_*.") from None


def _matching_lines(file: BinaryIO, pattern: re.Pattern[str]) -> Iterator[str]:
    number = 1
    while block := file.read(_BLOCK_BYTES) + file.readline(_BLOCK_BYTES):
        if b"\0" in block:
            raise ToolError("That file is binary, or UTF-16. Look at it with a command such as strings or iconv.")
        text = block.decode("utf-8-sig", errors="replace").replace("\r\n", "\n")
        if pattern.search(text):
            for offset, line in enumerate(text.removesuffix("\n").split("\n")):
                if match := pattern.search(line):
                    start = max(0, match.start() - _SHOWN_CHARS // 2) if len(line) > _SHOWN_CHARS else 0
                    shown = line[start : start + _SHOWN_CHARS]
                    yield f"{number + offset}: {shown}{'' if shown == line else ' [cut]'}"
        number += text.count("\n")


def _collect_results(found: Iterator[str], describe_omissions: Callable[[], str]) -> ToolResult:
    results: list[str] = []
    chars_left, note = MAX_RESULT_CHARS, ""
    try:
        with _time_limit():
            for result in found:
                chars_left -= len(result) + 1
                if chars_left < 0 or len(results) == _MAX_RESULTS:
                    note = "cut: there are more. Narrow the pattern or the path."
                    break
                results.append(result)
    except _TimeLimitError:
        note = f"cut: stopped after {TIME_LIMIT_SECONDS:g} s. Narrow the path, or simplify the pattern."
    note = note or describe_omissions().strip()
    text = "\n".join(results or ["Nothing was found."])
    return ToolResult(f"{text}\n[{note}]" if note else text, f"{len(results)} found")


@contextlib.contextmanager
def _time_limit() -> Iterator[None]:
    """Raise _TimeLimitError when the time is up. Only a signal can interrupt a regex that is backtracking."""

    def on_alarm(*_: object) -> None:
        raise _TimeLimitError

    earlier_handler = signal.signal(signal.SIGALRM, on_alarm)
    earlier_timer = signal.setitimer(signal.ITIMER_REAL, TIME_LIMIT_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, *earlier_timer)
        signal.signal(signal.SIGALRM, earlier_handler)


@provides_tools(order=30)
def file_search_tools(context: ToolContext) -> list[Tool]:
    return FileSearcher(context.workspace, context.outputs).tools()
