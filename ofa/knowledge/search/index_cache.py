"""The embedder and open collections of a process. It is quick to import, so that the embedder can load early."""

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
from ofa.knowledge.search.collection_selector import SelectedCollection

if TYPE_CHECKING:
    from ofa.knowledge.index.store import Collection

log = logging.getLogger(__name__)

_QUERY_THREADS = 2


class IndexCache:
    """What all of a process's libraries share. The embedder loads in the background."""

    def __init__(self, embedder: Path) -> None:
        self.lock = threading.Lock()  # held during every use of a collection
        self._embedder_name = embedder_name(embedder)
        self._loading = ThreadPoolExecutor(1).submit(Embedder, embedder, min(_QUERY_THREADS, usable_cores(os.environ)))
        self._open: WeakValueDictionary[Path, Collection] = WeakValueDictionary()

    @property
    def embedder(self) -> Embedder:
        return self._loading.result()

    def collection(self, selected: SelectedCollection) -> Collection:
        """Open a collection, or return it if it is open. It stays open for as long as a library holds it."""
        from ofa.knowledge.index.store import Collection

        if opened := self._open.get(selected.folder):
            return opened
        started = time.perf_counter()
        try:
            opened = Collection(selected.folder, self._embedder_name)
        except Exception as error:  # SQLite and NumPy each report damage in their own way
            damage = f"it has lost files, as when {PURGED}" if isinstance(error, FileNotFoundError) else error
            raise KnowledgeError(
                f"The index {selected.folder} cannot be used: {damage}. "
                f"Make it again with `{selected.rebuild_command}`."
            ) from None
        seconds = time.perf_counter() - started
        log.debug("Opened %d passages (%s) in %.3f s", opened.size, type(opened.dense).__name__, seconds)
        self._open[selected.folder] = opened
        return opened
