"""Filling a budget of characters with the best passages: one fence a file, and nothing twice."""

from __future__ import annotations

import html
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ofa.knowledge.index.store import Collection, StoredPassage
from ofa.knowledge.ingest.document import HEADING_SEPARATOR, Passage
from ofa.knowledge.search.corpus import Corpus
from ofa.knowledge.search.ranking import Ranked

_FENCE = re.compile(r"<(?=\s*/?\s*doc\b)", re.IGNORECASE)
_LEAST_USEFUL_CHARS = 100
_ALIKE = 0.4  # passages closer than this begin to repeat each other


class Hit(NamedTuple):
    number: int
    score: float
    source: str
    url: str
    passage: Passage

    @property
    def text(self) -> str:
        return self.passage.text

    def citation(self) -> dict[str, str]:
        page = self.passage.page
        url = f"{self.url}#page={page}" if self.url and page else self.url
        return {"source": self.source, "place": _places([self]), "url": url}


class Result(NamedTuple):
    context: str  # exactly what the model is given
    hits: list[Hit]


def fenced(label: str, body: str) -> str:
    return f'<doc source="{html.escape(label)}">\n{_FENCE.sub("&lt;", body)}\n</doc>'


def pack(ranked: Sequence[Ranked], corpus: Corpus, budget: int, shares: Mapping[Collection, float]) -> Result:
    context = _Context(corpus, budget)
    for best in _within_shares(_varied(ranked), corpus, budget, shares):
        if context.room < _LEAST_USEFUL_CHARS:
            break
        stored = best.stored
        if not context.hits:
            stored = _cut_to(stored, budget)
        if context.add(Hit(best.number, best.score, *stored)) and stored.passage.unfinished:
            rest = best.number + 1
            context.add(Hit(rest, best.score, *corpus.passages([rest])[rest]))
    return Result("\n".join(context.fences.values()), context.hits)


def _within_shares(
    ranked: Iterable[Ranked], corpus: Corpus, budget: int, shares: Mapping[Collection, float]
) -> Iterator[Ranked]:
    """Once a collection has had its share, the rest of its passages go to the back."""
    room = {collection: share * budget for collection, share in shares.items() if share < 1}
    postponed = []
    for each in ranked:
        collection = corpus.collection_of(each.number)
        if collection in room:
            room[collection] -= len(each.stored.passage.text)
        if room.get(collection, 0) < 0:
            postponed.append(each)
        else:
            yield each
    yield from postponed


def _varied(ranked: Sequence[Ranked]) -> Iterator[Ranked]:
    """By score, less a penalty for being like one that came before."""
    if not ranked:
        return
    directions = np.array([each.direction for each in ranked])
    penalties = (directions @ directions.T - _ALIKE).clip(0)
    scores = np.array([each.score for each in ranked])
    left = scores.copy()
    for _ in ranked:
        index = int(left.argmax())
        yield ranked[index]
        left[index] = -np.inf
        np.minimum(left, scores - penalties[index], out=left)


def _cut_to(stored: StoredPassage, budget: int) -> StoredPassage:
    """The start of the best passage is worth more than a lesser one that fits."""
    passage = stored.passage
    excess = len(_fence([Hit(0, 0, *stored)])) - budget
    if not 0 < excess < len(passage.text):
        return stored
    text = passage.text[:-excess]
    last_line = passage.first_line + text.count("\n")
    return stored._replace(passage=passage._replace(text=text, last_line=last_line, unfinished=False))


class _Context:
    def __init__(self, corpus: Corpus, budget: int) -> None:
        self._corpus = corpus
        self.room = budget + 1  # the first fence needs no line end before it
        self.hits: list[Hit] = []
        self.fences: dict[int, str] = {}
        self._by_file: dict[int, list[Hit]] = {}
        self._paragraphs: set[str] = set()

    def add(self, hit: Hit) -> bool:
        if len(hit.text) > self.room:
            return False
        paragraphs = {"".join(paragraph.split()) for paragraph in hit.text.split("\n\n")}
        if paragraphs <= self._paragraphs:
            return False
        file = int(self._corpus.file[hit.number])
        together = sorted([*self._by_file.get(file, ()), hit])
        fence = _fence(together)
        growth = len(fence) - len(self.fences[file]) if file in self.fences else len(fence) + 1
        if growth > self.room:
            return False
        self.room -= growth
        self.fences[file], self._by_file[file] = fence, together
        self._paragraphs |= paragraphs
        self.hits.append(hit)
        return True


def _fence(hits: Sequence[Hit]) -> str:
    """A file's passages in their order, each under the headings that the one before did not have."""
    pieces, titles, previous = [], list[str](), -2
    for hit in hits:
        own = hit.passage.heading.split(HEADING_SEPARATOR)
        new = [title for depth, title in enumerate(own) if title and own[: depth + 1] != titles[: depth + 1]]
        follows = hit.number == previous + 1
        if new or (own != titles and own[-1]):
            pieces.append(f"# {HEADING_SEPARATOR.join(new or own[-1:])}")
        elif pieces and not (follows and hit.passage.lead):
            pieces.append("" if follows else "...")
        if hit.passage.lead and not follows:
            pieces.append(hit.passage.lead)
        pieces.append(hit.text)
        titles, previous = own, hit.number
    return fenced(f"{hits[0].source} {_places(hits)}", "\n".join(pieces))


def _places(hits: Sequence[Hit]) -> str:
    if hits[0].passage.page:
        return f"page {','.join(dict.fromkeys(str(hit.passage.page) for hit in hits))}"
    spans: list[list[int]] = []
    for before, hit in zip([None, *hits], hits, strict=False):
        if before and before.number + 1 == hit.number:
            spans[-1][1] = hit.passage.last_line
        else:
            spans.append([hit.passage.first_line, hit.passage.last_line])
    return f"lines {','.join(f'{first}-{last}' for first, last in spans)}"
