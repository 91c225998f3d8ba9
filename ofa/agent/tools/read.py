"""read: a range of a text file, a folder, a PDF, a notebook or an image."""

from __future__ import annotations

import hashlib
import io
import os
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO, NamedTuple

from pydantic import Field

from ofa.agent.tools.base import MAX_RESULT_CHARS, Arguments, Tool, ToolError, ToolResult
from ofa.agent.workspace import formats
from ofa.agent.workspace.files import Workspace
from ofa.agent.workspace.outputs import PREFIX, OutputStore
from ofa.agent.workspace.undo import MAX_EDIT_BYTES

_MAX_LINE_BYTES = 2000
_MAX_SKIPPED_BYTES = 200 << 20
_MAX_DOCUMENT_BYTES = 100 << 20
_MAX_LISTED = 500


class ReadArguments(Arguments):
    path: str
    first_line: int = Field(default=1, description="-50: the last 50")
    lines: int = Field(default=2000, ge=1)
    page: int = Field(default=1, ge=1)


class _Seen(NamedTuple):
    digest: bytes
    bytes_from_start: int


class FileReader:
    def __init__(
        self, workspace: Workspace, outputs: OutputStore, sees_images: Callable[[], bool] = lambda: True
    ) -> None:
        self._sees_images = sees_images
        self._workspace = workspace
        self._outputs = outputs
        self._seen: dict[Path, _Seen] = {}

    def tool(self) -> Tool:
        return Tool("read", "Read a file, PDF, image or folder.", ReadArguments, self.read)

    def record_read(self, path: Path, content: bytes, shown: range | None = None) -> None:
        """The model has seen these bytes of the file, or all of them, while it held this."""
        digest = hashlib.sha256(content).digest()
        seen = self._seen.get(path)
        known = seen.bytes_from_start if seen and seen.digest == digest else 0
        if shown is None or shown.start <= known:
            known = len(content) if shown is None else max(known, shown.stop)
        self._seen[path] = _Seen(digest, known)

    def knows(self, path: Path, content: bytes) -> bool | None:
        """Whether the file held this content when the model last read it; None if it never did."""
        return self._seen[path].digest == hashlib.sha256(content).digest() if path in self._seen else None

    def has_shown_all(self, path: Path, content: bytes) -> bool:
        return bool(self.knows(path, content)) and self._seen[path].bytes_from_start >= len(content)

    def read(self, arguments: ReadArguments) -> ToolResult:
        if arguments.path.startswith(PREFIX):
            with self._outputs.open(arguments.path) as file:
                return _lines(file, arguments)[0]
        path = self._workspace.resolve(arguments.path)
        if os.path.isdir(path):
            return self._listing(path)
        with self._workspace.open(path) as file:
            size, suffix = os.fstat(file.fileno()).st_size, path.suffix.lower()
            is_text = suffix not in (".pdf", ".ipynb", *formats.OFFICE_SUFFIXES, *formats.IMAGE_SUFFIXES)
            if is_text and size > MAX_EDIT_BYTES:
                return _lines(file, arguments)[0]
            if size > _MAX_DOCUMENT_BYTES:
                raise ToolError(f"{path} is over {_MAX_DOCUMENT_BYTES >> 20} MB. Take a part out with a command.")
            content = file.read(size)
        if is_text:
            outcome, shown = _lines(io.BytesIO(content), arguments)
            self.record_read(path, content, shown)
            return outcome
        self.record_read(path, content, range(0))  # the model gets another form of it
        if suffix == ".pdf":
            return ToolResult(formats.pdf_text(content, arguments.page), f"from page {arguments.page}")
        if suffix == ".ipynb":
            return _lines(io.BytesIO(formats.notebook_text(content).encode(errors="replace")), arguments)[0]
        if suffix in formats.OFFICE_SUFFIXES:
            return _lines(io.BytesIO(formats.office_text(content, suffix).encode()), arguments)[0]
        if not self._sees_images():
            raise ToolError(f"This model cannot see images such as {arguments.path}. Use one that can, with --model.")
        return ToolResult(f"The image {arguments.path} is attached.", "an image", images=(formats.as_png(content),))

    def _listing(self, path: Path) -> ToolResult:
        with self._workspace.list_folder(path, _MAX_LISTED + 1) as entries:
            names = [entry.name + "/" * entry.is_dir(follow_symlinks=False) for entry in entries]
        listing = "\n".join(names[:_MAX_LISTED])
        is_cut = len(names) > _MAX_LISTED or len(listing) > MAX_RESULT_CHARS
        more = "\n[cut: there are more entries; use find with a pattern]" * is_cut
        return ToolResult(listing[:MAX_RESULT_CHARS] + more or "[empty folder]", f"{len(names)}{'+' * is_cut} entries")


def _lines(file: BinaryIO, arguments: ReadArguments) -> tuple[ToolResult, range]:
    """With the place in the file of what is shown."""
    if arguments.first_line < 0:
        shown, before, after = *_tail(file, -arguments.first_line, arguments.lines), ""
        end = file.tell() if arguments.lines >= -arguments.first_line else 0
    else:
        before, (shown, after) = "", _range(file, max(arguments.first_line, 1), arguments.lines)
        end = file.tell() - bool(after)
    if b"\0" in shown:
        raise ToolError(f"{arguments.path} is binary, or UTF-16. Look at it with a command such as file or iconv.")
    text = shown.decode("utf-8-sig", errors="replace").replace("\r\n", "\n")
    outcome = ToolResult(before + text + after or "[nothing there]", f"{len(text.splitlines())} lines")
    return outcome, range(end - len(shown), end)


def _range(file: BinaryIO, first: int, count: int) -> tuple[bytes, str]:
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


def _tail(file: BinaryIO, last: int, count: int) -> tuple[bytes, str]:
    """Only the file's end is read, whatever its size."""
    start = file.seek(max(0, file.seek(0, os.SEEK_END) - MAX_RESULT_CHARS))
    lines = io.BytesIO(file.read(MAX_RESULT_CHARS)).readlines()
    if start and len(lines) > 1:
        del lines[0]  # a part of one
    note = f"[cut: only the last {len(lines)} lines fit]\n" if start and len(lines) < last else ""
    return b"".join(lines[-last:][:count]), note
