"""Chroma's nearest-neighbour graph of a large collection. It holds vectors only, and uses Chroma's public API.

Chroma saves memory that it never set, and every user can read a shared index. So the graph is built by a new process,
which runs this file. That process gets no document and none of the user's environment, only the vectors.
"""

from __future__ import annotations

import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

COLLECTION_NAME = "vectors"
_BATCH_SIZE = 5000  # Chroma accepts at most 5461
# This makes glibc overwrite each block when it is allocated and when it is freed. Its per-thread cache would not.
_ERASE_MEMORY = "glibc.malloc.perturb=255:glibc.malloc.tcache_count=0"


def open_client(folder: Path) -> Any:
    """Return a Chroma client with default settings and no telemetry."""
    import chromadb

    # Chroma would otherwise take another server, or a collector of traces, from a .env file or the environment.
    defaults = {name: field.default for name, field in chromadb.config.Settings.model_fields.items()}
    settings = chromadb.config.Settings(**defaults, _env_file=None)  # type: ignore[call-arg]
    settings.anonymized_telemetry = False
    return chromadb.PersistentClient(str(folder), settings)


def build_graph(folder: Path, vectors: NDArray[np.float16], threads: int) -> None:
    """Write the graph of two or more vectors into a new folder. Each vector's id is its row number."""
    environment = {
        "GLIBC_TUNABLES": _ERASE_MEMORY,
        "OPENBLAS_NUM_THREADS": "1",
        "RAYON_NUM_THREADS": str(threads),
        "TOKIO_WORKER_THREADS": str(threads),
    }
    argv = [sys.executable, "-I", __file__, str(folder.absolute()), str(vectors.shape[1]), str(threads)]
    builder = subprocess.run(argv, input=vectors.tobytes(), capture_output=True, cwd="/", env=environment)
    if builder.returncode:
        last_line = builder.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise RuntimeError(f"Chroma ended with status {builder.returncode}: {last_line}")


def _build_from_stdin(folder: Path, dimensions: int, threads: int) -> None:
    parent = os.getppid()
    vectors = np.frombuffer(sys.stdin.buffer.read(), "<f2").reshape(-1, dimensions)
    batch_size = min(_BATCH_SIZE, len(vectors))
    # Chroma saves after each full batch. The last batch overlaps the one before it so as to be full too, since a
    # reader would have to add any unsaved vectors itself.
    starts = [*range(0, len(vectors) - batch_size, batch_size), len(vectors) - batch_size]
    hnsw = {"space": "ip", "ef_search": 100, "sync_threshold": batch_size, "num_threads": threads}
    with open_client(folder) as client:
        collection = client.create_collection(COLLECTION_NAME, configuration={"hnsw": hnsw}, embedding_function=None)
        for start in starts:
            if os.getppid() != parent:
                sys.exit("The refresh was killed.")
            ids = [str(row) for row in range(start, start + batch_size)]
            collection.upsert(ids=ids, embeddings=vectors[start : start + batch_size].astype(np.float32))


if __name__ == "__main__":
    _build_from_stdin(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
