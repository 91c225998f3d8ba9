"""The words that BM25 counts, and their weights as postings."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import Stemmer
from numpy.typing import NDArray

_COMPOUND = re.compile(r"[^\W_]+(?:(?:[-_.]|::)[^\W_]+)*")
_WORD = re.compile(r"[^\W_]+")

Posting = tuple[str, NDArray[np.int32], NDArray[np.float32]]


def terms(text: str) -> list[str]:
    """Stemmed words, and identifiers such as mem-per-cpu whole as well."""
    text = text.lower()
    whole = [compound for compound in _COMPOUND.findall(text) if not compound.isalnum()]
    return [*Stemmer.Stemmer("english", 0).stemWords(_WORD.findall(text)), *whole]


def postings(documents: Sequence[list[str]]) -> Iterator[Posting]:
    """For each term, the documents that have it and what it adds to their rank-bm25 scores."""
    from rank_bm25 import BM25Okapi

    if not any(documents):
        return
    fitted = BM25Okapi(documents)
    damping = fitted.k1 * (1 - fitted.b + fitted.b * np.array(fitted.doc_len) / fitted.avgdl)
    occurrences = defaultdict(list)
    for number, counts in enumerate(fitted.doc_freqs):
        for term, count in counts.items():
            occurrences[term].append((number, count))
    for term, pairs in occurrences.items():
        numbers, counts = np.array(pairs, dtype=np.int32).T
        weights = fitted.idf[term] * counts * (fitted.k1 + 1) / (counts + damping[numbers])
        yield term, numbers, weights.astype(np.float32)
