"""Nearest-neighbour search: exact for a small collection, and through Chroma's graph for a large one."""

from __future__ import annotations

import logging
import os
import shutil
import tempfile
import weakref
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ofa.common.errors import suppress
from ofa.knowledge.index import graph

log = logging.getLogger(__name__)

# At this size an exact query takes 14 ms. Importing Chroma and loading its graph takes as long as about 80 of them.
MAX_EXACT_PASSAGES = 100_000
_GRAPH_FOLDER = "chroma"
_COPY_PREFIX = "ofa-index-"
_SHARED_MEMORY = "/dev/shm"


class ExactIndex:
    """Compares the query with every vector."""

    def __init__(self, vectors: NDArray[np.float16]) -> None:
        self._vectors = vectors.astype(np.float32)  # NumPy multiplies half floats many times slower

    def nearest(self, vector: NDArray[np.float32], count: int) -> list[int]:
        """Return the numbers of the closest passages, the closest first."""
        distances = -(self._vectors @ vector)
        numbers = np.argpartition(distances, min(count, len(distances)) - 1)[:count]
        return list(map(int, numbers[np.argsort(distances[numbers], kind="stable")]))


class GraphIndex:
    """Searches a published Chroma folder, which may be read-only."""

    def __init__(self, folder: Path) -> None:
        self._copy = _writable_copy(folder)
        client = graph.open_client(Path(self._copy.name))
        weakref.finalize(self, client.close)  # Chroma would keep the graph in memory until the process ends
        self._collection = client.get_collection(graph.COLLECTION_NAME, embedding_function=None)

    def nearest(self, vector: NDArray[np.float32], count: int) -> list[int]:
        """Return the numbers of the closest passages, the closest first."""
        found = self._collection.query(query_embeddings=[vector], n_results=count, include=[])
        return list(map(int, found["ids"][0]))


def needs_graph(passage_count: int) -> bool:
    return passage_count > MAX_EXACT_PASSAGES


def write_dense_index(index_folder: Path, vectors: NDArray[np.float16], threads: int) -> None:
    """Add a graph to the folder if the collection is large. A small one needs only its vectors."""
    if needs_graph(len(vectors)):
        graph.build_graph(index_folder / _GRAPH_FOLDER, vectors, threads)


def open_dense_index(index_folder: Path, vectors: NDArray[np.float16]) -> ExactIndex | GraphIndex:
    """Open a large collection's graph. If Chroma cannot, exact search still answers, only more slowly."""
    if needs_graph(len(vectors)):
        try:
            index = GraphIndex(index_folder / _GRAPH_FOLDER)
            # The first query loads the graph, so a refresh may remove its files afterwards.
            if index.nearest(vectors[0].astype(np.float32), 1):
                return index
            log.warning("Chroma's graph of %d passages is empty, so the search is exact", len(vectors))
        except Exception:  # Chroma has no common base class for its errors
            log.warning(
                "Cannot open Chroma's graph of %d passages, so the search is exact", len(vectors), exc_info=True
            )
    return ExactIndex(vectors)


def remove_stale_copies(top: Path) -> None:
    """Remove the temporary folders that killed readers left, if their index was below `top` and is gone."""
    for parent in (tempfile.gettempdir(), _SHARED_MEMORY):
        for copy in Path(parent).glob(f"{_COPY_PREFIX}*"):
            with suppress(OSError):  # it is another user's
                targets = [entry.readlink() for entry in copy.iterdir() if entry.is_symlink()]
                if any(target.is_relative_to(top) and not target.exists() for target in targets):
                    shutil.rmtree(copy)


def _writable_copy(folder: Path) -> tempfile.TemporaryDirectory[str]:
    """Copy the folder's files, and link to its large subfolders. Chroma will not open a read-only folder."""
    entries = list(folder.absolute().iterdir())
    size = sum(entry.stat().st_size for entry in entries)
    has_room = shutil.disk_usage(tempfile.gettempdir()).free > 2 * size  # a container's /tmp has 64 MB by default
    copy = tempfile.TemporaryDirectory(prefix=_COPY_PREFIX, dir=None if has_room else _SHARED_MEMORY)
    for entry in entries:
        (os.symlink if entry.is_dir() else shutil.copyfile)(entry, Path(copy.name, entry.name))
    return copy
