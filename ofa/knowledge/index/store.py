"""A collection's files: SQLite for the text and postings, and plain arrays for what every query needs."""

from __future__ import annotations

import json
import math
import sqlite3
import zlib
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ofa.common.errors import KnowledgeError
from ofa.knowledge.index.dense import open_dense_index
from ofa.knowledge.index.generations import read_manifest
from ofa.knowledge.index.terms import postings, terms
from ofa.knowledge.index.vectors import VECTORS, map_vectors
from ofa.knowledge.ingest.document import Part, Passage
from ofa.knowledge.secrets.masking import mask_parts, masker_for

_DATABASE, _LAYOUT, _SAMPLE = "passages.sqlite", "layout.npy", "sample.npy"
_SAMPLE_SIZE = 256
_MASKED_VERSION = 1  # an index of 0.1.0 has 0, and holds secrets as they were written
_SCHEMA = f"""
PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA user_version = {_MASKED_VERSION};
CREATE TABLE files (number INTEGER PRIMARY KEY, name TEXT UNIQUE, url, stamp);
CREATE TABLE contents (number INTEGER PRIMARY KEY, parts, notes);
CREATE TABLE passages (
    number INTEGER PRIMARY KEY, file, heading, text, first_line, last_line, page, lead, unfinished);
CREATE TABLE postings (term TEXT PRIMARY KEY, numbers, weights);
CREATE TABLE spellings (initial, length, words, PRIMARY KEY (initial, length));
"""
_PASSAGES = f"""passages.number, name, url, {", ".join(Passage._fields)}
FROM passages JOIN files ON file = files.number"""


class StoredFile(NamedTuple):
    """A document's text as the index holds it."""

    name: str
    url: str
    stamp: str
    parts: list[Part]
    notes: list[str]


class StoredPassage(NamedTuple):
    """A passage with the name and URL of its document."""

    source: str
    url: str
    passage: Passage


