"""Scores passages by meaning and by words, and by how well their section and their file match."""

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
_SMALL_TALK_SCORE = 0.4
_CLOSE_MATCH = 0.4
_ON_TOPIC = 0.4  # a threshold for closeness plus half the coverage


class RankedPassage(NamedTuple):
    """A candidate for the context, with its score."""

    number: int
    score: float
    stored: StoredPassage
    direction: NDArray[np.float32]  # its vector, less what all passages have in common


class _LexicalScores(NamedTuple):
    bm25: Scores
    by_file: Scores
    term_bits: Numbers  # for each passage, a bit for each term of the query
    term_shares: Scores  # each bit's fraction of the query's weight

    def coverage(self, term_bits: Numbers) -> Scores:
        """Return the fraction of the query's weight that each set of term bits covers."""
        covered: Scores = (term_bits[:, None] >> np.arange(len(self.term_shares)) & 1) @ self.term_shares
        return covered


class Ranker:
    """Ranks the passages of one corpus."""

    def __init__(self, corpus: Corpus) -> None:
        self._corpus = corpus
        # The mean is shrunk towards zero where there are too few passages to say what they have in common.
        self._centre = corpus.sample.sum(axis=0) / (len(corpus.sample) + 3)
        self._sample_directions = self._directions(corpus.sample)
        sizes = corpus.passages_in_file
        self._file_damping = 1.2 * (0.4 + 0.6 * sizes / sizes.mean())

    def rank(self, query: Query, count: int) -> list[RankedPassage]:
        """Return the passages with the best first, or none if the documents are not about the query."""
        corpus, lexical = self._corpus, self._lexical(query)
        numbers = self._candidates(query, lexical, max(_CANDIDATES, count))
        vectors, files = corpus.vectors(numbers), corpus.file[numbers]
        directions, direction = self._directions(vectors), self._directions(query.vector)
        closeness = directions @ direction
        # Everyday talk, or words that the documents never use, count only with a close match.
        if (
            query.small_talk_score + (1 - lexical.term_shares.sum()) / 2 > _SMALL_TALK_SCORE
            and closeness.max() < _CLOSE_MATCH
        ):
            return []
        coverage, is_minor = lexical.coverage(lexical.term_bits[numbers]), corpus.is_minor[numbers]
        # The weights are round figures from a plateau: halving any one moves few answers.
        base_scores = (
            0.7 * _standardised(vectors @ query.vector, corpus.sample @ query.vector, 0.01)
            + 0.6 * _standardised(closeness, self._sample_directions @ direction, 0.04)
            + 0.7 * _scaled(lexical.bm25[numbers])
            + _scaled(coverage)
        )
        similarity_to_best = directions @ directions[np.argsort(-base_scores)[:5]].mean(axis=0)
        scores = (
            base_scores
            + 2.0 * _scaled(lexical.coverage(self._with_neighbours(lexical.term_bits, numbers)))
            + 3.0 * similarity_to_best
            + 0.5 * _best_of_group(base_scores, corpus.section[numbers])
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
            RankedPassage(number, score + _phrase_share(query, stored[number]), stored[number], directions[row])
            for row, number, score in zip(rows, numbers[rows].tolist(), scores[rows].tolist(), strict=True)
        ]
        return sorted(ranked, key=lambda passage: -passage.score)

    def _candidates(self, query: Query, lexical: _LexicalScores, count: int) -> Numbers:
        """Return, in ascending order, the best passages by each method and the neighbours of the very best."""
        by_words, by_meaning = _top_indices(lexical.bm25, count).tolist(), self._corpus.nearest(query.vector, count)
        leaders = [*by_words[:8], *(number for found in by_meaning for number in found[:8])]
        neighbours = {n + step for n in leaders for step in (-1, 1) if 0 <= n + step < self._corpus.size}
        return np.array(sorted(neighbours.union(by_words, *by_meaning)))

    def _lexical(self, query: Query) -> _LexicalScores:
        corpus, files = self._corpus, len(self._file_damping)
        rarities = {
            term: weight * idf(corpus.size, len(query.postings[term][0]) if term in query.postings else 1)
            for term, weight in query.weights.items()
        }
        rarest = sorted(query.postings, key=lambda term: -rarities[term])[:_MAX_TERMS]
        bm25, term_bits, by_file = (np.zeros(corpus.size, np.float32), np.zeros(corpus.size, np.int64), np.zeros(files))
        for bit, term in enumerate(rarest):
            numbers, saturations = query.postings[term]
            bm25[numbers] += rarities[term] * saturations
            term_bits[numbers] |= 1 << bit
            in_file = np.bincount(corpus.file[numbers], saturations, files)
            rarity = query.weights[term] * idf(files, int(np.count_nonzero(in_file)))
            by_file += rarity * in_file / (in_file + self._file_damping)
        return _LexicalScores(
            bm25, by_file, term_bits, np.array([rarities[term] for term in rarest]) / (sum(rarities.values()) or 1)
        )

    def _with_neighbours(self, term_bits: Numbers, numbers: Numbers) -> Numbers:
        """Add to each passage's term bits those of its neighbours in the same section."""
        around = (numbers[:, None] + np.array([-1, 0, 1])).clip(0, self._corpus.size - 1)
        in_section = self._corpus.section[around] == self._corpus.section[numbers, None]
        together: Numbers = np.bitwise_or.reduce(term_bits[around] * in_section, axis=1)
        return together

    def _directions(self, vectors: NDArray[np.float32]) -> NDArray[np.float32]:
        """Subtract what all passages have in common, and normalise the result."""
        centred: NDArray[np.float32] = vectors - self._centre
        centred /= np.sqrt(np.einsum("...i,...i", centred, centred))[..., None]
        return centred


def _top_indices(scores: Scores, count: int) -> Numbers:
    """Return the indices of the highest positive scores, the highest first."""
    indices = np.flatnonzero(scores > 0)  # much faster than on the numbers themselves
    if len(indices) > count:
        indices = indices[np.argpartition(-scores[indices], count)[:count]]
    return indices[np.argsort(-scores[indices], kind="stable")]


def _scaled(scores: Scores) -> Scores:
    return scores / (float(scores.max()) or 1)


def _standardised(scores: Scores, typical: Scores, min_spread: float) -> Scores:
    return (scores - float(typical.mean())) / max(float(typical.std()), min_spread)


def _best_of_group(scores: Scores, ascending_groups: Numbers) -> Scores:
    is_first = np.concatenate([[True], ascending_groups[1:] != ascending_groups[:-1]])
    best: Scores = np.maximum.reduceat(scores, np.flatnonzero(is_first))[np.cumsum(is_first) - 1]
    return best


def _phrase_share(query: Query, stored: StoredPassage) -> float:
    text = f"{stored.passage.heading} {stored.passage.text}".lower().replace("\n", " ")
    found = sum(phrase in text for phrase in query.phrases)
    return found / (found + 2)
