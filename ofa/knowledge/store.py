"""One collection on disk: Chroma for the vectors, SQLite for the passages and the postings.

VECTORDB/NAME is a link to a finished folder, which never changes. A refresh makes a new folder and
renames a new link over the old one.
"""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import sqlite3
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import chromadb
import numpy as np
from numpy.typing import NDArray

from ofa.errors import KnowledgeError
from ofa.knowledge.embedder import Vector
from ofa.knowledge.terms import postings, terms

FORMAT = 1
_BATCH = 2000


class Passage(NamedTuple):
    source: str
    place: str  # "lines 3-9", "page 2" or nothing
    url: str
    heading: str
    text: str

    @property
    def searched_text(self) -> str:
        return f"{self.heading or self.source}\n{self.text}"


def _chroma(folder: Path | str) -> Any:
    return chromadb.PersistentClient(str(folder), chromadb.config.Settings(anonymized_telemetry=False))


def publish(link: Path, embedder: str, passages: Sequence[Passage], vectors: Sequence[Vector]) -> None:
    """The caller is the collection's only writer."""
    folder = Path(tempfile.mkdtemp(prefix=f".{link.name}.", dir=link.parent))
    folder.chmod(link.parent.stat().st_mode & 0o7777)
    with _chroma(folder / "chroma") as client:
        configuration = {
            "hnsw": {"space": "ip", "ef_search": 200, "sync_threshold": min(len(passages) + 1, 1000)}
        }
        dense = client.create_collection("vectors", configuration=configuration, embedding_function=None)
        for start in range(0, len(vectors), _BATCH):
            batch = vectors[start : start + _BATCH]
            dense.add(ids=[str(start + offset) for offset in range(len(batch))], embeddings=np.array(batch))
    with contextlib.closing(sqlite3.connect(folder / "passages.sqlite")) as database, database:
        database.execute(
            "CREATE TABLE passages (number INTEGER PRIMARY KEY, source, place, url, heading, text)"
        )
        database.execute("CREATE TABLE postings (term TEXT PRIMARY KEY, numbers, weights)")
        database.executemany(
            "INSERT INTO passages VALUES (?,?,?,?,?,?)", ((n, *p) for n, p in enumerate(passages))
        )
        fitted = postings([terms(passage.searched_text) for passage in passages])
        rows = ((term, numbers.tobytes(), weights.tobytes()) for term, numbers, weights in fitted)
        database.executemany("INSERT INTO postings VALUES (?,?,?)", rows)
    (folder / "manifest.json").write_text(
        json.dumps({"format": FORMAT, "embedder": embedder, "passages": len(passages)})
    )
    new_link = folder.with_name(f"{folder.name}.link")
    new_link.symlink_to(folder.name)
    new_link.replace(link)
    for old in set(link.parent.glob(f".{link.name}.*")) - {folder}:
        shutil.rmtree(old, ignore_errors=True)


class Collection:
    def __init__(self, link: Path, embedder: str) -> None:
        folder = link.resolve()
        rebuild = f"Make it again with `ofa index --force --collection {link.name}`."
        try:
            manifest = json.loads((folder / "manifest.json").read_text())
        except (OSError, ValueError) as error:
            raise KnowledgeError(f"The index {link} cannot be read: {error}. {rebuild}") from None
        if (manifest["format"], manifest["embedder"]) != (FORMAT, embedder):
            raise KnowledgeError(
                f"The index {link} has format {manifest['format']} and the embedder {manifest['embedder']}; "
                f"this image has format {FORMAT} and {embedder}. {rebuild}"
            )
        self.size: int = manifest["passages"]
        address = f"{(folder / 'passages.sqlite').as_uri()}?immutable=1"
        self._database = sqlite3.connect(address, uri=True, check_same_thread=False)
        # Chroma will not open a read-only folder, but it writes only to its catalogue.
        self._writable = tempfile.TemporaryDirectory(prefix="ofa-index-")
        for entry in (folder / "chroma").iterdir():
            (os.symlink if entry.is_dir() else shutil.copyfile)(entry, Path(self._writable.name, entry.name))
        self._dense = _chroma(self._writable.name).get_collection("vectors", embedding_function=None)

    def nearest(self, vector: Vector, count: int) -> dict[int, float]:
        """Cosine similarities, by passage number."""
        found = self._dense.query(query_embeddings=[vector], n_results=count, include=["distances"])
        return {
            int(key): 1 - distance
            for key, distance in zip(found["ids"][0], found["distances"][0], strict=True)
        }

    def bm25(self, query_terms: Sequence[str]) -> NDArray[np.float32]:
        scores = np.zeros(self.size, dtype=np.float32)
        for term in query_terms:
            for numbers, weights in self._database.execute(
                "SELECT numbers, weights FROM postings WHERE term=?", [term]
            ):
                scores[np.frombuffer(numbers, np.int32)] += np.frombuffer(weights, np.float32)
        return scores

    def passage(self, number: int) -> Passage:
        return Passage(
            *self._database.execute("SELECT * FROM passages WHERE number=?", [number]).fetchone()[1:]
        )

    def contents(self) -> list[tuple[Passage, Vector]]:
        found: list[tuple[int, Vector]] = []
        for start in range(0, self.size, _BATCH):
            batch = self._dense.get(ids=list(map(str, range(start, start + _BATCH))), include=["embeddings"])
            found += zip(map(int, batch["ids"]), batch["embeddings"], strict=True)
        return [
            (self.passage(number), vector.astype(np.float32))
            for number, vector in sorted(found, key=lambda pair: pair[0])
        ]
