"""The nearest-neighbour index: Chroma, holding vectors only."""

from __future__ import annotations

import contextlib
import os
import shutil
import sqlite3
import tempfile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ofa.common.errors import suppress

_BATCH = 5000
_TEMPORARY = "ofa-index-"
_CATALOGUE = "chroma.sqlite3"


def write_dense(folder: Path, vectors: NDArray[np.float16], threads: int) -> None:
    import chromadb

    # With this threshold Chroma saves once, at the end, and leaves nothing for a reader to replay.
    graph = {"space": "ip", "ef_search": 100, "sync_threshold": max(2, len(vectors)), "num_threads": threads}
    # Chroma would take another server, or a collector of traces, from a .env file or from the environment.
    defaults = {name: field.default for name, field in chromadb.config.Settings.model_fields.items()}
    settings = chromadb.config.Settings(**defaults, _env_file=None)  # type: ignore[call-arg]
    settings.anonymized_telemetry = False
    with chromadb.PersistentClient(str(folder), settings) as client:  # type: ignore[attr-defined]
        dense = client.create_collection("vectors", configuration={"hnsw": graph}, embedding_function=None)
        for start in range(0, len(vectors), _BATCH):
            batch = vectors[start : start + _BATCH].astype(np.float32)
            dense.add(ids=[str(start + offset) for offset in range(len(batch))], embeddings=batch)
        if len(vectors) == 1:  # the threshold cannot be lower than 2
            dense.upsert(ids=["0"], embeddings=batch)
    # Every reader copies the catalogue. Its row for each vector serves only filters and metadata.
    with contextlib.closing(sqlite3.connect(folder / _CATALOGUE)) as catalogue:
        catalogue.executescript("DELETE FROM embeddings; VACUUM")
    for lengths in folder.glob("*/length.bin"):  # four bytes for each place, used only by another metric
        _wipe_unused(lengths, len(vectors))


def _wipe_unused(lengths: Path, count: int) -> None:
    """Chroma saves memory that it never set, which may hold whatever this process has read, for all to see."""
    elements, places = lengths.with_name("data_level0.bin"), lengths.stat().st_size // 4
    for path, used in ((lengths, 0), (elements, elements.stat().st_size // places * count)):
        size = path.stat().st_size
        os.truncate(path, used)
        os.truncate(path, size)


def remove_stale_copies(top: Path) -> None:
    """The temporary folders that killed readers left, of indices below `top` that are gone."""
    for copy in Path(tempfile.gettempdir()).glob(f"{_TEMPORARY}*"):
        with suppress(OSError):  # another user's
            targets = [entry.readlink() for entry in copy.iterdir() if entry.is_symlink()]
            if any(target.is_relative_to(top) and not target.exists() for target in targets):
                shutil.rmtree(copy)


class DenseIndex:
    """Through Chroma's engine alone, since its Python client takes longer to import than all the rest."""

    def __init__(self, folder: Path) -> None:
        import chromadb_rust_bindings as engine

        # Chroma will not open a read-only folder, but it writes only to its catalogue.
        self._writable = tempfile.TemporaryDirectory(prefix=_TEMPORARY)
        for entry in folder.iterdir():
            (os.symlink if entry.is_dir() else shutil.copyfile)(entry, Path(self._writable.name, entry.name))
        address = f"{self._writable.name}/{_CATALOGUE}"
        with contextlib.closing(sqlite3.connect(address)) as catalogue:
            (self._id,) = catalogue.execute("SELECT id FROM collections").fetchone()
        self._engine = engine.Bindings(
            allow_reset=False,
            sqlite_db_config=engine.SqliteDBConfig(
                url=address, hash_type=engine.MigrationHash.MD5, migration_mode=engine.MigrationMode.Validate
            ),
            persist_path=self._writable.name,
            hnsw_cache_size=64,
        )

    def nearest(self, vector: NDArray[np.float32], count: int) -> list[int]:
        found = self._engine.query(
            self._id, None, [vector], count, None, None, [], "default_tenant", "default_database"
        )
        return list(map(int, found.ids[0]))
