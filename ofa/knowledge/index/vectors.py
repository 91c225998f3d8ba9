"""Files of vectors, each stored under a hash of its text, so that no text is embedded twice."""

from __future__ import annotations

import hashlib
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

VECTORS = "vectors.bin"


def _record_type(dimensions: int) -> np.dtype[np.void]:
    return np.dtype([("key", "V16"), ("vector", "<f2", dimensions)])


def map_vectors(path: Path, dimensions: int) -> NDArray[Any]:
    """Map a file of vectors into memory, without the half record that a killed writer may have left."""
    record = _record_type(dimensions)
    count = path.stat().st_size // record.itemsize
    return np.asarray(np.memmap(path, record, "r", shape=count)) if count else np.empty(0, record)


class KnownVectors:
    """The vectors of the last index, and those in the journals of runs that have not been published yet."""

    def __init__(self, embedder: str, dimensions: int, work: Path, last_index: Path | None) -> None:
        self._embedder = embedder
        self._dimensions = dimensions
        self._work = work
        self._locations: dict[bytes, tuple[NDArray[Any], int]] = {}
        for path in (*([last_index / VECTORS] if last_index else []), *work.glob("*.journal")):
            self._load(path)

    def _load(self, path: Path) -> None:
        records = map_vectors(path, self._dimensions)
        self._locations.update((key, (records, row)) for row, key in enumerate(records["key"].tolist()))

    def key(self, text: str) -> bytes:
        return hashlib.blake2b(f"{self._embedder}\0{text}".encode(), digest_size=16).digest()

    def __contains__(self, key: bytes) -> bool:
        return key in self._locations

    def add(self, keyed_vectors: Iterable[tuple[bytes, NDArray[np.float32]]]) -> None:
        """Write new vectors to a journal as they arrive, so that a killed run loses none."""
        with tempfile.NamedTemporaryFile(dir=self._work, suffix=".journal", delete=False) as journal:
            Path(journal.name).chmod(self._work.stat().st_mode & 0o666)  # another user may resume this run
            for key, vector in keyed_vectors:
                journal.write(key + vector.astype("<f2").tobytes())
                journal.flush()
        self._load(Path(journal.name))

    def write(self, path: Path, keys: Iterable[bytes]) -> None:
        """Write the vectors of these keys to a file, in order."""
        with path.open("wb") as file:
            for key in keys:
                records, row = self._locations[key]
                file.write(records[row].tobytes())
