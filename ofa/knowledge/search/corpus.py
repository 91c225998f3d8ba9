"""Several collections as one, with passages numbered through all, so that their scores compare."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from ofa.knowledge.index.store import Collection, StoredPassage

Numbers = NDArray[np.integer]
Scores = NDArray[np.floating]
Postings = dict[str, tuple[Numbers, Scores]]


class Corpus:
    """The open collections of one search, addressed by a single run of passage numbers."""

    def __init__(self, collections: Sequence[Collection], minor: Sequence[bool]) -> None:
        self.collections = collections
        sizes = [collection.size for collection in collections]
        self.size = sum(sizes)
        self._starts = np.cumsum([0, *sizes]).tolist()
        layouts, offset = [], np.zeros(3, np.int32)
        for collection in collections:
            layouts.append(collection.layout + offset)
            offset = (layouts[-1][-1] + 1) * np.array([1, 1, 0], np.int32)
        self.file, self.section, self.length = np.concatenate(layouts).T.copy()
        self.passages_in_file = np.bincount(self.file)
        self.is_minor = np.repeat(minor, sizes)
        self.sample = np.concatenate([collection.sample for collection in collections])

    def collection_of(self, number: int) -> Collection:
        return next(
            collection for collection, end in zip(self.collections, self._starts[1:], strict=True) if number < end
        )

    def nearest(self, vector: NDArray[np.float32], count: int) -> list[list[int]]:
        """Return a list of passage numbers for each collection, the nearest first."""
        return [[start + n for n in collection.dense.nearest(vector, count)] for collection, start, _ in self._spans()]

    def postings(self, terms: Sequence[str]) -> Postings:
        found = defaultdict(list)
        for collection, start, _ in self._spans():
            for term, numbers, weights in collection.postings(terms):
                found[term].append((numbers.astype(np.intp) + start, weights))
        return {
            term: (np.concatenate([n for n, _ in parts]), np.concatenate([w for _, w in parts]))
            for term, parts in found.items()
        }

    def vectors(self, ascending: Numbers) -> NDArray[np.float32]:
        parts = [
            collection.vectors[ascending[(ascending >= start) & (ascending < end)] - start]
            for collection, start, end in self._spans()
        ]
        return np.concatenate(parts, dtype=np.float32)

    def passages(self, numbers: Sequence[int]) -> dict[int, StoredPassage]:
        return {
            start + number: stored
            for collection, start, end in self._spans()
            for number, stored in collection.passages([n - start for n in numbers if start <= n < end]).items()
        }

    def spellings(self, word: str) -> list[str]:
        return [other for collection in self.collections for other in collection.spellings(word)]

    def _spans(self) -> Iterator[tuple[Collection, int, int]]:
        """Yield each collection with the start and end of its range of numbers."""
        return zip(self.collections, self._starts, self._starts[1:], strict=False)
