"""Cutting text into passages, at headings first, then at blank lines, then at line ends."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from ofa.knowledge.readers import Part

TARGET_CHARS = 800
MAX_CHARS = 1600  # a block up to this long, such as a script or a table, stays whole
_HEADING = re.compile(r"(#{1,6})[ \t]+(\S.*)")
_FENCE = re.compile(r"\s*(```|~~~)")


class Chunk(NamedTuple):
    heading: str
    text: str
    first_line: int
    last_line: int


def chunks(part: Part) -> Iterator[Chunk]:
    current: Chunk | None = None
    for piece in (piece for block in _blocks(part) for piece in _at_most_max(block)):
        if current and current.heading == piece.heading and _fits(current.text, piece.text):
            current = current._replace(text=f"{current.text}\n\n{piece.text}", last_line=piece.last_line)
            continue
        if current:
            yield current
        current = piece
    if current:
        yield current


def _fits(text: str, more: str) -> bool:
    # A short lead-in, such as an option's name, belongs with what follows it.
    return len(text) + len(more) + 2 <= (MAX_CHARS if len(text) < TARGET_CHARS // 4 else TARGET_CHARS)


def _blocks(part: Part) -> Iterator[Chunk]:
    titles: dict[int, str] = {}
    lines: list[str] = []
    fenced = False
    numbered = list(enumerate(part.text.split("\n"), start=1))
    for number, line in [*numbered, (len(numbered) + 1, "")]:
        heading = _HEADING.fullmatch(line) if part.has_headings and not fenced else None
        if part.has_headings and _FENCE.match(line):
            fenced = not fenced
        if number <= len(numbered) and not heading and (fenced or line.strip()):
            lines.append(line.rstrip())
            continue
        if lines:
            yield Chunk(" > ".join(titles.values()), "\n".join(lines), number - len(lines), number - 1)
            lines = []
        if heading:
            level = len(heading[1])
            titles = {above: title for above, title in titles.items() if above < level}
            titles[level] = heading[2].strip("# \t")[:200]


def _at_most_max(block: Chunk) -> Iterator[Chunk]:
    text, start, line = block.text, 0, block.first_line
    while start < len(text):
        end = len(text)
        if end - start > (TARGET_CHARS if start else MAX_CHARS):
            breaks = (text.rfind(mark, start + TARGET_CHARS // 2, start + TARGET_CHARS) + 1 for mark in "\n ")
            end = next(filter(None, breaks), start + TARGET_CHARS)
        piece = text[start:end].rstrip()
        if piece.strip():
            yield Chunk(block.heading, piece, line, line + piece.count("\n"))
        line += text.count("\n", start, end)
        start = end
