"""What all of a process's libraries share. It is quick to import, so the embedder loads while the rest does."""

from __future__ import annotations

import logging
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from ofa.common.cores import usable_cores
from ofa.common.errors import PURGED, KnowledgeError
from ofa.knowledge.index.embedder import Embedder, embedder_name
from ofa.knowledge.search.collection_selector import Shelf

if TYPE_CHECKING:
    from ofa.knowledge.index.store import Collection

log = logging.getLogger(__name__)

_QUERY_THREADS = 2


class IndexCache:
    def __init__(self, embedder: Path) -> None:
        self.lock = threading.Lock()  # for every use of a collection
        self._embedder_name = embedder_name(embedder)
        self._loading = ThreadPoolExecutor(1).submit(Embedder, embedder, min(_QUERY_THREADS, usable_cores(os.environ)))
        self._open: WeakValueDictionary[Path, Collection] = WeakValueDictionary()

    @property
    def embedder(self) -> Embedder:
        return self._loading.result()

    def collection(self, shelf: Shelf) -> Collection:
        """It stays open for as long as a library holds it."""
        from ofa.knowledge.index.store import Collection

        if opened := self._open.get(shelf.folder):
            return opened
        started = time.perf_counter()
        try:
            opened = Collection(shelf.folder, self._embedder_name)
        except Exception as error:  # SQLite and NumPy each report damage in their own way
            damage = f"it has lost files, as when {PURGED}" if isinstance(error, FileNotFoundError) else error
            raise KnowledgeError(
                f"The index {shelf.folder} cannot be used: {damage}. Make it again with `{shelf.rebuild}`."
            ) from None
        seconds = time.perf_counter() - started
        log.debug("Opened %d passages (%s) in %.3f s", opened.size, type(opened.dense).__name__, seconds)
        self._open[shelf.folder] = opened
        return opened
