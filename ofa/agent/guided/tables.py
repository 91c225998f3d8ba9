"""Applies the model's function to a data file: python -m ofa.agent.guided.tables FILE [OUTPUT] <CODE.

As a program this runs inside a workbench, since it executes the model's code. The agent imports it only to parse a
sample with `load`. Reading and writing the file are left to this code, since a small model gets headers and types
wrong.
"""

from __future__ import annotations

import contextlib
import json
import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, Self

from ofa.knowledge.ingest.tables import csv_rows, detect_separator, find_headers

_NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eEdD][-+]?\d+)?|[-+]?(?:nan|inf)", re.ASCII | re.IGNORECASE)
_SAMPLED_LINES = 50


class Number(float):
    """A float that prints as it was written in the file, so 007 and 0.50 stay as they are."""

    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, re.sub("[dD]", "e", text))
        number.text = text
        return number

    def __repr__(self) -> str:
        return self.text

    def __index__(self) -> int:
        return int(self.text)


class Table(NamedTuple):
    """A file's parsed content, and the name of the variable by which the model knows it."""

    name: str  # rows, values, lines or data
    content: Any
    delimiter: str = ","


def load(name: str, text: str) -> Table:
    """Parse a file as JSON, a column of numbers, a table or plain lines, whichever fits."""
    if name.endswith(".json"):
        with contextlib.suppress(ValueError):
            return Table("data", json.loads(text))
    lines = [line for line in text.splitlines() if line.strip()]
    comments = [line.lstrip("# ") for line in lines if line.startswith("#")]
    body = [line for line in lines if not line.startswith("#")]
    if body and all(_NUMBER.fullmatch(line.strip()) for line in body):
        return Table("values", [Number(line.strip()) for line in body])
    delimiter = detect_separator(body)
    cells = [row.cells for row in csv_rows(body) if any(row.cells)]
    if not _common_width(cells):
        delimiter, cells = " ", [line.split() for line in body]
    width = _common_width(cells)
    rows = [[_parse_cell(cell, delimiter) for cell in row] for row in cells]
    is_numeric = bool(rows) and _is_mostly_numbers(rows[len(rows) // 2])
    if not width or name.endswith((".log", ".out")) or (delimiter == " " and not is_numeric):
        return Table("lines", lines)
    header_rows = find_headers(cells)[0]
    if any(isinstance(cell, Number) for cell in rows[header_rows.start]):  # there is no header, unless in a comment
        comment_headers = [fields for line in comments if len(fields := line.replace(delimiter, " ").split()) == width]
        header, start = (
            comment_headers[-1] if comment_headers else [f"column{number + 1}" for number in range(width)],
            header_rows.start,
        )
    else:
        header, start = cells[header_rows.start], header_rows.stop
    # A line of one cell is a note, and one that repeats the header starts a new page.
    kept = [row for row in rows[start:] if len(row) - row.count("") > 1 or isinstance(row[0], Number)]
    if kept and re.fullmatch(r"(?i)(grand )?totals?:?|sum|mean|average", str(kept[-1][0])):
        kept.pop()
    pairs = (zip(header, row, strict=False) for row in kept if row != header)
    return Table("rows", [{key: value for key, value in row if key or value != ""} for row in pairs], delimiter)


def _common_width(rows: list[list[str]]) -> int:
    """Return the number of cells that most rows have, or 0 if the rows form no table."""
    widths = Counter(map(len, rows[:_SAMPLED_LINES]))
    return next((width for width, count in widths.items() if width > 1 and 2 * count > widths.total()), 0)


def as_text(result: Any, delimiter: str = ",") -> str:
    """Format the function's result for printing or for a file."""
    if isinstance(result, float) and not isinstance(result, Number):
        return f"{result:.12g}"
    if isinstance(result, Mapping):
        return "\n".join(f"{key}: {as_text(value)}" for key, value in result.items())
    if isinstance(result, tuple):
        return ", ".join(map(as_text, result))
    if isinstance(result, str) or not isinstance(result, Iterable):
        return str(result)
    return "\n".join(_format_lines(list(result), delimiter))


def _format_lines(items: list[Any], delimiter: str) -> Iterator[str]:
    if items and isinstance(items[-1], Mapping):
        header = list(items[-1])
        rows = ([row.get(key, "") for key in header] for row in items if isinstance(row, Mapping))
        items = [header, *(row for row in rows if row != header)]
    for item in items:
        cells = map(as_text, item) if isinstance(item, list | tuple) else None
        yield as_text(item) if cells is None else delimiter.join(_quote_cell(cell, delimiter) for cell in cells)


def _quote_cell(cell: str, delimiter: str) -> str:
    return '"{}"'.format(cell.replace('"', '""')) if {delimiter, '"', "\n"} & set(cell) else cell


def _parse_cell(cell: str, delimiter: str) -> Number | str:
    plain = cell.replace("\N{MINUS SIGN}", "-")
    plain = plain.replace(",", ".") if delimiter == ";" else plain  # such files use a decimal comma
    return Number(plain) if _NUMBER.fullmatch(plain) else cell


def _is_mostly_numbers(row: list[Number | str]) -> bool:
    return 2 * sum(isinstance(cell, Number) for cell in row) >= len(row)


def main(source: str, output: str = "") -> None:
    with open(source, encoding="utf-8-sig", errors="replace") as file:
        table = load(source, file.read())
    namespace: dict[str, Any] = {}
    exec(compile(sys.stdin.read(), "answer", "exec"), namespace)  # this process is the model's own command
    result = namespace["answer"](table.content)
    text = as_text(result, {"csv": ",", "tsv": "\t"}.get(output[-3:], table.delimiter))
    if result is None or not text:
        sys.exit("The function returned nothing.")
    if output:
        with open(output, "x", encoding="utf-8") as file:
            print(text, file=file)
    print("\n".join(text.split("\n")[:_SAMPLED_LINES]) if output else text)


if __name__ == "__main__":
    main(*sys.argv[1:])
