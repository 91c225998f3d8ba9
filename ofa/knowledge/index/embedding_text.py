"""What the embedder reads of a passage. Its time goes by the token, and BM25 sees all the rest."""

from __future__ import annotations

import re

from ofa.knowledge.ingest.formulas import with_carets

_MAX_WORDS = 46
_MAX_DIGITS = 4  # more make a host name, a hash or a measurement
_WORD = re.compile(r"[^\W_]+")
_ADDRESS = re.compile(r"https?://\S+")
_FILLERS = frozenset(re.findall(r"\w+", "a an and are as be been by for in is it its of on that the this to will with"))


def embedding_text(searched_text: str) -> str:
    """Its first line, which says where it is from, and the first words of the rest, without punctuation."""
    place, _, text = searched_text.partition("\n")
    words = _words(text, repeats=2)
    if len(words) > _MAX_WORDS:
        words = [word for word in words if word.lower() not in _FILLERS]
    return f"{' '.join(_words(place, repeats=1))}: {' '.join(words[:_MAX_WORDS])}"


def _words(text: str, repeats: int) -> list[str]:
    seen, kept = dict[str, int](), []
    for word in _WORD.findall(_ADDRESS.sub(" ", text if text.isascii() else with_carets(text))):
        lower = word.lower()
        seen[lower] = count = seen.get(lower, 0) + 1
        if count <= repeats and (word.isalpha() or sum(map(str.isdigit, word)) <= _MAX_DIGITS):
            kept.append(word)
    return kept
