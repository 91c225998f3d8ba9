"""Short views of a file for the model: all of a small file, or enough of a large one to show its form."""

from __future__ import annotations

import os
import re
from typing import BinaryIO

DATA_FILE = re.compile(r"\.(?:log|out|err|[ct]sv|dat|txt|xyz|jsonl)$|(?:^|/)log\b")
_MAX_SCANNED_BYTES = 2 << 20
_MAX_DATA_LINES = 30  # more than these cannot be counted or summed by eye
_FIRST_LINES, _LAST_LINES, _UNUSUAL_LINES, _LINE_CHARS = 3, 4, 6, 200


def excerpt(file: BinaryIO, name: str, max_chars: int) -> tuple[str | None, bytes | None]:
    """Return the text to show (None for a binary file), and the file's content if that text is all of it."""
    size = os.fstat(file.fileno()).st_size
    content = file.read(_MAX_SCANNED_BYTES)
    if b"\0" in content:
        return None, None
    lines = _lines(content)
    if size <= max_chars and (len(lines) <= _MAX_DATA_LINES or not DATA_FILE.search(name)):
        return "\n".join(lines), content
    last, extent = lines[_FIRST_LINES:][-_LAST_LINES:], f"{len(lines):,} lines"
    if size > len(content):
        file.seek(size - _LAST_LINES * _LINE_CHARS)
        last, extent = _lines(file.read(_LAST_LINES * _LINE_CHARS))[1:][-_LAST_LINES:], f"{size >> 20:,} MB"
    unusual = _unusual_lines(lines[_FIRST_LINES:-_LAST_LINES], known=[*lines[:_FIRST_LINES], *last])
    middle = ["...", *(part for line in unusual for part in (line, "..."))]
    shown = [line[:_LINE_CHARS] for line in (*lines[:_FIRST_LINES], *middle, *last)]
    return "\n".join([f"[Only some lines. The file has {extent}.]", *shown]), None


def typical_lines(lines: list[str]) -> list[str]:
    """Return the first lines, the last line, and one example of each other form of line."""
    ends = [*lines[:2], *lines[2:][-1:]]
    return [line[:_LINE_CHARS] for line in (*ends[:2], *_unusual_lines(lines[2:-1], known=ends), *ends[2:])]


def _lines(content: bytes) -> list[str]:
    return content.decode("utf-8-sig", errors="replace").replace("\r\n", "\n").removesuffix("\n").split("\n")


def _unusual_lines(lines: list[str], known: list[str]) -> list[str]:
    """Return the first line of each of the rarest forms, if the file has few forms, as a log does.

    Two lines have the same form if they differ only in their numbers.
    """
    by_form: dict[str, list[str]] = {}
    for line in lines:
        by_form.setdefault(_without_numbers(line), []).append(line)
    for line in known:
        by_form.pop(_without_numbers(line), None)
    rarest = (
        sorted(by_form, key=lambda form: len(by_form[form]))[:_UNUSUAL_LINES]
        if len(by_form) <= 5 * _UNUSUAL_LINES
        else []
    )
    return [found[0] for form, found in by_form.items() if form in rarest and re.search(r"[A-Za-z]{3} ", form)]


def _without_numbers(line: str) -> str:
    return re.sub(r" *[-+]?\d[\d.eE+:-]*", "", line[:_LINE_CHARS])
