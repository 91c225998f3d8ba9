"""Tables as spreadsheets save them: with titles and notes around them, any separator, and line breaks in cells."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

_SEPARATORS = "\t;,|"  # of two that fit alike, the first: 1,5;2,5 has decimal commas
_SAMPLED_ROWS = 200
_NUMBER = re.compile(r"\W{0,2}\d[\d\s.,:/eETZ+\u2212-]*\W?")


class Row(NamedTuple):
    """A row of a CSV file, which may span several lines."""

    first: int  # the index of its first line
    end: int
    cells: list[str]


def csv_rows(lines: Sequence[str]) -> list[Row]:
    return list(_rows(lines, detect_separator(lines)))


def detect_separator(lines: Sequence[str]) -> str:
    """Return the separator that gives the most rows the same number of cells."""

    def rows_of_equal_width(separator: str) -> int:
        widths = Counter(len(row.cells) for row in islice(_rows(lines, separator), _SAMPLED_ROWS))
        return max((count for width, count in widths.items() if width > 1), default=0)

    return max(_SEPARATORS, key=rows_of_equal_width)


def _rows(lines: Sequence[str], separator: str) -> Iterator[Row]:
    csv.field_size_limit(1 << 30)
    reader, first = csv.reader((f"{line}\n" for line in lines), delimiter=separator, skipinitialspace=True), 0
    for cells in reader:
        yield Row(first, reader.line_num, [cell.strip() for cell in cells])
        first = reader.line_num


def find_headers(rows: Sequence[Sequence[str]]) -> list[range]:
    """Return the rows of each table's header: its names, and its units if they have a row of their own."""
    filled = [index for index, row in enumerate(rows) if any(row)]
    widths = Counter(_width(rows[index]) for index in filled[:_SAMPLED_ROWS] if _width(rows[index]) > 1)
    if not widths:  # a single column
        return [range(filled[0], filled[0] + 1)] if filled else []
    usual = max(widths, key=lambda width: (widths[width], width))
    start = next(index for index in filled if _width(rows[index]) + (not rows[index][0]) >= max(2, usual * 0.7))
    above = filled[filled.index(start) - 1]
    if above < start and _has_numbers(rows[start]) and _is_header_row(rows[above]) and 2 * _width(rows[above]) > usual:
        start = above  # not every column has a name
    found, is_after_a_gap = [_with_units(rows, start)], False
    for index in range(start + 1, len(rows) - 1):
        if _width(rows[index]) < 2:
            is_after_a_gap = True
            continue
        if is_after_a_gap and _is_header_row(rows[index]):
            header = _with_units(rows, index)
            is_wider = index < _SAMPLED_ROWS and _width(rows[index]) >= usual > _width(rows[found[-1].start]) + 1
            if is_wider or (
                header.stop < len(rows) and _has_numbers(rows[header.stop]) and _has_data(rows, found, index)
            ):
                found.append(header)
        is_after_a_gap = False
    return found


def _has_data(rows: Sequence[Sequence[str]], found: Sequence[range], end: int) -> bool:
    """Return whether nearly all rows since the last header have numbers, unlike the row at `end`."""
    recent = [row for row in rows[max(found[-1].stop, end - 10) : end] if _width(row) > 1]
    return all(map(_has_numbers, recent)) if len(recent) > 5 else bool(recent) or _has_numbers(rows[found[-1].start])


def _with_units(rows: Sequence[Sequence[str]], start: int) -> range:
    below = rows[start + 1 : start + 3]
    has_units = len(below) == 2 and any(below[0]) and not _has_numbers(below[0]) and _has_numbers(below[1])
    return range(start, start + 1 + has_units)


def _width(row: Sequence[str]) -> int:
    return len(row) - row.count("")


def _has_numbers(row: Sequence[str]) -> bool:
    return any(map(_NUMBER.fullmatch, row))


def _is_header_row(row: Sequence[str]) -> bool:
    return _width(row) > 1 and not _has_numbers(row)
