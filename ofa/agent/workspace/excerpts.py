"""A file in few lines: all of a small one, or else enough to show its form."""

from __future__ import annotations

import os
import re
from typing import BinaryIO

DATA_FILE = re.compile(r"\.(?:log|out|err|[ct]sv|dat|txt|xyz|jsonl)$|(?:^|/)log\b")
_MAX_SCANNED_BYTES = 2 << 20
_MAX_DATA_LINES = 30  # more than these cannot be counted or summed by eye
_FIRST, _LAST, _UNUSUAL, _LINE_CHARS = 3, 4, 6, 200


def excerpt(file: BinaryIO, name: str, room: int) -> tuple[str | None, bytes | None]:
    """The text to show, or None for a binary file; and the file's content, if that text is all of it."""
    size = os.fstat(file.fileno()).st_size
    content = file.read(_MAX_SCANNED_BYTES)
    if b"\0" in content:
        return None, None
    lines = _lines(content)
    if size <= room and (len(lines) <= _MAX_DATA_LINES or not DATA_FILE.search(name)):
        return "\n".join(lines), content
    last, extent = lines[_FIRST:][-_LAST:], f"{len(lines):,} lines"
    if size > len(content):
        file.seek(size - _LAST * _LINE_CHARS)
        last, extent = _lines(file.read(_LAST * _LINE_CHARS))[1:][-_LAST:], f"{size >> 20:,} MB"
    unusual = _unusual(lines[_FIRST:-_LAST], known=[*lines[:_FIRST], *last])
    middle = ["...", *(each for line in unusual for each in (line, "..."))]
    shown = [line[:_LINE_CHARS] for line in (*lines[:_FIRST], *middle, *last)]
    return "\n".join([f"[Only some lines. The file has {extent}.]", *shown]), None


def typical_lines(lines: list[str]) -> list[str]:
    """The first, the last, and one of each other form."""
    ends = [*lines[:2], *lines[2:][-1:]]
    return [line[:_LINE_CHARS] for line in (*ends[:2], *_unusual(lines[2:-1], known=ends), *ends[2:])]


def _lines(content: bytes) -> list[str]:
    return content.decode("utf-8-sig", errors="replace").replace("\r\n", "\n").removesuffix("\n").split("\n")


def _unusual(lines: list[str], known: list[str]) -> list[str]:
    """The first line of each form, where a file has few forms, as a log does. The rarest ones say the most."""
    by_form: dict[str, list[str]] = {}
    for line in lines:
        by_form.setdefault(_form(line), []).append(line)
    for line in known:
        by_form.pop(_form(line), None)
    rarest = sorted(by_form, key=lambda form: len(by_form[form]))[:_UNUSUAL] if len(by_form) <= 5 * _UNUSUAL else []
    return [found[0] for form, found in by_form.items() if form in rarest and re.search(r"[A-Za-z]{3} ", form)]


def _form(line: str) -> str:
    return re.sub(r" *[-+]?\d[\d.eE+:-]*", "", line[:_LINE_CHARS])
