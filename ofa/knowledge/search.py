"""The documents that a chat or `ofa search` draws on."""

from __future__ import annotations

import html
import os
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ofa.config.cores import usable_cores
from ofa.errors import PURGED, KnowledgeError
from ofa.knowledge.corpus import Corpus
from ofa.knowledge.embedder import Embedder, embedder_name
from ofa.knowledge.packing import Result, pack
from ofa.knowledge.query import understand
from ofa.knowledge.ranking import Ranker
from ofa.knowledge.shelves import Shelf, Shelves
from ofa.knowledge.store import Collection

_QUERY_THREADS = 2
_CHARS_A_CANDIDATE = 150
_LEAST_CANDIDATES, _MOST_CANDIDATES = 40, 2000


class Library:
    """It follows the disk: a refreshed collection is opened again, and a forgotten one is gone at once."""

    def __init__(self, embedder: Path, shelves: Shelves) -> None:
        self._embedder_name = embedder_name(embedder)
        self._shelves = shelves
        self._lock = threading.Lock()
        self._open: dict[Shelf, Collection] = {}
        self._ranking: tuple[Corpus, Ranker] | None = None
        self._cited_from: dict[str, Shelf] = {}
        with ThreadPoolExecutor(1) as pool:
            loading = pool.submit(Embedder, embedder, min(_QUERY_THREADS, usable_cores(os.environ)))
            self._follow_disk()
        self.embedder = loading.result()

    def search(self, text: str, budget: int, earlier: str = "") -> Result:
        with self._lock:
            self._follow_disk()
            query = self._ranking and understand(text, earlier, self._ranking[0], self.embedder)
            if not self._ranking or not query:
                return Result("", [])
            corpus, ranker = self._ranking
            count = min(max(_LEAST_CANDIDATES, budget // _CHARS_A_CANDIDATE), _MOST_CANDIDATES)
            shares = {collection: shelf.share for shelf, collection in self._open.items()}
            result = pack(ranker.rank(query, count), corpus, budget, shares)
            shelves = {collection: shelf for shelf, collection in self._open.items()}
            self._cited_from.update({hit.source: shelves[corpus.collection_of(hit.number)] for hit in result.hits})
            return result

    def sources(self) -> list[str]:
        with self._lock:
            self._follow_disk()
            return [name for collection in self._open.values() for name in collection.stamps()]

    def lines(self, label: str) -> tuple[str, list[str]]:
        """A cited file's name and all of its text. Of two with that name, the one that was cited last."""
        source = re.sub(r" (lines|page) [\d,-]+$", "", html.unescape(label))
        with self._lock:
            self._follow_disk()
            for shelf in sorted(self._open, key=lambda shelf: shelf != self._cited_from.get(source)):
                if source in self._open[shelf]:
                    parts = self._open[shelf].get(source).parts
                    return source, "\n".join(part.text for part in parts).split("\n")
        raise KnowledgeError(f"No document is called {source}. Give a source as a search result names it.")

    def _follow_disk(self) -> None:
        while (shelves := self._shelves.current()) != list(self._open):
            try:
                self._open = {shelf: self._open.get(shelf) or self._opened(shelf) for shelf in shelves}
            except KnowledgeError:
                if self._shelves.current() == shelves:  # or else a refresh took it away meanwhile
                    raise
                continue
            self._ranking = None
            if shelves:
                corpus = Corpus(list(self._open.values()), [shelf.is_minor for shelf in shelves])
                self._ranking = corpus, Ranker(corpus)

    def _opened(self, shelf: Shelf) -> Collection:
        try:
            return Collection(shelf.folder, self._embedder_name)
        except Exception as error:  # SQLite, NumPy and Chroma each report damage in their own way
            damage = f"it has lost files, as when {PURGED}" if isinstance(error, FileNotFoundError) else error
            raise KnowledgeError(
                f"The index {shelf.folder} cannot be used: {damage}. Make it again with `{shelf.rebuild}`."
            ) from None
