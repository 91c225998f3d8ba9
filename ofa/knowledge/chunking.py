"""Cutting text into passages: at headings and definitions, then between blocks, then between lines."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from ofa.knowledge.document import HEADING_SEPARATOR, Part, Passage
from ofa.knowledge.outline import Line, outline

# Short passages let a small budget hold many places. Up to twice the target, a block stays whole.
_PROSE_CHARS = 300
_CODE_CHARS = 600
_SHORT_CHARS = 120
_LISTING = ("```", "~~~")
_INTRODUCTION = re.compile(r".*:\**$|(!!!|\?\?\?)\+? ")

# Markup that costs room in the context and tells a model nothing. Code spans come first, to be kept.
_NOISE = re.compile(
    r"(?P<keep>`[^`\n]{1,200}`)|\{(?:ref|doc)}`(?P<role>[^`<]{1,200})(?:<[^`]{0,200})?`|^\([\w -]{1,80}\)=$"
    r"|!?\[(?P<label>[^][]{0,300})](?:\((?:[^()\n]|\([^()\n]*\)){0,500}\)|\[[^]\d\n][^]\n]{0,80}])(?:\{[^}\n]{0,80}})?"
    r"|<!--.{0,2000}?-->|^ *\[[^]^\n]{1,80}]: +\S+$"
    r"|</?(?:a|b|br|center|div|figure|figcaption|font|img|p|span|strong|style)(?: [^<>]{0,500})?/?>",
    re.MULTILINE | re.DOTALL,
)
_LAST_BREAKS = (re.compile(r"(?s).*(?:[.:;!?}|]\n|\n(?=\n|\s*[-*] ))"), re.compile(r"(?s).*(?:\n|[.!?] )"))


def passages(parts: Sequence[Part]) -> Iterator[Passage]:
    """Lines are counted through all parts, as in their texts joined by line ends."""
    offset = 0
    for part in parts:
        target = _CODE_CHARS if part.syntax in ("code", "table") else _PROSE_CHARS
        pieces = (piece for block in _blocks(part) for piece in _cut(block, target, part.syntax == "table"))
        for passage in _joined(_introduced(pieces, target), target):
            yield passage._replace(
                first_line=passage.first_line + offset, last_line=passage.last_line + offset, page=part.page
            )
        offset += part.text.count("\n") + 1


def _blocks(part: Part) -> Iterator[Passage]:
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
        if part.syntax == "markdown":
            heading, text = _without_noise(heading), textwrap.dedent(text)
            text = text if key[1] else _without_noise(text)
        if text.strip():
            yield Passage(heading, text, lines[0].number, lines[-1].number)


def _without_noise(text: str) -> str:
    """Keeps every line end, so that line numbers hold."""

    def shown(found: re.Match[str]) -> str:
        kept = found["keep"] or found["label"] or found["role"] or " " * found[0].startswith("<br")
        return kept + "\n" * (found[0].count("\n") - kept.count("\n"))

    text = _NOISE.sub(shown, text)
    return re.sub(r"-{4,}", "---", re.sub(r"(?<=\S)[ \t]{2,}", " ", text)) if "|" in text else text


def _cut(block: Passage, target: int, is_table: bool) -> Iterator[Passage]:
    is_listing = block.text.startswith(_LISTING)
    target = _CODE_CHARS if is_listing else target
    text, start, line = block.text, 0, block.first_line
    header = text.partition("\n")[0]
    is_table = (is_table or header.count("|") > 1) and len(header) < target
    while start < len(text):
        end = len(text)
        if end - start > (target * 3 // 2 if start else target * 2):
            end = _break_after(text, start + target // 2, start + target * 3 // 2)
        piece = text[start:end].rstrip()
        if piece:
            first = line + len(piece) - len(piece.lstrip("\n"))
            lead = header if is_table and start else ""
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


def _introduced(pieces: Iterable[Passage], target: int) -> Iterator[Passage]:
    """An introduction, such as "Run this:" or a note's title, goes with what follows it."""
    current: Passage | None = None
    for piece in pieces:
        if current and current.heading == piece.heading:
            last_line = current.text.rpartition("\n")[2]
            if _INTRODUCTION.match(last_line) or (piece.text.startswith(_LISTING) and last_line not in _LISTING):
                if len(current.text) + len(piece.text) + 2 <= max(2 * target, _CODE_CHARS + _SHORT_CHARS):
                    current = _together(current, piece)
                    continue
                current = current._replace(unfinished=True)
        if current:
            yield current
        current = piece
    if current:
        yield current


def _joined(pieces: Iterable[Passage], target: int) -> Iterator[Passage]:
    current: Passage | None = None
    for piece in pieces:
        if current and current.heading == piece.heading:
            is_scrap = min(len(current.text), len(piece.text)) < _SHORT_CHARS and not piece.unfinished
            if len(current.text) + len(piece.text) + 2 <= (target * 3 // 2 if is_scrap else target):
                current = _together(current, piece)
                continue
        if current:
            yield current
        current = piece
    if current:
        yield current


def _together(first: Passage, second: Passage) -> Passage:
    gap = "\n" * min(2, second.first_line - first.last_line) or " "
    return first._replace(text=first.text + gap + second.text, last_line=second.last_line, unfinished=second.unfinished)
