"""The read tool, for a range of a text file, a folder, a PDF, an Office file, a notebook or an image."""

from __future__ import annotations

import io
import os
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from pydantic import Field

from ofa.agent.tools.base import MAX_RESULT_CHARS, Arguments, Tool, ToolError, ToolResult
from ofa.agent.tools.registry import ToolContext, provides_tools
from ofa.agent.workspace import formats
from ofa.agent.workspace.files import Workspace
from ofa.agent.workspace.outputs import OUTPUT_PREFIX, OutputStore
from ofa.agent.workspace.read_tracker import ReadTracker
from ofa.agent.workspace.undo import MAX_EDIT_BYTES
from ofa.agent.workspace.walk import folder_suffix

_MAX_LINE_BYTES = 2000
_MAX_SKIPPED_BYTES = 200 << 20
_MAX_DOCUMENT_BYTES = 100 << 20
_MAX_LISTED = 500


class ReadArguments(Arguments):
    path: str
    first_line: int = Field(default=1, description="-50: the last 50")
    lines: int = Field(default=2000, ge=1)
    page: int = Field(default=1, ge=1)


class FileReader:
    """Reads any kind of file for the model, a page at a time."""

    def __init__(
        self,
        workspace: Workspace,
        outputs: OutputStore,
        read_tracker: ReadTracker,
        sees_images: Callable[[], bool] = lambda: True,
    ) -> None:
        self._workspace = workspace
        self._outputs = outputs
        self._read_tracker = read_tracker
        self._sees_images = sees_images

    def tool(self) -> Tool:
        return Tool("read", "Read a file, PDF, image or folder.", ReadArguments, self.read)

    def read(self, arguments: ReadArguments) -> ToolResult:
        if arguments.path.startswith(OUTPUT_PREFIX):
            with self._outputs.open(arguments.path) as file:
                return _read_lines(file, arguments)[0]
        path = self._workspace.resolve(arguments.path)
        if os.path.isdir(path):
            return self._listing(path)
        with self._workspace.open(path) as file:
            size, suffix = os.fstat(file.fileno()).st_size, path.suffix.lower()
            is_text = suffix not in (".pdf", ".ipynb", *formats.OFFICE_SUFFIXES, *formats.IMAGE_SUFFIXES)
            if is_text and size > MAX_EDIT_BYTES:
                return _read_lines(file, arguments)[0]
            if size > _MAX_DOCUMENT_BYTES:
                raise ToolError(f"{path} is over {_MAX_DOCUMENT_BYTES >> 20} MB. Take a part out with a command.")
            content = file.read(size)
        if is_text:
            result, shown = _read_lines(io.BytesIO(content), arguments)
            self._read_tracker.record_read(path, content, shown)
            return result
        self._read_tracker.record_read(path, content, range(0))  # the model sees only a conversion of it
        if suffix == ".pdf":
            return ToolResult(formats.pdf_text(content, arguments.page), f"from page {arguments.page}")
        if suffix == ".ipynb":
            return _read_lines(io.BytesIO(formats.notebook_text(content).encode(errors="replace")), arguments)[0]
        if suffix in formats.OFFICE_SUFFIXES:
            return _read_lines(io.BytesIO(formats.office_text(content, suffix).encode()), arguments)[0]
        if not self._sees_images():
            raise ToolError(f"This model cannot see images such as {arguments.path}. Use one that can, with --model.")
        return ToolResult(f"The image {arguments.path} is attached.", "an image", images=(formats.as_png(content),))

    def _listing(self, path: Path) -> ToolResult:
        with self._workspace.list_folder(path, _MAX_LISTED + 1) as entries:
            names = [entry.name + folder_suffix(entry) for entry in entries]
        listing = "\n".join(names[:_MAX_LISTED])
        is_cut = len(names) > _MAX_LISTED or len(listing) > MAX_RESULT_CHARS
        more = "\n[cut: there are more entries; use find with a pattern]" if is_cut else ""
        return ToolResult(
            listing[:MAX_RESULT_CHARS] + more or "[empty folder]", f"{len(names)}{'+' if is_cut else ''} entries"
        )


def _read_lines(file: BinaryIO, arguments: ReadArguments) -> tuple[ToolResult, range]:
    """Return the requested lines, and the range of the file's bytes that they cover."""
    if arguments.first_line < 0:
        shown, before, after = *_read_tail(file, -arguments.first_line, arguments.lines), ""
        end = file.tell() if arguments.lines >= -arguments.first_line else 0
    else:
        before, (shown, after) = "", _read_range(file, max(arguments.first_line, 1), arguments.lines)
        end = file.tell() - bool(after)
    if b"\0" in shown:
        raise ToolError(f"{arguments.path} is binary, or UTF-16. Look at it with a command such as file or iconv.")
    text = shown.decode("utf-8-sig", errors="replace").replace("\r\n", "\n")
    result = ToolResult(before + text + after or "[nothing there]", f"{len(text.splitlines())} lines")
    return result, range(end - len(shown), end)


def _read_range(file: BinaryIO, first: int, count: int) -> tuple[bytes, str]:
    """Return up to `count` lines from line `first`, and a note on how to go on if more follow."""
    shown, number = b"", 1
    while len(shown) < MAX_RESULT_CHARS and number < first + count and (piece := file.readline(_MAX_LINE_BYTES)):
        if number >= first:
            shown += piece
        elif file.tell() > _MAX_SKIPPED_BYTES:
            raise ToolError(f"That line is over {_MAX_SKIPPED_BYTES >> 20} MB in. Use a negative first_line, or sed.")
        number += piece.endswith(b"\n")
    # Reading a line that fills the result again would give the same piece for ever.
    skip = f"line {number} is too long; " if number == first else ""
    return shown, f"\n[cut: {skip}go on with first_line={number + bool(skip)}]" if file.read(1) else ""


def _read_tail(file: BinaryIO, last: int, count: int) -> tuple[bytes, str]:
    """Return up to `count` of the `last` lines, and a note if not all fit. Only the file's end is read."""
    start = file.seek(max(0, file.seek(0, os.SEEK_END) - MAX_RESULT_CHARS))
    lines = io.BytesIO(file.read(MAX_RESULT_CHARS)).readlines()
    if start and len(lines) > 1:
        del lines[0]  # this is only the end of a line
    note = f"[cut: only the last {len(lines)} lines fit]\n" if start and len(lines) < last else ""
    return b"".join(lines[-last:][:count]), note


@provides_tools(order=10)
def read_tool(context: ToolContext) -> list[Tool]:
    return [FileReader(context.workspace, context.outputs, context.read_tracker, context.sees_images).tool()]