class StoreWriter:
    """Writes a new index's database and arrays."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._database = sqlite3.connect(folder / _DATABASE, check_same_thread=False)
        self._database.executescript(_SCHEMA)
        self._layout = array("i")  # each passage's file, section and length
        self._files = self._sections = 0

    def add(self, file: StoredFile, passages: Iterable[Passage]) -> bool:
        """Store a file and its passages, and return whether it had any passage."""
        execute, before, heading = self._database.execute, len(self._layout), None
        content = zlib.compress(json.dumps(file.parts).encode(), 1)
        execute("INSERT INTO files VALUES (?,?,?,?)", (self._files, file.name, file.url, file.stamp))
        execute("INSERT INTO contents VALUES (?,?,?)", (self._files, content, json.dumps(file.notes)))
        for passage in passages:
            self._sections += passage.heading != heading or not heading
            heading = passage.heading
            execute("INSERT INTO passages VALUES (?,?,?,?,?,?,?,?,?)", (len(self._layout) // 3, self._files, *passage))
            self._layout.extend((self._files, self._sections, len(passage.text)))
        self._files += 1
        return len(self._layout) > before

    def searched_texts(self) -> Iterator[str]:
        for _, name, _, *fields in self._database.execute(f"SELECT {_PASSAGES} ORDER BY passages.number"):
            yield Passage(*fields).searched_text(name)

    def finish(self) -> None:
        """Write the BM25 postings, the words for correcting typos, and the layout."""
        counts = Counter[str]()
        fitted = postings(terms(text, counts) for text in self.searched_texts())
        rows = ((term, numbers.tobytes(), weights.tobytes()) for term, numbers, weights in fitted)
        self._database.executemany("INSERT INTO postings VALUES (?,?,?)", rows)
        spellings = defaultdict(list)
        for word, _ in counts.most_common():
            if word.isalpha():
                spellings[word[0], len(word)].append(word)
        groups = ((*key, " ".join(group)) for key, group in spellings.items())
        self._database.executemany("INSERT INTO spellings VALUES (?,?,?)", groups)
        self._database.commit()
        self._database.close()
        np.save(self._folder / _LAYOUT, np.frombuffer(self._layout, np.int32).reshape(-1, 3))

    def add_sample(self, vectors: NDArray[np.float16]) -> None:
        """Store evenly spaced vectors, from which ranking learns what a typical score is."""
        np.save(self._folder / _SAMPLE, vectors[:: math.ceil(len(vectors) / _SAMPLE_SIZE)])


class StoredFiles:
    """The stored text of each file, so that neither a refresh nor the model needs to open the file itself."""

    def __init__(self, folder: Path) -> None:
        uri = f"{(folder.resolve() / _DATABASE).as_uri()}?immutable=1"
        self._database = sqlite3.connect(uri, uri=True, check_same_thread=False)
        self._is_masked = self._database.execute("PRAGMA user_version").fetchone()[0] >= _MASKED_VERSION

    def close(self) -> None:
        self._database.close()

    def stamps(self) -> dict[str, str]:
        """Return the stamp of each stored file, by its name."""
        return dict(self._database.execute("SELECT name, stamp FROM files ORDER BY number"))

    def __contains__(self, name: str) -> bool:
        return bool(self._database.execute("SELECT 1 FROM files WHERE name = ?", [name]).fetchone())

    def get(self, name: str) -> StoredFile:
        file = self._as_stored(name)
        return file if self._is_masked else file._replace(parts=mask_parts(file.parts))

    def _as_stored(self, name: str) -> StoredFile:
        query = "SELECT url, stamp, parts, notes FROM files JOIN contents USING (number) WHERE name = ?"
        url, stamp, content, notes = self._database.execute(query, [name]).fetchone()
        parts = [Part(*fields) for fields in json.loads(zlib.decompress(content))]
        return StoredFile(name, url, stamp, parts, json.loads(notes))


class Collection(StoredFiles):
    """A searchable index. It opens all of its files at once, so a refresh may remove the folder afterwards."""

    def __init__(self, folder: Path, embedder: str) -> None:
        manifest = read_manifest(folder)
        if manifest.embedder != embedder:
            raise KnowledgeError(f"it was made with {manifest.embedder}, and this image embeds with {embedder}")
        super().__init__(folder)
        self._masks: dict[str, Callable[[str], str]] = {}
        self.size = manifest.passages
        self.layout: NDArray[np.int32] = np.load(folder / _LAYOUT)
        self.sample: NDArray[np.float32] = np.load(folder / _SAMPLE).astype(np.float32)
        self.vectors: NDArray[np.float16] = map_vectors(folder / VECTORS, self.sample.shape[1])["vector"]
        if len(self.vectors) != self.size or not self.passages([self.size - 1]):
            raise KnowledgeError("it is incomplete")
        self.dense = open_dense_index(folder, self.vectors)

    def postings(self, wanted: Sequence[str]) -> Iterator[tuple[str, NDArray[np.int32], NDArray[np.float32]]]:
        """Yield each term that occurs, with the numbers of its passages and its weight in each."""
        for term, numbers, weights in self._rows("SELECT * FROM postings WHERE term", wanted):
            yield term, np.frombuffer(numbers, np.int32), np.frombuffer(weights, np.float32)

    def passages(self, numbers: Sequence[int]) -> dict[int, StoredPassage]:
        rows = self._rows(f"SELECT {_PASSAGES} WHERE passages.number", numbers)
        return {
            number: StoredPassage(name, url, self._masked(name, Passage(*fields)))
            for number, name, url, *fields in rows
        }

    def _masked(self, name: str, passage: Passage) -> Passage:
        if self._is_masked:
            return passage
        if name not in self._masks:
            self._masks[name] = masker_for("\n".join(part.text for part in self._as_stored(name).parts))
        mask = self._masks[name]
        return passage._replace(heading=mask(passage.heading), text=mask(passage.text), lead=mask(passage.lead))

    def spellings(self, word: str) -> list[str]:
        """Return the words with the same first letter and about the same length, the commonest of each first."""
        query = "SELECT words FROM spellings WHERE initial = ? AND length BETWEEN ? AND ? ORDER BY length DESC"
        rows = self._database.execute(query, (word[0], len(word) - 1, len(word) + 1))
        return " ".join(group for (group,) in rows).split()

    def _rows(self, select: str, keys: Sequence[object]) -> list[Any]:
        return self._database.execute(f"{select} IN ({','.join('?' * len(keys))})", keys).fetchall()
