"""Scoring passages by meaning and by words, and by how well their section and their file match."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ofa.knowledge.index.store import StoredPassage
from ofa.knowledge.index.terms import idf
from ofa.knowledge.search.corpus import Corpus, Numbers, Scores
from ofa.knowledge.search.query import Query

_CANDIDATES = 50  # from each of the two methods
_MAX_TERMS = 60
_EVERYDAY = 0.4
_CLOSE_MATCH = 0.4
_ON_TOPIC = 0.4  # of closeness and half the coverage


class Ranked(NamedTuple):
    number: int
    score: float
    stored: StoredPassage
    direction: NDArray[np.float32]  # its vector, less what all passages have in common


class _Lexical(NamedTuple):
    bm25: Scores
    by_file: Scores
    has: Numbers  # for each passage, a bit for each term of the query
    shares: Scores  # of the query's weight, for each bit

    def coverage(self, has: Numbers) -> Scores:
        covered: Scores = (has[:, None] >> np.arange(len(self.shares)) & 1) @ self.shares
        return covered


class Ranker:
    def __init__(self, corpus: Corpus) -> None:
        self._corpus = corpus
        # Shrunk towards nothing where there are too few passages to say what they have in common.
        self._centre = corpus.sample.sum(axis=0) / (len(corpus.sample) + 3)
        self._sample_directions = self._directions(corpus.sample)
        sizes = corpus.passages_in_file
        self._file_damping = 1.2 * (0.4 + 0.6 * sizes / sizes.mean())

    def rank(self, query: Query, count: int) -> list[Ranked]:
        """The best first; nothing if the documents are not about the query."""
        corpus, lexical = self._corpus, self._lexical(query)
        numbers = self._candidates(query, lexical, max(_CANDIDATES, count))
        vectors, files = corpus.vectors(numbers), corpus.file[numbers]
        directions, direction = self._directions(vectors), self._directions(query.vector)
        closeness = directions @ direction
        # Everyday talk, or words that the documents never use, count only with a close match.
        if query.everydayness + (1 - lexical.shares.sum()) / 2 > _EVERYDAY and closeness.max() < _CLOSE_MATCH:
            return []
        coverage, is_minor = lexical.coverage(lexical.has[numbers]), corpus.is_minor[numbers]
        # The weights are round figures from a plateau: halving any one moves few answers.
        own = (
            0.7 * _standardised(vectors @ query.vector, corpus.sample @ query.vector, 0.01)
            + 0.6 * _standardised(closeness, self._sample_directions @ direction, 0.04)
            + 0.7 * _scaled(lexical.bm25[numbers])
            + _scaled(coverage)
        )
        like_the_best = directions @ directions[np.argsort(-own)[:5]].mean(axis=0)
        scores = (
            own
            + 2.0 * _scaled(lexical.coverage(self._with_neighbours(lexical.has, numbers)))
            + 3.0 * like_the_best
            + 0.5 * _best_of_group(own, corpus.section[numbers])
            + 2.0 * _scaled(lexical.by_file)[files]
            - 0.5 * np.log(corpus.length[numbers].clip(200))
            - 1.5 * is_minor
        )
        order = np.argsort(-scores)
        # Scores are relative, so with nothing better the cluster's manual would answer a question on turbulence.
        minor_is_on_topic = (closeness + coverage / 2)[is_minor].max(initial=0) > _ON_TOPIC
        rows = order[minor_is_on_topic | ~is_minor[order]][:count]
        stored = corpus.passages(numbers[rows].tolist())
        ranked = [
            Ranked(number, score + _phrase_share(query, stored[number]), stored[number], directions[row])
            for row, number, score in zip(rows, numbers[rows].tolist(), scores[rows].tolist(), strict=True)
        ]
        return sorted(ranked, key=lambda each: -each.score)

    def _candidates(self, query: Query, lexical: _Lexical, count: int) -> Numbers:
        """Ascending: the best by each method, and the neighbours of the very best."""
        by_words, by_meaning = _best(lexical.bm25, count).tolist(), self._corpus.nearest(query.vector, count)
        leaders = [*by_words[:8], *(number for found in by_meaning for number in found[:8])]
        neighbours = {n + step for n in leaders for step in (-1, 1) if 0 <= n + step < self._corpus.size}
        return np.array(sorted(neighbours.union(by_words, *by_meaning)))

    def _lexical(self, query: Query) -> _Lexical:
        corpus, files = self._corpus, len(self._file_damping)
        rarities = {
            term: weight * idf(corpus.size, len(query.postings[term][0]) if term in query.postings else 1)
            for term, weight in query.weights.items()
        }
        rarest = sorted(query.postings, key=lambda term: -rarities[term])[:_MAX_TERMS]
        bm25, has, by_file = (np.zeros(corpus.size, np.float32), np.zeros(corpus.size, np.int64), np.zeros(files))
        for bit, term in enumerate(rarest):
            numbers, saturations = query.postings[term]
            bm25[numbers] += rarities[term] * saturations
            has[numbers] |= 1 << bit
            in_file = np.bincount(corpus.file[numbers], saturations, files)
            rarity = query.weights[term] * idf(files, int(np.count_nonzero(in_file)))
            by_file += rarity * in_file / (in_file + self._file_damping)
        return _Lexical(
            bm25, by_file, has, np.array([rarities[term] for term in rarest]) / (sum(rarities.values()) or 1)
        )

    def _with_neighbours(self, has: Numbers, numbers: Numbers) -> Numbers:
        around = (numbers[:, None] + np.array([-1, 0, 1])).clip(0, self._corpus.size - 1)
        in_section = self._corpus.section[around] == self._corpus.section[numbers, None]
        together: Numbers = np.bitwise_or.reduce(has[around] * in_section, axis=1)
        return together

    def _directions(self, vectors: NDArray[np.float32]) -> NDArray[np.float32]:
        centred: NDArray[np.float32] = vectors - self._centre
        centred /= np.sqrt(np.einsum("...i,...i", centred, centred))[..., None]
        return centred


def _best(scores: Scores, count: int) -> Numbers:
    """Where the highest positive ones are, the highest first."""
    places = np.flatnonzero(scores > 0)  # much faster than on the numbers themselves
    if len(places) > count:
        places = places[np.argpartition(-scores[places], count)[:count]]
    return places[np.argsort(-scores[places], kind="stable")]


def _scaled(scores: Scores) -> Scores:
    return scores / (float(scores.max()) or 1)


def _standardised(scores: Scores, typical: Scores, least_spread: float) -> Scores:
    return (scores - float(typical.mean())) / max(float(typical.std()), least_spread)


def _best_of_group(scores: Scores, ascending_groups: Numbers) -> Scores:
    is_first = np.concatenate([[True], ascending_groups[1:] != ascending_groups[:-1]])
    best: Scores = np.maximum.reduceat(scores, np.flatnonzero(is_first))[np.cumsum(is_first) - 1]
    return best


def _phrase_share(query: Query, stored: StoredPassage) -> float:
    text = f"{stored.passage.heading} {stored.passage.text}".lower().replace("\n", " ")
    found = sum(phrase in text for phrase in query.phrases)
    return found / (found + 2)
