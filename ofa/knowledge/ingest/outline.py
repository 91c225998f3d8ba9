"""Finds the headings above each line: a document's sections, or a program's classes and functions."""

from __future__ import annotations

import re
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import NamedTuple

from ofa.knowledge.ingest.document import Syntax, Title
from ofa.knowledge.ingest.markdown import layout

_MAX_TITLE_CHARS = 150
_MAX_OUTLINED_CHARS = 500  # a longer line is data, and would make the patterns slow

_RULE = re.compile(r"""([=\-~^"'`#*+_])\1{2,}""")
_LATEX_LEVELS = ("title", "part", "chapter", "section", "subsection", "subsubsection", "paragraph")
_LATEX_TITLE = re.compile(rf"\s*\\({'|'.join(_LATEX_LEVELS)})\*?(?:\[[^]]*])?\{{((?:[^{{}}]|\{{[^{{}}]*}})*)}}")

_KEYWORD_DEFINITION = re.compile(
    r"\s*(?:(?:async|pub|export|static|pure|elemental|recursive|real|integer|logical)(?:\([^)]*\))?\s+)*"
    r"(?:def|class|struct|fn|func|function|subroutine|module|program)\s+([\w:.]+)[^;]*$",
    re.IGNORECASE,
)
_C_FUNCTION = re.compile(r"(?=[A-Za-z_])(?:[\w:<>,*&]+\s+)*[*&]*((?:[\w<>]+::)*~?\w+)\s*\([^;]*$")
_BLOCK_NAME = re.compile(r"\s*([A-Za-z_][\w.]*)\s*\{?$")  # an OpenFOAM dictionary
_NOT_NAMES = frozenset(["if", "else", "for", "while", "do", "switch", "try", "catch", "return", "const"])
_PREAMBLE = re.compile(r"\s*(@|#(?!include|endif)|//|/\*|\*|!|template\b)")
_RETURN_TYPE = re.compile(r"[\w:<>*& ]+")
_STAYS_INSIDE = re.compile(r"\s*([{}():#]|end\b|contains\b|(public|private|protected):)", re.IGNORECASE)


class Line(NamedTuple):
    """A line of text with the titles that it is under."""

    number: int
    text: str
    titles: tuple[str, ...]
    verbatim: bool = False  # inside a listing, where a blank line ends nothing


def outline(text: str, syntax: Syntax) -> Iterator[Line]:
    """Yield each line with its titles. A title's own line comes out blank, unless nothing else would show it."""
    lines = [line.rstrip() for line in text.split("\n")]
    if syntax == "code":
        return _outline_code(lines)
    if syntax in ("markdown", "converted"):
        return _outline_document(*layout(lines, is_source=syntax == "markdown"))
    return _outline_document(lines, _find_titles(lines, syntax) if syntax in ("latex", "rst") else {})


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _outline_document(lines: list[str], found: Mapping[int, Title], listings: Container[int] = ()) -> Iterator[Line]:
    open_titles: list[Title] = []
    empty_section: tuple[int, Line] | None = None  # a title with no text under it yet
    names: tuple[str, ...] = ()
    for index, line in enumerate(lines):
        title = found.get(index)
        if title or any(outer.end == index for outer in open_titles):
            open_titles = [
                outer for outer in open_titles if outer.end != index and not (title and outer.level >= title.level)
            ]
            open_titles += filter(None, [title])
            names = tuple(dict.fromkeys(outer.text[:_MAX_TITLE_CHARS] for outer in open_titles if outer.text))
        if title:
            if empty_section and empty_section[0] >= title.level:
                yield empty_section[1]
            line = title.text if len(title.text) > _MAX_TITLE_CHARS else line
            empty_section = None if line else (title.level, Line(index + 1, title.text, names[:-1]))
        elif line:
            empty_section = None
        yield Line(index + 1, line, names, index in listings)
    if empty_section:
        yield empty_section[1]


def _find_titles(lines: list[str], syntax: Syntax) -> dict[int, Title]:
    underlines: list[str] = []
    short = (index for index in range(len(lines)) if len(lines[index]) <= _MAX_OUTLINED_CHARS)
    return {index: title for index in short if (title := _take_title(lines, index, syntax, underlines))}


def _take_title(lines: list[str], index: int, syntax: Syntax, underlines: list[str]) -> Title | None:
    """Return the title at this line of LaTeX or reST, and remove its markup from `lines`."""
    line = lines[index]
    if syntax == "latex":
        if found := _LATEX_TITLE.match(line):
            lines[index] = line[found.end() :]
        return found and Title(_LATEX_LEVELS.index(found[1]), found[2])
    if not (line and index + 1 < len(lines) and _RULE.fullmatch(lines[index + 1])):
        if _RULE.fullmatch(line) and lines[index + 2 : index + 3] == [line]:
            lines[index] = ""  # an overline
        return None
    if index and lines[index - 1]:
        return None
    style = lines[index + 1][0]
    if style not in underlines:
        underlines.append(style)
    lines[index : index + 2] = ["", ""]
    return Title(underlines.index(style) + 1, line.strip())


def _outline_code(lines: Sequence[str]) -> Iterator[Line]:
    """Find the definitions' scopes by indentation, which works for every language that people indent."""
    scopes: dict[int, str] = {}
    titles: list[tuple[str, ...]] = []
    for index, line in enumerate(lines):
        name = _defined_name(lines, index) if len(line) <= _MAX_OUTLINED_CHARS else ""
        if name or (line and not _STAYS_INSIDE.match(line)):
            scopes = {indent: title for indent, title in scopes.items() if indent < _indent(line)}
        if name:
            scopes[_indent(line)] = name
        titles.append(tuple(scopes.values()))
        above = index - 1
        while name and above >= 0 and _introduces(lines[above], line):  # its comment and decorators
            titles[above] = titles[index]
            above -= 1
    return (Line(index + 1, line, titles[index]) for index, line in enumerate(lines))


def _introduces(above: str, definition: str) -> bool:
    """Return whether a line belongs to the definition below it, as a comment, decorator or return type."""
    aligned = 0 <= _indent(above) - _indent(definition) <= 1
    is_return_type = _RETURN_TYPE.fullmatch(above) and re.match(r"[\w:<>~]+ *\(", definition)
    return aligned and bool(is_return_type or _PREAMBLE.match(above))


def _defined_name(lines: Sequence[str], index: int) -> str:
    line = lines[index]
    found = _KEYWORD_DEFINITION.match(line)
    if not found and (found := _C_FUNCTION.match(line)):
        ending = next((end for near in lines[index : index + 20] if (end := re.search(r"[{;]", near[:500]))), None)
        found = found if ending and ending[0] == "{" else None
    if not found and (line.endswith("{") or "".join(lines[index + 1 : index + 2]).strip() == "{"):
        found = _BLOCK_NAME.match(line)
    return found[1].rstrip(":")[:_MAX_TITLE_CHARS] if found and found[1] not in _NOT_NAMES else ""
