"""What readers make of a file, and what the index keeps of it."""

from __future__ import annotations

import functools
import re
import unicodedata
from pathlib import PurePosixPath
from typing import Literal, NamedTuple

# "converted" is Markdown that ofa made from another format.
Syntax = Literal["markdown", "converted", "rst", "latex", "code", "prose", "table"]
MASKED = "secrets are masked"  # the note on a file in which something was masked
HEADING_SEPARATOR = " > "
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*[mK]")


def plain_text(text: str) -> str:
    """Normalise accents and spaces, and remove terminal colours and the lone surrogates that JSON can hold."""
    text = unicodedata.normalize("NFC", text.encode(errors="replace").decode())
    return _COLOUR_CODE.sub("", text).replace("\xa0", " ")


class Part(NamedTuple):
    """A whole file as text, or one page of it."""

    text: str
    syntax: Syntax
    page: int = 0
    title: str = ""  # the title of the section that the page is in


class Title(NamedTuple):
    """A heading in a document."""

    level: int
    text: str
    end: int | None = None  # the index of the line where its section ends, if it ends before the next title


class Passage(NamedTuple):
    """A piece of a document, which is the unit of indexing and of search."""

    heading: str
    text: str
    first_line: int  # in the text that `read_doc` shows, which for a text file is the file itself
    last_line: int
    page: int = 0
    lead: str = ""  # a split table's header, shown unless the passage before is
    unfinished: bool = False  # the next passage completes it

    def searched_text(self, source: str) -> str:
        """Return the text that is indexed: a line that says where the passage is from, and then the passage."""
        return f"{_path_words(source)}: {self.heading}\n{self.lead}\n{self.text}"


@functools.lru_cache(maxsize=1)
def _path_words(source: str) -> str:
    """Return the nearest folders and the file's name, which often say which cluster or class is meant."""
    path = PurePosixPath(source)
    return " ".join([*path.parts[1:-1][-2:], path.stem])
