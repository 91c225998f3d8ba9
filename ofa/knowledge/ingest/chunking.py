"""Cuts text into passages: at headings and definitions, then between blocks, then between lines."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from ofa.knowledge.ingest.document import HEADING_SEPARATOR, Part, Passage
from ofa.knowledge.ingest.outline import Line, outline
from ofa.knowledge.ingest.tables import csv_rows, find_headers

# Short passages let a small budget hold many places. Up to twice the target, a block stays whole.
_PROSE_CHARS = 300
_CODE_CHARS = 600
_TABLE_CHARS = 800
_MAX_HEADER_CHARS = 1200
_SHORT_CHARS = 120
_CODE_FENCES = ("```", "~~~")
_INTRODUCTION = re.compile(r".*:\**$|(!!!|\?\?\?)\+? ")

_PIPE_HEADER = re.compile(r"(?:[^|\n]*\n){0,2}((?:[^|\n]*\|){2}.*)\n")  # perhaps under a caption
_LAST_BREAKS = (re.compile(r"(?s).*(?:[.:;!?}|]\n|\n(?=\n|\s*[-*] ))"), re.compile(r"(?s).*(?:\n|[.!?] )"))


def passages(parts: Sequence[Part]) -> Iterator[Passage]:
    """Cut a document into passages. Line numbers run through all parts, as if they were joined by newlines."""
    offset = 0
    for part in parts:
        target = _CODE_CHARS if part.syntax == "code" else _PROSE_CHARS
        pieces = (piece for block in _blocks(part) for piece in _split_block(block, target))
        for passage in (
            _table_passages(part.text)
            if part.syntax == "table"
            else _merge_short(_attach_introductions(pieces, target), target)
        ):
            yield passage._replace(
                first_line=passage.first_line + offset, last_line=passage.last_line + offset, page=part.page
            )
        offset += part.text.count("\n") + 1


def _blocks(part: Part) -> Iterator[Passage]:
    """Yield each paragraph or listing with its headings."""

    def kind(line: Line) -> tuple[tuple[str, ...], bool] | None:
        return (line.titles, line.verbatim) if line.text or line.verbatim else None

    for key, group in groupby(outline(part.text, part.syntax), kind):
        if key is None:
            continue
        lines = list(group)
        heading, text = (
            HEADING_SEPARATOR.join(key[0][-5:]) or part.title[:150],
            "\n".join(line.text for line in lines),
        )
        if part.syntax in ("markdown", "converted"):
            text = textwrap.dedent(text)
        if text.strip():
            yield Passage(heading, text, lines[0].number, lines[-1].number)


def _table_passages(text: str) -> Iterator[Passage]:
    """Yield passages of whole rows, each led by the header. Text above the first header is the title."""
    lines = text.split("\n")
    rows = csv_rows(lines)
    starts = {header.start: header for header in find_headers([row.cells for row in rows])}
    above = (cell for row in rows[: min(starts, default=0)] for cell in row.cells)
    title = next((" ".join(cell.split())[:150] for cell in above if cell and not cell.startswith("sep=")), "")
    header, current = "", None
    for index, row in enumerate(rows):
        if not any(row.cells):
            continue
        piece = Passage(title, "\n".join(lines[row.first : row.end]).rstrip(), row.first + 1, row.end, lead=header)
        if index in starts:
            header = "\n".join(lines[row.first : rows[starts[index][-1]].end])[:_MAX_HEADER_CHARS]
            piece = piece._replace(lead="")
        is_first = index == min(starts, default=0)
        if current and (is_first or index not in starts) and len(current.text) + len(piece.text) < _TABLE_CHARS:
            current = _concatenate(current, piece)
            continue
        if current:
            yield from _split_block(current, _CODE_CHARS)
        current = piece
    if current:
        yield from _split_block(current, _CODE_CHARS)


def _split_block(block: Passage, target: int) -> Iterator[Passage]:
    """Split a block that is much longer than `target` characters at its best breaks."""
    is_listing = block.text.startswith(_CODE_FENCES)
    target = _CODE_CHARS if is_listing else target
    text, start, line = block.text, 0, block.first_line
    header = found[1][:_MAX_HEADER_CHARS] if not is_listing and (found := _PIPE_HEADER.match(text)) else ""
    while start < len(text):
        end = len(text)
        if end - start > (target * 3 // 2 if start else target * 2):
            end = _break_after(text, start + target // 2, start + target * 3 // 2)
        piece = text[start:end].rstrip()
        if piece:
            first = line + len(piece) - len(piece.lstrip("\n"))
            lead = block.lead or (header if start else "")
            unfinished = end < len(text) and (is_listing or piece.endswith(":"))
            last = line + piece.count("\n")
            yield Passage(block.heading, piece.lstrip("\n"), first, last, lead=lead, unfinished=unfinished)
        line += text.count("\n", start, end)
        start = end


def _break_after(text: str, earliest: int, latest: int) -> int:
    for pattern in _LAST_BREAKS:
        if found := pattern.match(text, earliest, latest):
            return found.end()
    return text.rfind(" ", earliest, latest) + 1 or latest


def _attach_introductions(pieces: Iterable[Passage], target: int) -> Iterator[Passage]:
    """Join an introduction, such as "Run this:" or a note's title, to what follows it."""
    current: Passage | None = None
    for piece in pieces:
        if current and current.heading == piece.heading:
            last_line = current.text.rpartition("\n")[2]
            if _INTRODUCTION.match(last_line) or (
                piece.text.startswith(_CODE_FENCES) and last_line not in _CODE_FENCES
            ):
                if len(current.text) + len(piece.text) + 2 <= max(2 * target, _CODE_CHARS + _SHORT_CHARS):
                    current = _concatenate(current, piece)
                    continue
                current = current._replace(unfinished=True)
        if current:
            yield current
        current = piece
    if current:
        yield current


def _merge_short(pieces: Iterable[Passage], target: int) -> Iterator[Passage]:
    """Join neighbours under the same heading while they fit in `target` characters."""
    current: Passage | None = None
    for piece in pieces:
        if current and current.heading == piece.heading:
            is_short = min(len(current.text), len(piece.text)) < _SHORT_CHARS and not piece.unfinished
            if len(current.text) + len(piece.text) + 2 <= (target * 3 // 2 if is_short else target):
                current = _concatenate(current, piece)
                continue
        if current:
            yield current
        current = piece
    if current:
        yield current


def _concatenate(first: Passage, second: Passage) -> Passage:
    gap = "\n" * min(2, second.first_line - first.last_line) or " "
    return first._replace(text=first.text + gap + second.text, last_line=second.last_line, unfinished=second.unfinished)
