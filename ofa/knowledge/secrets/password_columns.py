"""Finds the secrets in a table's column, whatever separates its cells."""

from __future__ import annotations

import re
from collections.abc import Iterator

from ofa.knowledge.secrets.password_values import CODE, Span, is_distinctive, is_secret

_ENDS_A_HEADER = re.compile(r"""(?: [\w()]+){0,2}["*`]{0,2}(?:[ ]*[|\t;,\n]|  )""")
_HEADER = re.compile(r"""[\w ./#%()"'*`?-]{0,40}""")
_SEPARATORS = (r"\|", r"\t", r";", r",", r" {2,}", r" +")
_RULE = re.compile(r"(?:[-=+|: \t]*\n)*")
_MAX_LINE_CHARS = 2000


def secrets_below(text: str, label: re.Match[str], scanned: dict[tuple[str, str, int], range]) -> Iterator[Span]:
    """Yield the secrets below a label in a table's header. `scanned` records the columns already done."""
    if not _ENDS_A_HEADER.match(text, label.end()):
        return
    nearest = max(0, label.start() - _MAX_LINE_CHARS)
    start = text.rfind("\n", nearest, label.start()) + 1 or nearest
    end = text.find("\n", label.end(), label.end() + _MAX_LINE_CHARS)
    separator = (
        next((candidate for candidate in _SEPARATORS if re.search(candidate, text[start:end].strip())), "")
        if end > 0
        else ""
    )
    if not separator:
        return
    header = _cells(text, start, separator)
    names = [text[slice(*cell)] for cell in header]
    column = next((index for index, cell in enumerate(header) if cell[0] <= label.start() < cell[1]), None)
    if column is None or not all(_HEADER.fullmatch(name) and not is_distinctive(name) for name in names):
        return
    if (
        len(names[column].split()) > 3
        or "(" in names[column].partition(" ")[0]
        or (separator == " +" and len(names) > 5)
    ):
        return
    above = text[max(0, start - _MAX_LINE_CHARS) : start].rstrip("-=+|: \t\n" if separator == r"\|" else "\n")
    filled = [cell for cell in re.split(separator, above.rpartition("\n")[2]) if cell.strip()]
    if len(filled) == len([*filter(None, names)]) and text[start - 2 : start] != "\n\n" and separator != " +":
        return  # it is like the row above it, so it is no header
    is_clearly_a_table = separator in _SEPARATORS[:2] or (
        separator in ",;" and " " not in text[start:end].split(separator)[1][:1]
    )
    key = (label[0], separator, column)
    if start in scanned.get(key, ()):
        return
    while end < len(text) and (rule := _RULE.match(text, end + 1)):
        row = _cells(text, rule.end(), separator)
        if len(row) < 2 or (not is_clearly_a_table and len(row) != len(header)):
            return
        if len(row) > column and row[column][1] > row[column][0]:
            value = text[slice(*row[column])]
            if is_secret(value.strip("`*"), label, is_clearly_a_table or separator == " {2,}") and (
                is_clearly_a_table or not CODE.fullmatch(value)
            ):
                yield row[column]
        end = text.find("\n", row[-1][1]) % (len(text) + 1)
        scanned[key] = range(start, end)


def _cells(text: str, start: int, separator: str) -> list[Span]:
    """Return the cells of the row at `start`, without their padding and quotes."""
    pattern = re.compile(
        rf' *(?:"((?:[^"]|""){{0,5000}}+)"|((?:\\\||(?!{separator})[^\n])*+)) *?(?:({separator})|$)', re.M
    )
    cells = []
    while found := pattern.match(text, start):
        first, last = found.span(1 if found[1] is not None else 2)
        cells.append((first, first + len(text[first:last].rstrip())))
        if not found[3]:
            break
        start = found.end()
    return cells
