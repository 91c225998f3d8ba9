"""Fills a budget of characters with the best passages: one <doc> block for each file, and nothing twice."""

from __future__ import annotations

import html
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ofa.knowledge.index.store import Collection, StoredPassage
from ofa.knowledge.ingest.document import HEADING_SEPARATOR, Passage
from ofa.knowledge.search.corpus import Corpus
from ofa.knowledge.search.ranking import RankedPassage

_DOC_TAG = re.compile(r"<(?=\s*/?\s*doc\b)", re.IGNORECASE)
_MIN_USEFUL_CHARS = 100
_REDUNDANT_SIMILARITY = 0.4  # passages closer than this begin to repeat each other


class Hit(NamedTuple):
    """A passage that was put into the context."""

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
        return {"source": self.source, "place": _describe_location([self]), "url": url}


class SearchResult(NamedTuple):
    """The text for the model, and the passages that it holds."""

    context: str  # exactly what the model is given
    hits: list[Hit]


def fenced(label: str, body: str) -> str:
    """Wrap text in a <doc> block that the text itself cannot close."""
    return f'<doc source="{html.escape(label)}">\n{_DOC_TAG.sub("&lt;", body)}\n</doc>'


def pack(
    ranked: Sequence[RankedPassage], corpus: Corpus, budget: int, shares: Mapping[Collection, float]
) -> SearchResult:
    """Add passages, the best first, until the budget of characters is used up."""
    context = _Context(corpus, budget)
    for best in _within_shares(_diversified(ranked), corpus, budget, shares):
        if context.room < _MIN_USEFUL_CHARS:
            break
        stored = best.stored
        if not context.hits:
            stored = _truncated(stored, budget)
        if context.add(Hit(best.number, best.score, *stored)) and stored.passage.unfinished:
            rest = best.number + 1
            context.add(Hit(rest, best.score, *corpus.passages([rest])[rest]))
    return SearchResult("\n".join(context.blocks.values()), context.hits)


def _within_shares(
    ranked: Iterable[RankedPassage], corpus: Corpus, budget: int, shares: Mapping[Collection, float]
) -> Iterator[RankedPassage]:
    """Move a collection's passages to the end once it has had its share of the budget."""
    room = {collection: share * budget for collection, share in shares.items() if share < 1}
    postponed = []
    for candidate in ranked:
        collection = corpus.collection_of(candidate.number)
        if collection in room:
            room[collection] -= len(candidate.stored.passage.text)
        if room.get(collection, 0) < 0:
            postponed.append(candidate)
        else:
            yield candidate
    yield from postponed


def _diversified(ranked: Sequence[RankedPassage]) -> Iterator[RankedPassage]:
    """Order the passages by score, less a penalty for resembling one that came before."""
    if not ranked:
        return
    directions = np.array([candidate.direction for candidate in ranked])
    penalties = (directions @ directions.T - _REDUNDANT_SIMILARITY).clip(0)
    scores = np.array([candidate.score for candidate in ranked])
    adjusted = scores.copy()
    for _ in ranked:
        index = int(adjusted.argmax())
        yield ranked[index]
        adjusted[index] = -np.inf
        np.minimum(adjusted, scores - penalties[index], out=adjusted)


def _truncated(stored: StoredPassage, budget: int) -> StoredPassage:
    """Shorten the best passage to fit, since its start is worth more than a lesser passage."""
    passage = stored.passage
    excess = len(_file_block([Hit(0, 0, *stored)])) - budget
    if not 0 < excess < len(passage.text):
        return stored
    text = passage.text[:-excess]
    last_line = passage.first_line + text.count("\n")
    return stored._replace(passage=passage._replace(text=text, last_line=last_line, unfinished=False))


class _Context:
    def __init__(self, corpus: Corpus, budget: int) -> None:
        self._corpus = corpus
        self.room = budget + 1  # the first block needs no line end before it
        self.hits: list[Hit] = []
        self.blocks: dict[int, str] = {}
        self._by_file: dict[int, list[Hit]] = {}
        self._paragraphs: set[str] = set()

    def add(self, hit: Hit) -> bool:
        """Add a passage, unless it does not fit or repeats others. Return whether it was added."""
        if len(hit.text) > self.room:
            return False
        paragraphs = {"".join(paragraph.split()) for paragraph in hit.text.split("\n\n")}
        if paragraphs <= self._paragraphs:
            return False
        file = int(self._corpus.file[hit.number])
        file_hits = sorted([*self._by_file.get(file, ()), hit])
        block = _file_block(file_hits)
        growth = len(block) - len(self.blocks[file]) if file in self.blocks else len(block) + 1
        if growth > self.room:
            return False
        self.room -= growth
        self.blocks[file], self._by_file[file] = block, file_hits
        self._paragraphs |= paragraphs
        self.hits.append(hit)
        return True


def _file_block(hits: Sequence[Hit]) -> str:
    """Join a file's passages in order, each under the headings that the previous one did not have."""
    pieces, titles, previous = [], list[str](), -2
    for hit in hits:
        own_titles = hit.passage.heading.split(HEADING_SEPARATOR)
        new_titles = [
            title for depth, title in enumerate(own_titles) if title and own_titles[: depth + 1] != titles[: depth + 1]
        ]
        follows = hit.number == previous + 1
        if new_titles or (own_titles != titles and own_titles[-1]):
            pieces.append(f"# {HEADING_SEPARATOR.join(new_titles or own_titles[-1:])}")
        elif pieces and not (follows and hit.passage.lead):
            pieces.append("" if follows else "...")
        if hit.passage.lead and not follows:
            pieces.append(hit.passage.lead)
        pieces.append(hit.text)
        titles, previous = own_titles, hit.number
    return fenced(f"{hits[0].source} {_describe_location(hits)}", "\n".join(pieces))


def _describe_location(hits: Sequence[Hit]) -> str:
    if hits[0].passage.page:
        return f"page {','.join(dict.fromkeys(str(hit.passage.page) for hit in hits))}"
    spans: list[list[int]] = []
    for before, hit in zip([None, *hits], hits, strict=False):
        if before and before.number + 1 == hit.number:
            spans[-1][1] = hit.passage.last_line
        else:
            spans.append([hit.passage.first_line, hit.passage.last_line])
    return f"lines {','.join(f'{first}-{last}' for first, last in spans)}"
