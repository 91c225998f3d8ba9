"""Matching an edit whose old text differs from the file's only in white space."""

from __future__ import annotations

import re

_TOKEN = re.compile(rb"\w+|[^\w\s]")
_WORD = re.compile(rb"\w")


def loose_pattern(old: bytes) -> re.Pattern[bytes]:
    """Match the same words and signs on the same lines, however they are spaced. Words are never joined or split."""
    lines = []
    for line in filter(bytes.strip, old.split(b"\n")):
        tokens = _TOKEN.findall(line)
        parts = [(rb"\b%s\b" if _WORD.match(token) else b"%s") % re.escape(token) for token in tokens]
        lines.append(rb"[ \t]*".join(parts))
    return re.compile(rb"[ \t\r]*\n\s*".join(lines))


def reindented(old: str, new: str, content: bytes, match: re.Match[bytes]) -> str:
    """Return `new` indented as the file is, to replace a match that starts after its line's indentation."""
    start = content.rfind(b"\n", 0, match.start()) + 1
    found = _indents(content[start : match.end()].decode(errors="replace"))
    given = _indents(old)
    lines = new.strip("\n").split("\n")
    if given and not given[0] and len(given) > 1:  # the first line was quoted from its first word
        given, found = given[1:], found[1:]
    actual = dict(zip(given, found, strict=False))
    for number, line in enumerate(lines):
        known = max(filter(line.startswith, actual), key=len, default=None)
        if known is not None and line.strip():
            lines[number] = actual[known] + line.removeprefix(known)
    return "\n".join(lines).strip()


def _indents(text: str) -> list[str]:
    return [line[: len(line) - len(line.lstrip())] for line in text.split("\n") if line.strip()]
