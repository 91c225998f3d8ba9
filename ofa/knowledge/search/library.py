"""The documents that a chat or `ofa search` draws on."""

from __future__ import annotations

import hashlib
import html
import logging
import re
import time

from ofa.common.errors import KnowledgeError
from ofa.knowledge.index.store import Collection
from ofa.knowledge.search.collection_selector import CollectionSelector, Shelf
from ofa.knowledge.search.corpus import Corpus
from ofa.knowledge.search.index_cache import IndexCache
from ofa.knowledge.search.packing import Result, pack
from ofa.knowledge.search.query import understand
from ofa.knowledge.search.ranking import Ranker

log = logging.getLogger(__name__)

_CHARS_A_CANDIDATE = 150
_LEAST_CANDIDATES, _MOST_CANDIDATES = 40, 2000


class Library:
    """It follows the disk: a refreshed collection is opened again, and a forgotten one is gone at once."""

    def __init__(self, stock: IndexCache, shelves: CollectionSelector, results_kept: int = 0) -> None:
        self._stock = stock
        self._shelves = shelves
        self._lock = stock.lock
        self._open: dict[Shelf, Collection] = {}
        self._ranking: tuple[Corpus, Ranker] | None = None
        self._cited_from: dict[str, Shelf] = {}
        self._results: dict[bytes, Result] = {}  # the latest used comes last
        self._results_kept = results_kept
        with self._lock:
            self._follow_disk()
        self.embedder = stock.embedder

    def search(self, text: str, budget: int, earlier: str = "") -> Result:
        key = hashlib.sha256(ascii([text, budget, earlier]).encode()).digest()
        with self._lock:
            self._follow_disk()
            result = self._results.pop(key) if key in self._results else self._search(text, budget, earlier)
            self._results[key] = result
            if len(self._results) > self._results_kept:
                del self._results[next(iter(self._results))]
            return result

    def sources(self) -> list[str]:
        with self._lock:
            self._follow_disk()
            return [name for collection in self._open.values() for name in collection.stamps()]

    def read_document(self, label: str) -> tuple[str, list[str]]:
        """A cited file's name and all of its text. Of two with that name, the one that was cited last."""
        source = re.sub(r" (lines|page) [\d,-]+$", "", html.unescape(label))
        with self._lock:
            self._follow_disk()
            for shelf in sorted(self._open, key=lambda shelf: shelf != self._cited_from.get(source)):
                if source in self._open[shelf]:
                    parts = self._open[shelf].get(source).parts
                    return source, "\n".join(part.text for part in parts).split("\n")
        raise KnowledgeError(f"No document is called {source}. Give a source as a search result names it.")

    def _search(self, text: str, budget: int, earlier: str) -> Result:
        started = time.perf_counter()
        query = self._ranking and understand(text, earlier, self._ranking[0], self.embedder)
        if not self._ranking or not query:
            return Result("", [])
        parsed = time.perf_counter()
        corpus, ranker = self._ranking
        count = min(max(_LEAST_CANDIDATES, budget // _CHARS_A_CANDIDATE), _MOST_CANDIDATES)
        shares = {collection: shelf.share for shelf, collection in self._open.items()}
        result = pack(ranker.rank(query, count), corpus, budget, shares)
        shelves = {collection: shelf for shelf, collection in self._open.items()}
        self._cited_from.update({hit.source: shelves[corpus.collection_of(hit.number)] for hit in result.hits})
        log.debug(
            "Searched %d passages: %.1f ms to parse and embed the query, %.1f ms to rank and pack %d hits",
            *(corpus.size, (parsed - started) * 1000, (time.perf_counter() - parsed) * 1000, len(result.hits)),
        )
        return result

    def _follow_disk(self) -> None:
        while (shelves := self._shelves.current()) != list(self._open):
            try:
                self._open = {shelf: self._stock.collection(shelf) for shelf in shelves}
            except KnowledgeError:
                if self._shelves.current() == shelves:  # or else a refresh took it away meanwhile
                    raise
                log.debug("A refresh replaced an index while it was being opened", exc_info=True)
                continue
            self._ranking, self._results = None, {}
            if shelves:
                corpus = Corpus(list(self._open.values()), [shelf.is_minor for shelf in shelves])
                self._ranking = corpus, Ranker(corpus)
