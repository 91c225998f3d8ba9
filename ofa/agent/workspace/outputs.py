"""A command's output: the part that the model is given, and the file in which it can read the rest."""

from __future__ import annotations

import contextlib
import logging
import re
import tempfile
from pathlib import Path
from typing import BinaryIO

from ofa.agent.tools.base import MAX_RESULT_CHARS, ToolError

log = logging.getLogger(__name__)

OUTPUT_PREFIX = "output:"
_END_CHARS = MAX_RESULT_CHARS * 2 // 5
_MAX_KEPT_BYTES = 50 << 20
_MAX_KEPT_OUTPUTS = 10
_MAX_ERRORS, _ERROR_CHARS = 8, 250
_ERROR = re.compile(rb"error\b|fatal|undefined reference|traceback|segmentation fault|failed\b")


class OutputStore:
    """Keeps the last few long outputs, as output:1 and so on, in unnamed files that vanish with the chat."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._files: dict[str, BinaryIO] = {}
        self._count = 0

    def new(self) -> tuple[str, BinaryIO]:
        """Return a new output's name and file, dropping the oldest if there are too many."""
        if len(self._files) == _MAX_KEPT_OUTPUTS:
            self._files.pop(next(iter(self._files))).close()
        self._count += 1
        name = f"{OUTPUT_PREFIX}{self._count}"
        self._files[name] = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115 (closed above)
        return name, self._files[name]

    def open(self, name: str) -> contextlib.AbstractContextManager[BinaryIO]:
        if name not in self._files:
            raise ToolError(f"{name} is not kept. Run the command again, with its output sent to a file.")
        self._files[name].seek(0)
        return contextlib.nullcontext(self._files[name])


class CommandOutput:
    """Collects one command's output, and moves it to the store once it is too long for a tool's result."""

    def __init__(self, outputs: OutputStore) -> None:
        self._outputs = outputs
        self._head = self._tail = ""
        self._total = 0
        self._name = ""
        self._file: BinaryIO | None = None
        self._is_complete = True

    def add(self, text: str) -> None:
        self._total += len(text)
        if self._total > MAX_RESULT_CHARS and self._is_complete:
            self._store(text)
        self._head += text[: MAX_RESULT_CHARS - len(self._head)]
        self._tail = (self._tail + text)[-_END_CHARS:]

    def for_model(self) -> str:
        """Return all of a short output, or both ends of a long one with the first errors between them."""
        if self._total <= MAX_RESULT_CHARS:
            return self._head
        head = self._head[:_END_CHARS]
        stored_part = "All" if self._is_complete else "The start"
        where = f" {stored_part} of it: read or grep {self._name}." if self._file else ""
        note = f"[{self._total - 2 * _END_CHARS} characters left out.{where}]"
        errors = self._first_errors(after_line=head.count("\n"))
        return "\n".join(
            [head, note, *(["[The first errors after this:]", *errors, "[...]"] if errors else []), self._tail]
        )

    def _store(self, text: str) -> None:
        try:
            if self._file is None:
                self._name, self._file = self._outputs.new()
                text = self._head + text
            self._file.write(text.encode(errors="replace"))
            self._file.flush()
            self._is_complete = self._file.tell() < _MAX_KEPT_BYTES
        except OSError:  # a full quota must not end the command
            log.warning("A long output could not be stored", exc_info=True)
            self._is_complete, self._file = False, None

    def _first_errors(self, after_line: int) -> list[str]:
        errors: list[str] = []
        if self._file:
            self._file.seek(0)
            for number, line in enumerate(self._file, start=1):
                if number > after_line and _ERROR.search(line.lower()):
                    errors.append(f"{number}: {line[:_ERROR_CHARS].decode(errors='replace').rstrip()}")
                    if len(errors) == _MAX_ERRORS:
                        break
        return errors
