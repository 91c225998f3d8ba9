"""Shortens a passage for the embedder, whose time grows with each token. BM25 still sees all of the text."""

from __future__ import annotations

import re

from ofa.knowledge.ingest.formulas import with_carets

_MAX_WORDS = 46
_MAX_DIGITS = 4  # a word with more digits is a host name, a hash or a measurement
_WORD = re.compile(r"[^\W_]+")
_URL = re.compile(r"https?://\S+")
_STOP_WORDS = frozenset(
    re.findall(r"\w+", "a an and are as be been by for in is it its of on that the this to will with")
)


def embedding_text(searched_text: str) -> str:
    """Return the passage's first line, which says where it is from, and its first words, without punctuation."""
    origin, _, text = searched_text.partition("\n")
    words = _words(text, max_repeats=2)
    if len(words) > _MAX_WORDS:
        words = [word for word in words if word.lower() not in _STOP_WORDS]
    return f"{' '.join(_words(origin, max_repeats=1))}: {' '.join(words[:_MAX_WORDS])}"


def _words(text: str, max_repeats: int) -> list[str]:
    seen, kept = dict[str, int](), []
    for word in _WORD.findall(_URL.sub(" ", text if text.isascii() else with_carets(text))):
        lower = word.lower()
        seen[lower] = count = seen.get(lower, 0) + 1
        if count <= max_repeats and (word.isalpha() or sum(map(str.isdigit, word)) <= _MAX_DIGITS):
            kept.append(word)
    return kept
