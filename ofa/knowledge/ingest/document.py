"""What readers make of a file, and what the index keeps of it."""

from __future__ import annotations

import functools
import re
import unicodedata
from pathlib import PurePosixPath
from typing import Literal, NamedTuple

Syntax = Literal["markdown", "converted", "rst", "latex", "code", "prose", "table"]  # converted: to Markdown
MASKED = "secrets are masked"  # a file's note
HEADING_SEPARATOR = " > "
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*[mK]")


def plain_text(text: str) -> str:
    """One spelling of accents and spaces, no terminal colours, and no half characters, which JSON can spell."""
    text = unicodedata.normalize("NFC", text.encode(errors="replace").decode())
    return _COLOUR_CODE.sub("", text).replace("\xa0", " ")


class Part(NamedTuple):
    """A whole file as text, or one page of it."""

    text: str
    syntax: Syntax
    page: int = 0
    title: str = ""  # of the section that the page is in


class Title(NamedTuple):
    level: int
    text: str
    end: int | None = None  # the index of the line at which it ends, if no later title need end it


class Passage(NamedTuple):
    heading: str
    text: str
    first_line: int  # of the text that `read_doc` shows, which for a text file is the file itself
    last_line: int
    page: int = 0
    lead: str = ""  # a split table's header, shown unless the passage before is
    unfinished: bool = False  # the next passage completes it

    def searched_text(self, source: str) -> str:
        return f"{_place(source)}: {self.heading}\n{self.lead}\n{self.text}"


@functools.lru_cache(maxsize=1)
def _place(source: str) -> str:
    """The nearest folders and the file's name often say which cluster or class a passage is about."""
    path = PurePosixPath(source)
    return " ".join([*path.parts[1:-1][-2:], path.stem])
