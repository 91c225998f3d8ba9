"""OpenFOAM's dictionary syntax, with line numbers.

foamlib gives no lines for entries, reads on over a missing semicolon, and rejects some tutorials.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

_TOKEN = re.compile(
    r"""(?P<blank>\s+|//[^\n]*|/\*.*?\*/)
    |\#\{.*?\#\}|"(?:[^"\\]|\\.)*"|\#eval\s*\{[^{}]*(?:\{[^{}]*\}[^{}]*)*\}
    |(?P<unclosed>/\*|\#\{|")
    |[;{}()\[\]]|[-+]?\.?\d[\w.+-]*
    |(?P<word>(?:\$\{(?:[^{}\s]|\{[^{}\s]*\})*\}|[^\s;{}"/]|/(?![/*]))+)""",
    re.VERBOSE | re.DOTALL,
)
_CLOSERS = {"(": ")", "[": "]"}
_MAX_DEPTH = 60


class FoamSyntaxError(ValueError):
    """A dictionary is malformed at a known line."""

    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


class Token(NamedTuple):
    """A word, number, string or bracket, with its position."""

    text: str  # empty at the end of the file
    line: int
    indent: int | None  # None unless it is the first on its line


class Entry(NamedTuple):
    """A key with its values."""

    key: str
    line: int
    values: list[Value]

    @property
    def word(self) -> str:
        """Return the value if it is one plain word or number, and otherwise an empty string."""
        first = self.values[0] if len(self.values) == 1 else None
        return first.text.strip('"') if isinstance(first, Token) and first.text[0] not in "$#" else ""

    @property
    def body(self) -> Dictionary:
        """Return the value that is a dictionary. If there is none, return an empty one that may hold anything."""
        return next((value for value in self.values if isinstance(value, Dictionary)), Dictionary(is_partial=True))

    @property
    def items(self) -> list[Value]:
        """Return the value that is a list, or an empty list."""
        return next((value for value in self.values if isinstance(value, list)), [])


@dataclass
class Dictionary:
    """A parsed dictionary. Looking up a missing key gives an empty entry."""

    entries: dict[str, Entry] = field(default_factory=dict)
    directives: list[Entry] = field(default_factory=list)
    is_partial: bool = False  # an include or a macro may bring more entries

    def __getitem__(self, key: str) -> Entry:
        return self.entries.get(key) or Entry(key, 0, [])

    def lacks(self, key: str) -> bool:
        """Return whether the key is certainly missing, with no include or macro that could supply it."""
        return key not in self.entries and not self.is_partial

    def nested(self) -> Iterator[Dictionary]:
        """Yield this dictionary and all that are inside it."""
        yield self
        for entry in self.entries.values():
            for value in entry.values:
                if isinstance(value, Dictionary):
                    yield from value.nested()


type Value = Token | Dictionary | list[Value]


def parse(text: str) -> Dictionary:
    """Parse a file's text. Raise FoamSyntaxError if it is malformed."""
    return _Parser(text).dictionary(None, 0)


def _tokens(text: str) -> Iterator[Token]:
    position, line, last_line = 0, 1, 0
    while match := _TOKEN.match(text, position):
        found = _whole_word(match[0]) if match["word"] else match[0]
        if match["unclosed"]:
            raise FoamSyntaxError(line, f"This {found} is never closed.")
        if not match["blank"]:
            indent = len(text[text.rfind("\n", 0, position) + 1 : position].expandtabs(4)) if line > last_line else None
            yield Token(found, line, indent)
            last_line = line + found.count("\n")
        position, line = position + len(found), line + found.count("\n")
    yield Token("", last_line, 0)


def _whole_word(text: str) -> str:
    """Trim a word at an unmatched bracket. div(phi,U) is one word, but a list's closing bracket is not in it."""
    opened = []
    for index, character in enumerate(text):
        if character in "([":
            opened.append(index)
        elif character in ")]":
            if not opened:
                return text[:index]
            opened.pop()
    return text[: opened[0]] if opened else text


class _Parser:
    def __init__(self, text: str) -> None:
        self._tokens = _tokens(text)
        self._next = self._last = next(self._tokens)
        self._misaligned: Token | None = None  # the first brace that closes at another indent than it opened

    def _take(self) -> Token:
        self._last, self._next = self._next, next(self._tokens, self._next)
        return self._last

    def dictionary(self, opening: Token | None, depth: int) -> Dictionary:
        found = Dictionary()
        while (key := self._next).text not in ("", "}"):
            if key.text in (")", "]"):
                raise FoamSyntaxError(key.line, f"This {key.text} closes nothing. Is a bracket missing above?")
            if key.text in ("(", "[", "{"):  # a file or a key may be a bare list
                found.entries[""] = Entry("", key.line, [self._value(depth)])
                if not opening and key.text == "(" and found.entries.keys() == {"FoamFile", ""}:
                    return found  # as OpenFOAM does, which reads no further
            elif self._take().text.startswith("#"):
                found.directives.append(Entry(key.text, key.line, self._arguments(key, depth)))
                found.is_partial = True
            elif key.text.startswith("$") and self._next.text != "{" and not self._has_value_on(key.line):
                found.is_partial = True
            elif key.text != ";" and not (key.text.isdecimal() and self._next.text == "("):
                entry = Entry(key.text, key.line, self._values(key, depth))
                found.is_partial |= key.text.startswith("$")
                if key.text in found.entries:  # OpenFOAM merges the two
                    entry.body.is_partial = True
                found.entries[key.text] = entry
        self._close(opening)
        return found

    def _close(self, opening: Token | None) -> None:
        closing = self._take()
        if opening and not closing.text:
            raise FoamSyntaxError((self._misaligned or opening).line, "This { is never closed.")
        if closing.text and not opening:
            raise FoamSyntaxError(closing.line, "This } closes nothing. Is a { missing above?")
        if opening and None not in (opening.indent, closing.indent) and opening.indent != closing.indent:
            self._misaligned = self._misaligned or opening

    def _has_value_on(self, line: int) -> bool:
        return self._next.line == line and self._next.text not in (";", "}", "")

    def _arguments(self, directive: Token, depth: int) -> list[Value]:
        values = []
        while self._has_value_on(directive.line) or self._next.text in ("(", "{"):
            values.append(self._value(depth))
        return values

    def _values(self, key: Token, depth: int) -> list[Value]:
        if self._next.text == "{":
            return [self._value(depth)]
        values: list[Value] = []
        while (token := self._next).text != ";":
            # OpenFOAM would take the next entry for more of this one's value. The layout shows what was meant.
            is_outdented = token.indent is not None and key.indent is not None and token.indent <= key.indent
            starts_entry = is_outdented and values and re.match(r'[A-Za-z_"$#]', token.text)
            if token.text in (")", "]"):
                raise FoamSyntaxError(token.line, f"This {token.text} closes nothing, or {key.text} lacks a ;.")
            if token.text in ("", "}") or (starts_entry and not token.text.startswith("#{")):
                raise FoamSyntaxError(self._last.line, f"A ; is missing after the entry {key.text}.")
            values.append(self._value(depth))
            if isinstance(values[-1], Dictionary) and self._next.text != ";" and self._next.indent is not None:
                return values
        self._take()
        return values

    def _value(self, depth: int) -> Value:
        before, token = self._last, self._take()
        if depth > _MAX_DEPTH:
            raise FoamSyntaxError(token.line, "The brackets are nested too deeply.")
        is_uniform_list = token.text == "{" and before.text.isdecimal() and token.indent is None
        if token.text == "{" and not is_uniform_list:
            return self.dictionary(token, depth + 1)
        if not (closer := "}" if is_uniform_list else _CLOSERS.get(token.text)):
            return token
        items = []
        while self._next.text != closer:
            is_entrys_end = self._next.text == ";" and (self._last.text == closer or token.line == self._next.line)
            if self._next.text in ("", "}", ")", "]") or is_entrys_end:
                raise FoamSyntaxError(token.line, f"A {token.text} is not closed.")
            items.append(self._value(depth + 1))
        self._take()
        return items
