"""Builds a collection's files. Only changed files are read, and only new text is embedded."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm

from ofa.common.errors import KnowledgeError, tell
from ofa.knowledge.index.dense import write_dense_index
from ofa.knowledge.index.embedder import Embedder
from ofa.knowledge.index.embedding_text import embedding_text
from ofa.knowledge.index.generations import discard_unpublished, work_folder
from ofa.knowledge.index.store import StoredFile, StoredFiles, StoreWriter
from ofa.knowledge.index.survey import Survey
from ofa.knowledge.index.vectors import VECTORS, KnownVectors, map_vectors
from ofa.knowledge.ingest.chunking import passages
from ofa.knowledge.ingest.document import MASKED, Part
from ofa.knowledge.ingest.readers import ReadOptions, read_document
from ofa.knowledge.ingest.scan import File
from ofa.knowledge.secrets.masking import mask_parts

_SUGGEST_JOB_PASSAGES = 50_000
_BLANK_BYTES = 100  # a smaller file with no text is simply empty


class BuiltIndex(NamedTuple):
    """A folder that is ready to be published, and its counts."""

    folder: Path
    files: int
    passages: int
    embedded: int
    notes: dict[str, list[str]]


class Indexer:
    """Builds one collection's next index in its work folder."""

    def __init__(self, survey: Survey) -> None:
        self._survey = survey
        self._options = options = survey.options
        self._work = work_folder(survey.link)
        self._embedder = embedder = Embedder(options.embedder)
        self._stored = StoredFiles(survey.link) if survey.previous else None
        reusable = survey.previous and survey.previous.embedder == embedder.name and not options.force
        self._vectors = KnownVectors(embedder.name, embedder.dimensions, self._work, survey.link if reusable else None)

    def build(self) -> BuiltIndex:
        discard_unpublished(self._survey.link)
        folder = Path(tempfile.mkdtemp(prefix="v", dir=self._work))
        store, notes, files = StoreWriter(folder), {}, 0
        for file in self._read_files(list(self._survey.scan.files.values())):
            files += bool(store.add(file, passages(file.parts)))
            if file.notes:
                notes[file.name] = file.notes
        keys, new = self._keys_and_new_texts(store.searched_texts())
        if keys:
            # Fitting the postings needs only the interpreter, which the embedder and Chroma leave free.
            with ThreadPoolExecutor(1) as background:
                postings = background.submit(store.finish)
                self._embed(new)
                self._vectors.write(folder / VECTORS, keys)
                vectors = map_vectors(folder / VECTORS, self._embedder.dimensions)["vector"]
                store.add_sample(vectors)
                write_dense_index(folder, vectors, self._options.threads)
                postings.result()
        return BuiltIndex(folder, files, len(keys), len(new), notes)

    def embed_share(self, index: int, count: int) -> int:
        """Embed one array task's share of the files, into a journal that the next `build` reuses."""
        share = list(self._survey.scan.files.values())[index::count]
        texts = (
            passage.searched_text(file.name) for file in self._read_files(share) for passage in passages(file.parts)
        )
        _, new = self._keys_and_new_texts(texts)
        self._embed(new)
        return len(new)

    def _read_files(self, wanted: Sequence[File]) -> Iterator[StoredFile]:
        """Yield the wanted files, from the last index where they are unchanged, and then the kept missing ones."""
        stamps: Mapping[str, str] = self._stored.stamps() if self._stored else {}
        for file in self._progress(wanted, len(wanted), "reading", "files"):
            stamp = self._survey.stamp(file)
            if self._stored and stamps.get(file.name) == stamp and not self._options.force:
                yield self._stored.get(file.name)._replace(url=file.url)
            else:
                yield StoredFile(file.name, file.url, stamp, *self._read_file(file))
        for name in stamps:
            if self._stored and name not in self._survey.scan.files and self._survey.keeps(name):
                yield self._stored.get(name)

    def _read_file(self, file: File) -> tuple[list[Part], list[str]]:
        notes: list[str] = []
        try:
            options = ReadOptions(file.pages, self._options.ocr, self._options.vision, self._work, notes)
            parts = read_document(Path(file.path), options)
        except KnowledgeError as error:
            return [], [str(error)]
        if not notes and not any(part.text.strip() for part in parts) and file.size > _BLANK_BYTES:
            return [], ["it has no text. If it holds pictures of text, save it as a PDF"]
        masked = mask_parts(parts)
        return masked, notes if masked == parts else [*notes, MASKED]

    def _keys_and_new_texts(self, texts: Iterable[str]) -> tuple[list[bytes], dict[bytes, str]]:
        """Return each text's vector key, and the text to embed for each key that has no vector yet."""
        keys, new = [], {}
        for text in map(embedding_text, texts):
            keys.append(key := self._vectors.key(text))
            if key not in self._vectors:
                new[key] = text
        return keys, new

    def _embed(self, new: Mapping[bytes, str]) -> None:
        if len(new) > _SUGGEST_JOB_PASSAGES and "SLURMD_NODENAME" not in os.environ:
            faster = "run this inside a job" if self._options.private else "use `ofa index --slurm 8`"
            tell(f"{len(new)} passages are new. To go faster, press Ctrl-C and {faster}: no work is lost.")
        vectors = self._progress(self._embedder.passages(new.values(), self._options.threads), len(new), "embedding")
        self._vectors.add(zip(new, vectors, strict=True))

    def _progress[T](self, items: Iterable[T], count: int, activity: str, unit: str = "passages") -> Iterable[T]:
        return tqdm(items, f"{self._survey.link.name}: {activity}", count, False, disable=None, unit=f" {unit}")
