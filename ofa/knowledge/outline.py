"""The headings over each line: a document's sections, or a program's classes and functions."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ofa.knowledge.document import Syntax

_MAX_TITLE_CHARS = 150
_MAX_OUTLINED_CHARS = 500  # a longer line is data, and would make the patterns slow

_FENCE = re.compile(r"\s*(`{3,}(?=[^`]*$)|~{3,})")
_ATX = re.compile(r" {0,4}(#{1,6})[ \t]+(\S.*)")
_TAB = re.compile(r'\s*===\+? +"(.+)"')  # MkDocs' tabs, often one for each cluster
_TAB_LEVEL = 10
_FRONT_MATTER_TITLE = re.compile(r"title: *(\S.*)")
_RULE = {"markdown": re.compile(r"([=-])\1{2,}"), "rst": re.compile(r"""([=\-~^"'`#*+_])\1{2,}""")}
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
    number: int
    text: str
    titles: tuple[str, ...]
    verbatim: bool = False  # inside a listing, where a blank line ends nothing


def outline(text: str, syntax: Syntax) -> Iterator[Line]:
    """A line that is only a title comes out blank, unless nothing else would show it."""
    lines = [line.rstrip() for line in text.split("\n")]
    return _program(lines) if syntax == "code" else _document(lines, syntax)


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _document(lines: list[str], syntax: Syntax) -> Iterator[Line]:
    titles = _front_matter(lines) if syntax == "markdown" else {}
    underlines: list[str] = []
    fence, tab_indent = "", 0
    bare: tuple[int, Line] | None = None  # a title with no text under it yet
    for index, line in enumerate(lines):
        if _TAB_LEVEL in titles and line and not fence and _indent(line) <= tab_indent:
            del titles[_TAB_LEVEL]
        mark = _FENCE.match(line) if syntax == "markdown" else None
        if fence or mark:
            closes = fence and mark and mark[1].startswith(fence) and mark.end() == len(line)
            fence = "" if closes else fence or (mark[1] if mark else "")
        elif len(line) <= _MAX_OUTLINED_CHARS and (found := _title(lines, index, syntax, underlines)):
            level, title = found[0], found[1][:_MAX_TITLE_CHARS]
            if bare and bare[0] >= level:
                yield bare[1]
            titles = {above: text for above, text in titles.items() if above < level} | {level: title}
            tab_indent, line = _indent(line), lines[index]
            bare = None if line else (level, Line(index + 1, title, tuple(titles.values())[:-1]))
            yield Line(index + 1, line, tuple(titles.values()))
            continue
        if lines[index]:
            bare = None
        yield Line(index + 1, lines[index], tuple(dict.fromkeys(titles.values())), bool(fence or mark))
    if bare:
        yield bare[1]


def _front_matter(lines: list[str]) -> dict[int, str]:
    """Blanks it, and returns its title."""
    if lines[0] != "---" or "---" not in lines[1:50] or not re.match(r"[\w-]+:", lines[1]):
        return {}
    end = lines.index("---", 1) + 1
    titles = [found[1].strip("\"'") for line in lines[:end] if (found := _FRONT_MATTER_TITLE.match(line))]
    lines[:end] = [""] * end
    return {0: titles[0][:_MAX_TITLE_CHARS]} if titles else {}


def _title(lines: list[str], index: int, syntax: Syntax, underlines: list[str]) -> tuple[int, str] | None:
    """The level and text of a title at this line. Its markup is then taken out of `lines`."""
    line = lines[index]
    if syntax == "latex" and (found := _LATEX_TITLE.match(line)):
        lines[index] = line[found.end() :]
        return _LATEX_LEVELS.index(found[1]), found[2]
    if syntax == "markdown" and (found := _ATX.fullmatch(line)):
        lines[index] = ""
        return len(found[1]), re.sub(r" #+$| \{ ?[:#.].*}$", "", found[2])
    if syntax == "markdown" and (found := _TAB.fullmatch(line)):
        lines[index] = ""
        return _TAB_LEVEL, found[1]
    rule = _RULE.get(syntax)
    if not (rule and line and index + 1 < len(lines) and rule.fullmatch(lines[index + 1])):
        if rule and syntax == "rst" and rule.fullmatch(line) and lines[index + 2 : index + 3] == [line]:
            lines[index] = ""  # an overline
        return None
    if index and lines[index - 1]:
        return None
    style = lines[index + 1][0]
    if style not in underlines:
        underlines.append(style)
    lines[index : index + 2] = ["", ""]
    return ("=-" if syntax == "markdown" else underlines).index(style) + 1, line.strip()


def _program(lines: Sequence[str]) -> Iterator[Line]:
    """By indentation, which serves every language that people indent."""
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
