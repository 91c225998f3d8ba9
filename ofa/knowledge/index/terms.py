"""The words that BM25 counts, and their weights as postings."""

from __future__ import annotations

import math
import re
import sys
import unicodedata
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

import numpy as np
import Stemmer
from numpy.typing import NDArray

from ofa.knowledge.ingest.formulas import with_carets

K1, B = 1.2, 0.6
_COMPOUND = re.compile(r"[^\W_]+(?:(?:[-_.]|::|\^-?)[^\W_]+)+|(?<![\w-])-[^\W\d_]\b|(?<=--)[^\W_]+")
_WORD = re.compile(r"[^\W_]+")
_CAMEL_CASE_PART = re.compile(r"[A-Z]?[a-z]{2,}|[A-Z]{2,}(?![a-z])")
_CAMEL_CASE_WORD = re.compile(r"\b(?=[A-Za-z0-9]*?(?:[a-z][A-Z]|[A-Z]{2}[a-z]{2}))[A-Za-z0-9]+")
_ACCENTS = re.compile("[\u0300-\u036f]")

Posting = tuple[str, NDArray[np.int32], NDArray[np.float32]]


def _without_accents(text: str) -> str:
    if text.isascii():
        return text
    return _ACCENTS.sub("", unicodedata.normalize("NFKD", with_carets(text)))


def words(text: str) -> list[str]:
    """Return the words in lower case and without accents. MultiFab also gives multi and fab."""
    text = _without_accents(text)
    camel_case_parts = " ".join(_CAMEL_CASE_PART.findall(" ".join(_CAMEL_CASE_WORD.findall(text))))
    return _WORD.findall(f"{text} {camel_case_parts}".lower())


def stems(plain_words: list[str]) -> list[str]:
    stemmed: list[str] = Stemmer.Stemmer("english", 0).stemWords(plain_words)
    return stemmed


def identifiers(text: str) -> list[str]:
    """Return compound names whole, such as mem-per-cpu, multifab::copy and -n."""
    found = _COMPOUND.findall(_without_accents(text).lower())
    return [f"--{name}" if name.isalnum() else name for name in found]


def terms(text: str, word_counts: Counter[str] | None = None) -> list[str]:
    """Return a text's stems and identifiers. Its unstemmed words are added to `word_counts`."""
    found = words(text)
    if word_counts is not None:
        word_counts.update(found)
    return [*stems(found), *identifiers(text)]


def postings(documents: Iterable[list[str]]) -> Iterator[Posting]:
    """Yield each term with the documents that have it, and their rank-bm25 scores without the idf factor.

    The idf is applied at search time, so that several collections can be scored as one.
    """
    from rank_bm25 import BM25Plus

    # With no delta this is the classic formula, with an idf that stays positive in a tiny collection.
    bm25 = BM25Plus(([*map(sys.intern, document)] for document in documents), k1=K1, b=B, delta=0)
    damping = bm25.k1 * (1 - bm25.b + bm25.b * np.array(bm25.doc_len) / (bm25.avgdl or 1))
    occurrences: dict[str, array[int]] = defaultdict(lambda: array("i"))
    for number, counts in enumerate(bm25.doc_freqs):
        for term, count in counts.items():
            occurrences[term].extend((number, count))
        counts.clear()
    for term in sorted(occurrences):
        numbers, counts = np.frombuffer(occurrences.pop(term), np.int32).reshape(-1, 2).T
        yield term, numbers, (counts * (bm25.k1 + 1) / (counts + damping[numbers])).astype(np.float32)


def idf(documents: int, with_term: int) -> float:
    return math.log((documents + 1) / with_term)
