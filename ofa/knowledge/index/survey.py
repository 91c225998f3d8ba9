"""Compares a collection's index with its sources. No document is opened, and no library is loaded."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from ofa.common.errors import KnowledgeError, suppress
from ofa.config.collections import Source
from ofa.knowledge.index.embedder import embedder_name
from ofa.knowledge.index.generations import Manifest, read_manifest
from ofa.knowledge.index.integrity import is_intact
from ofa.knowledge.index.versions import INDEXING_VERSION, READING_VERSION
from ofa.knowledge.ingest.readers import all_readers, document_suffix, reader_for
from ofa.knowledge.ingest.scan import File, Scan


class IndexOptions(NamedTuple):
    """The command line's choices for a refresh."""

    embedder: Path
    threads: int = 1
    force: bool = False
    clear: bool = False
    incremental: bool = False
    ocr: str = "auto"
    vision: Callable[[bytes], str | None] | None = None
    private: bool = False


class Survey:
    """The state of one collection's sources and of its last index."""

    def __init__(self, link: Path, sources: Sequence[Source], options: IndexOptions) -> None:
        self.link = link
        self.options = options
        self.scan = Scan(sources, f"private:{link.name}" if options.private else "")
        self.origins = [source.git or str(source.path) for source in sources]
        self.embedder = embedder_name(options.embedder)
        self.previous: Manifest | None = None
        if not options.clear:
            with suppress(KnowledgeError):  # there is no index yet, or it has another format
                self.previous = read_manifest(link)
        self.has_lost_files = self.previous is not None and not is_intact(link)
        if self.has_lost_files:
            self.previous = None
        self._reading = f"{READING_VERSION} {options.ocr}"
        readers = sorted((reader.name, reader.version, reader.suffixes) for reader in all_readers())
        state = [self.embedder, self._reading, readers, INDEXING_VERSION, options.incremental, self.scan.kept]
        self.signature = hashlib.sha256(ascii([state, self.scan.files]).encode()).hexdigest()

    @property
    def is_needed(self) -> bool:
        """Return whether the index has to be built again."""
        return self.options.force or not self.previous or self.previous.signature != self.signature

    def stamp(self, file: File) -> str:
        """Return a string that changes when the file does, or when it would be read differently."""
        reader = reader_for(document_suffix(file.path))
        return f"{file.stamp} {self._reading} {reader.name} {reader.version}"

    def keeps(self, name: str) -> bool:
        """Return whether a file's passages stay in the index although the file is gone."""
        return self.options.incremental or self.scan.keeps(name)
