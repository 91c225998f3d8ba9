"""Making a collection's files. Only changed files are read, and only new text is embedded."""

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
from ofa.knowledge.index.generations import discard_drafts, work_folder
from ofa.knowledge.index.store import StoredFile, StoredFiles, StoreWriter
from ofa.knowledge.index.survey import Survey
from ofa.knowledge.index.vectors import VECTORS, KnownVectors, map_vectors
from ofa.knowledge.ingest.chunking import passages
from ofa.knowledge.ingest.document import MASKED, Part
from ofa.knowledge.ingest.readers import ReadOptions, read_document
from ofa.knowledge.ingest.scan import File
from ofa.knowledge.secrets.masking import mask_parts

_WORTH_A_JOB = 50_000  # passages
_BLANK_BYTES = 100


class Built(NamedTuple):
    folder: Path
    files: int
    passages: int
    embedded: int
    notes: dict[str, list[str]]


class Indexer:
    def __init__(self, survey: Survey) -> None:
        self._survey = survey
        self._options = options = survey.options
        self._work = work_folder(survey.link)
        self._embedder = embedder = Embedder(options.embedder)
        self._stored = StoredFiles(survey.link) if survey.previous else None
        reusable = survey.previous and survey.previous.embedder == embedder.name and not options.force
        self._vectors = KnownVectors(embedder.name, embedder.dimensions, self._work, survey.link if reusable else None)

    def build(self) -> Built:
        discard_drafts(self._survey.link)
        folder = Path(tempfile.mkdtemp(prefix="v", dir=self._work))
        store, notes, files = StoreWriter(folder), {}, 0
        for file in self._files(list(self._survey.scan.files.values())):
            files += bool(store.add(file, passages(file.parts)))
            if file.notes:
                notes[file.name] = file.notes
        keys, new = self._keyed(store.searched_texts())
        if keys:
            # Fitting the postings needs only the interpreter, which the embedder and Chroma leave free.
            with ThreadPoolExecutor(1) as meanwhile:
                postings = meanwhile.submit(store.finish)
                self._embed(new)
                self._vectors.write(folder / VECTORS, keys)
                vectors = map_vectors(folder / VECTORS, self._embedder.dimensions)["vector"]
                store.add_sample(vectors)
                write_dense_index(folder, vectors, self._options.threads)
                postings.result()
        return Built(folder, files, len(keys), len(new), notes)

    def embed_share(self, index: int, count: int) -> int:
        """One job's part of the files, into a journal that the next `build` finds."""
        share = list(self._survey.scan.files.values())[index::count]
        texts = (each.searched_text(file.name) for file in self._files(share) for each in passages(file.parts))
        _, new = self._keyed(texts)
        self._embed(new)
        return len(new)

    def _files(self, wanted: Sequence[File]) -> Iterator[StoredFile]:
        stamps: Mapping[str, str] = self._stored.stamps() if self._stored else {}
        for file in self._progress(wanted, len(wanted), "reading", "files"):
            stamp = self._survey.stamp(file)
            if self._stored and stamps.get(file.name) == stamp and not self._options.force:
                yield self._stored.get(file.name)._replace(url=file.url)
            else:
                yield StoredFile(file.name, file.url, stamp, *self._read(file))
        for name in stamps:
            if self._stored and name not in self._survey.scan.files and self._survey.keeps(name):
                yield self._stored.get(name)

    def _read(self, file: File) -> tuple[list[Part], list[str]]:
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

    def _keyed(self, texts: Iterable[str]) -> tuple[list[bytes], dict[bytes, str]]:
        """Each text's key, and what to embed for those that have no vector yet."""
        keys, new = [], {}
        for text in map(embedding_text, texts):
            keys.append(key := self._vectors.key(text))
            if key not in self._vectors:
                new[key] = text
        return keys, new

    def _embed(self, new: Mapping[bytes, str]) -> None:
        if len(new) > _WORTH_A_JOB and "SLURMD_NODENAME" not in os.environ:
            faster = "run this inside a job" if self._options.private else "use `ofa index --slurm 8`"
            tell(f"{len(new)} passages are new. To go faster, press Ctrl-C and {faster}: no work is lost.")
        vectors = self._progress(self._embedder.passages(new.values(), self._options.threads), len(new), "embedding")
        self._vectors.add(zip(new, vectors, strict=True))

    def _progress[T](self, items: Iterable[T], count: int, doing: str, unit: str = "passages") -> Iterable[T]:
        return tqdm(items, f"{self._survey.link.name}: {doing}", count, False, disable=None, unit=f" {unit}")
