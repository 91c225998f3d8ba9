"""Dense and BM25 search together, packed into a budget of characters."""

from __future__ import annotations

import html
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ofa.errors import KnowledgeError
from ofa.knowledge.embedder import Embedder, Vector
from ofa.knowledge.store import Collection, Passage
from ofa.knowledge.terms import terms

_CANDIDATES = 50
_MAX_QUERY_CHARS = 4000
_FENCE = re.compile(r"<(?=\s*/?\s*doc\b)", re.IGNORECASE)


class Hit(NamedTuple):
    passage: Passage
    score: float


class Result(NamedTuple):
    context: str  # exactly what the model is given
    hits: list[Hit]


class Library:
    """The collections of several folders. A later folder's collection replaces an earlier one's."""

    def __init__(
        self, embedder: Embedder, folders: Sequence[Path], names: Sequence[str] | None = None
    ) -> None:
        links = {
            link.name: link for folder in folders for link in sorted(folder.glob("[!.]*")) if link.is_dir()
        }
        for name in names or ():
            if name not in links:
                raise KnowledgeError(
                    f"There is no collection {name}. Run `ofa index`, or choose from: {', '.join(links)}."
                )
        self._embedder = embedder
        self._collections = [
            Collection(links[name], embedder.name) for name in (links if names is None else names)
        ]

    def search(self, query: str, budget: int) -> Result:
        query = query[:_MAX_QUERY_CHARS].encode(errors="replace").decode()
        vector, words = self._embedder.query(query), terms(query)
        ranked = [hit for collection in self._collections for hit in _hits(collection, vector, words)]
        entries: dict[str, str] = {}
        hits = []
        room = budget + 1
        for hit in sorted(ranked, key=lambda hit: -hit.score):
            entry = _fenced(hit.passage)
            if len(entry) < room and hit.passage.text not in entries:
                entries[hit.passage.text] = entry
                hits.append(hit)
                room -= len(entry) + 1
            elif room < budget // 8:
                break
        return Result("\n".join(entries.values()), hits)


def _hits(collection: Collection, vector: Vector, words: Sequence[str]) -> Iterator[Hit]:
    """Each method's candidates are scaled from 0, for the last, to 1, for the best; the two are averaged."""
    lexical = collection.bm25(words)
    count = min(_CANDIDATES, collection.size)
    best = np.argpartition(-lexical, count - 1)[:count]
    fused: dict[int, float] = {}
    for scores in (
        collection.nearest(vector, count),
        {int(n): float(lexical[n]) for n in best if lexical[n] > 0},
    ):
        low, high = min(scores.values(), default=0), max(scores.values(), default=0)
        for number, score in scores.items():
            fused[number] = fused.get(number, 0) + ((score - low) / (high - low) if high > low else 1) / 2
    for number in sorted(fused, key=lambda number: -fused[number])[: _CANDIDATES // 2]:
        yield Hit(collection.passage(number), fused[number])


def _fenced(passage: Passage) -> str:
    label = html.escape(" ".join(filter(None, [passage.source, passage.place])))
    body = "\n".join(filter(None, [passage.heading, passage.text]))
    return f'<doc source="{label}">\n{_FENCE.sub("&lt;", body)}\n</doc>'
