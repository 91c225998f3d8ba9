"""edit_line and append: edits in the simplest form, for a small model."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence

from ofa.agent.tools.base import Arguments, ToolError

_SECTION = re.compile(r"\s*[\[&]")  # of an INI file, TOML or a namelist
_TRAILING_COMMENT = re.compile(r"\s+(?:[!#]|//) [^\"']*$")


class EditLineArguments(Arguments):
    path: str
    old: str
    under: str = ""  # an earlier line that tells equal ones apart
    new: str


def headings(lines: Sequence[str]) -> dict[int, str]:
    """For each line that occurs more than once: the line that opens its section, or else the one before it."""
    counts, found = Counter(line.strip() for line in lines), {}
    for number, line in enumerate(lines):
        if line.strip() and counts[line.strip()] > 1:
            before = [each for each in reversed(lines[:number]) if counts[each.strip()] == 1 and each.strip()]
            opening = [each for each in before if _SECTION.match(each) or len(_indent(each)) < len(_indent(line))]
            found[number] = next(iter([*opening, *before]), "").strip()
    return found


def with_line_replaced(text: str, arguments: EditLineArguments) -> str:
    """The new line keeps the old one's indentation, and the comma or comment at its end."""
    lines = text.split("\n")
    places = [number for number, line in enumerate(lines) if line.strip() == arguments.old.strip()]
    if len(places) > 1:
        above = headings(lines)
        places = [number for number in places if above.get(number) == arguments.under.strip()] or places
    if len(places) != 1:
        raise ToolError(f"{arguments.path} has {len(places)} such lines. Use one that occurs once, or write the file.")
    old, new = lines[places[0]].rstrip(), arguments.new.strip("\n").split("\n")
    is_about_indentation = new[0].strip() == old.strip() and len(new) == 1
    if not is_about_indentation:
        own = _indent(new[0])
        # Later lines may be indented as in the file, or as from the first line.
        are_placed = not own and all(line.startswith(_indent(old)) for line in new[1:] if line.strip())
        new = [
            line if not line.strip() or (number and are_placed) else _indent(old) + line.removeprefix(own)
            for number, line in enumerate(new)
        ]
    if len(new) == 1 and new[0].strip():
        comment = _TRAILING_COMMENT.search(old.strip())
        if old.endswith(",") and not new[0].endswith(","):
            new[0] += ","
        elif comment and not _TRAILING_COMMENT.search(new[0].strip()) and "=" in old:
            new[0] += comment[0]
    ending = "\r" * lines[places[0]].endswith("\r")
    lines[places[0] : places[0] + 1] = [line + ending for line in new] if arguments.new.strip() else []
    return "\n".join(lines)


def _indent(line: str) -> str:
    return line[: len(line) - len(line.lstrip())]
