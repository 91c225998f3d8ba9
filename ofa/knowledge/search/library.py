"""The documents that a chat or `ofa search` searches."""

from __future__ import annotations

import hashlib
import html
import logging
import re
import time

from ofa.common.errors import KnowledgeError
from ofa.knowledge.index.store import Collection
from ofa.knowledge.search.collection_selector import CollectionSelector, SelectedCollection
from ofa.knowledge.search.corpus import Corpus
from ofa.knowledge.search.index_cache import IndexCache
from ofa.knowledge.search.packing import SearchResult, pack
from ofa.knowledge.search.query import parse_query
from ofa.knowledge.search.ranking import Ranker

log = logging.getLogger(__name__)

_CHARS_PER_CANDIDATE = 150
_MIN_CANDIDATES, _MAX_CANDIDATES = 40, 2000


class Library:
    """Searches a set of collections. A refreshed one is opened again, and a forgotten one is dropped at once."""

    def __init__(self, cache: IndexCache, selector: CollectionSelector, results_kept: int = 0) -> None:
        self._cache = cache
        self._selector = selector
        self._lock = cache.lock
        self._open: dict[SelectedCollection, Collection] = {}
        self._ranking: tuple[Corpus, Ranker] | None = None
        self._cited_from: dict[str, SelectedCollection] = {}
        self._results: dict[bytes, SearchResult] = {}  # the most recently used result comes last
        self._results_kept = results_kept
        with self._lock:
            self._reopen_if_changed()
        self.embedder = cache.embedder

    def search(self, text: str, budget: int, earlier: str = "") -> SearchResult:
        """Return the best passages that fit in `budget` characters. `earlier` is the previous question."""
        key = hashlib.sha256(ascii([text, budget, earlier]).encode()).digest()
        with self._lock:
            self._reopen_if_changed()
            result = self._results.pop(key) if key in self._results else self._search(text, budget, earlier)
            self._results[key] = result
            if len(self._results) > self._results_kept:
                del self._results[next(iter(self._results))]
            return result

    def sources(self) -> list[str]:
        """Return the name of every indexed file."""
        with self._lock:
            self._reopen_if_changed()
            return [name for collection in self._open.values() for name in collection.stamps()]

    def read_document(self, label: str) -> tuple[str, list[str]]:
        """Return a cited file's name and all of its lines. Of two with that name, take the one cited last."""
        source = re.sub(r" (lines|page) [\d,-]+$", "", html.unescape(label))
        with self._lock:
            self._reopen_if_changed()
            for selected in sorted(self._open, key=lambda selected: selected != self._cited_from.get(source)):
                if source in self._open[selected]:
                    parts = self._open[selected].get(source).parts
                    return source, "\n".join(part.text for part in parts).split("\n")
        raise KnowledgeError(f"No document is called {source}. Give a source as a search result names it.")

    def _search(self, text: str, budget: int, earlier: str) -> SearchResult:
        started = time.perf_counter()
        query = self._ranking and parse_query(text, earlier, self._ranking[0], self.embedder)
        if not self._ranking or not query:
            return SearchResult("", [])
        parsed = time.perf_counter()
        corpus, ranker = self._ranking
        count = min(max(_MIN_CANDIDATES, budget // _CHARS_PER_CANDIDATE), _MAX_CANDIDATES)
        shares = {collection: selected.share for selected, collection in self._open.items()}
        result = pack(ranker.rank(query, count), corpus, budget, shares)
        origins = {collection: selected for selected, collection in self._open.items()}
        self._cited_from.update({hit.source: origins[corpus.collection_of(hit.number)] for hit in result.hits})
        log.debug(
            "Searched %d passages: %.1f ms to parse and embed the query, %.1f ms to rank and pack %d hits",
            *(corpus.size, (parsed - started) * 1000, (time.perf_counter() - parsed) * 1000, len(result.hits)),
        )
        return result

    def _reopen_if_changed(self) -> None:
        while (selection := self._selector.current()) != list(self._open):
            try:
                self._open = {selected: self._cache.collection(selected) for selected in selection}
            except KnowledgeError:
                if self._selector.current() == selection:  # otherwise a refresh has just removed the folder
                    raise
                log.debug("A refresh replaced an index while it was being opened", exc_info=True)
                continue
            self._ranking, self._results = None, {}
            if selection:
                corpus = Corpus(list(self._open.values()), [selected.is_minor for selected in selection])
                self._ranking = corpus, Ranker(corpus)
