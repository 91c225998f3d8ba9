"""A PDF page's text layer. A PDF marks no exponent: it only draws small type above the line."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import groupby, takewhile
from operator import itemgetter
from typing import Any, NamedTuple

from ofa.knowledge.ingest.formulas import from_symbol_font, subscript, superscript

# In units of the font's size.
_SPACE, _COLUMN_GAP, _FARTHEST_SCRIPT = 0.15, 1.0, 0.75
_MAX_SCRIPT_CHARS = 40


class _Span(NamedTuple):
    text: str
    size: float
    # Along the line and across it, whichever way the text runs.
    start: float
    end: float
    baseline: float
    starts_line: bool


def page_text(page: Any) -> str:
    """Return a page's text, with its exponents and subscripts, and with hyphenated words joined."""
    layer = page.get_textpage(flags=0)
    blocks = layer.extractDICT()["blocks"]
    if any(_has_two_baselines(line, span) for block in blocks for line in block["lines"] for span in line["spans"]):
        blocks = layer.extractRAWDICT()["blocks"]  # with each character's place, which takes several times as long
    found = filter(None, ([*_spans(block)] for block in blocks))
    text = "\n\n".join(filter(None, (_block_text(spans).strip() for spans in _rejoined(found))))
    return re.sub(r"(?<=[a-z]{2})-\n(?=[a-z]{2})", "", text).encode(errors="replace").decode()


def _has_two_baselines(line: Any, span: Any) -> bool:
    """Detect raised text inside a span. MuPDF ends a span where the font changes, but not where text rises."""
    left, top, right, bottom = span["bbox"]
    height = bottom - top if abs(line["dir"][0]) > abs(line["dir"][1]) else right - left
    return bool(height > span["size"] * (max(1, span["ascender"] - span["descender"]) + 0.1))


def _spans(block: Any) -> Iterator[_Span]:
    for line in block["lines"]:
        (cosine, sine), starts_line = line["dir"], True
        for span in line["spans"]:
            pieces = span.get("chars") or [{**span, "c": span.get("text", "")}]
            baselines = [round(piece["origin"][1] * cosine - piece["origin"][0] * sine) for piece in pieces]
            for _, group in groupby(zip(baselines, pieces, strict=True), itemgetter(0)):
                level = [piece for _, piece in group]
                (x, y), (left, top, right, bottom) = level[0]["origin"], level[-1]["bbox"]
                end = (right if cosine > 0 else left) * cosine + (bottom if sine > 0 else top) * sine
                text = "".join([piece["c"] for piece in level])
                text = from_symbol_font(text) if "symbol" in span["font"].lower() else text
                yield _Span(text, span["size"], x * cosine + y * sine, end, y * cosine - x * sine, starts_line)
                starts_line = False


def _rejoined(blocks: Iterator[list[_Span]]) -> Iterator[list[_Span]]:
    """Join the blocks that MuPDF has split at an exponent."""
    current: list[_Span] = []
    for spans in blocks:
        if current and not _follows(current, spans[0]):
            yield current
            current = []
        current += spans
    yield current


def _follows(spans: list[_Span], span: _Span) -> bool:
    """Return whether a span continues the last one, or is stacked on it as an exponent is on an index."""
    last = spans[-1]
    size = max(other.size for other in (*spans[-8:], span))
    scripts = list(takewhile(lambda other: other.size < 0.9 * size, reversed(spans[-8:])))
    is_stacked = bool(scripts) and span.size < 0.9 * size and abs(span.start - scripts[-1].start) < size / 2
    is_next = -size / 2 < span.start - last.end < _COLUMN_GAP * size
    return (is_next or is_stacked) and abs(span.baseline - last.baseline) < size * (_FARTHEST_SCRIPT + is_stacked / 4)


def _block_text(spans: list[_Span]) -> str:
    pieces, run = [], spans[:1]
    for span in spans[1:]:
        if span.starts_line and not _follows(run, span):
            is_beside = abs(span.baseline - run[-1].baseline) < span.size / 2 and span.start > run[-1].start
            pieces += [_line_text(run).strip(), "  " if is_beside else "\n"]  # a table's row stays a line
            run = []
        run.append(span)
    return "".join([*pieces, _line_text(run)])


def _line_text(spans: list[_Span], depth: int = 0) -> str:
    if len(spans) < 2:
        return "".join(span.text for span in spans)
    base = _base(spans)
    pieces, end = [], spans[0].start
    for level, group in groupby(spans, lambda span: _level(span, base) if depth < 3 else 0):
        members = list(group)
        for index, span in enumerate(members):
            if span.starts_line and span.start - end > _SPACE * base.size and not (level and not index):
                members[index] = span._replace(text=f" {span.text.lstrip()}", starts_line=False)
            end = max(end, span.end)
        text = "".join(span.text for span in members)
        if level and len(text) <= _MAX_SCRIPT_CHARS:
            text = (superscript if level > 0 else subscript)(_line_text(members, depth + 1))
        pieces.append(text)
    return "".join(pieces)


def _base(spans: list[_Span]) -> _Span:
    """Return the span on the baseline: the longest in the largest type, or the first of a short formula."""
    with_letters = [span for span in spans if any(map(str.isalnum, span.text))] or spans
    largest = max(span.size for span in with_letters)
    full = [span for span in with_letters if span.size > 0.95 * largest]
    longest = max(full, key=lambda span: len(span.text))
    return longest if len(longest.text) > 4 else full[0]


def _level(span: _Span, base: _Span) -> int:
    """Return 1 for a span above the line, -1 for one below it, and otherwise 0."""
    rise, scale = (base.baseline - span.baseline) / (base.size or 1), span.size / (base.size or 1)
    if not span.text.strip() or not 0.3 < scale < 1.05:
        return 0
    if scale < 0.9:
        return 1 if rise > 0.15 else -1 if rise < -0.06 else 0
    is_number = re.fullmatch(r"[-+\u2212\u2013]?\d{0,3}", span.text.strip())  # a large ∑ or √ is off the line too
    return 0 if not is_number or not 0.2 < abs(rise) < 0.5 else 1 if rise > 0 else -1
