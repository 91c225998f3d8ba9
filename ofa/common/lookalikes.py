"""Characters that web pages and word processors put in place of plain ones, and that are hard to see."""

from __future__ import annotations

import re
import unicodedata

_PLAIN = {
    "a plain space": "\u00a0\u2009\u202f\u3000",
    "a plain - or --": "\u2010\u2011\u2013\u2014\u2212",
    "a straight quote": "\u2018\u2019\u201c\u201d",
}
LOOKALIKE = re.compile(f"[{''.join(_PLAIN.values())}]")


def lookalike_advice(character: str) -> str:
    plain = next(name for name, characters in _PLAIN.items() if character in characters)
    return f"This line has a pasted {unicodedata.name(character).lower()}. Type {plain} in its place."
