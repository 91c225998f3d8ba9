"""How a collection stands against its sources. No document is opened and no library loaded."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from ofa.common.errors import KnowledgeError, suppress
from ofa.config.collections import Source
from ofa.knowledge.index.damage import is_whole
from ofa.knowledge.index.embedder import embedder_name
from ofa.knowledge.index.generations import Manifest, read_manifest
from ofa.knowledge.ingest.scan import File, Scan

_READERS = (
    *("decoding", "document", "formulas", "office", "pdf", "pdf_text", "readers", "tables", "webpages"),
    *("masking", "password_columns", "password_values", "passwords"),
)
_CUTTERS = ("chunking", "dense", "embedding_text", "markdown", "outline", "terms")


class IndexOptions(NamedTuple):
    embedder: Path
    threads: int = 1
    force: bool = False
    clear: bool = False
    incremental: bool = False
    ocr: str = "auto"
    vision: Callable[[bytes], str | None] | None = None
    private: bool = False


def _code_version(modules: Sequence[str]) -> str:
    """So that a new image that reads or cuts differently does so, with no number to remember to raise."""
    code = b"".join(next(Path(__file__).parents[1].glob(f"*/{module}.py")).read_bytes() for module in modules)
    return hashlib.sha256(code).hexdigest()[:16]


class Survey:
    def __init__(self, link: Path, sources: Sequence[Source], options: IndexOptions) -> None:
        self.link = link
        self.options = options
        self.scan = Scan(sources, f"private:{link.name}" if options.private else "")
        self.origins = [source.git or str(source.path) for source in sources]
        self.embedder = embedder_name(options.embedder)
        self.previous: Manifest | None = None
        if not options.clear:
            with suppress(KnowledgeError):  # none yet, or of another format
                self.previous = read_manifest(link)
        self.has_lost_files = self.previous is not None and not is_whole(link)
        if self.has_lost_files:
            self.previous = None
        self._reading = f"{_code_version(_READERS)} {options.ocr}"
        state = [self.embedder, self._reading, _code_version(_CUTTERS), options.incremental, self.scan.kept]
        self.signature = hashlib.sha256(ascii([state, self.scan.files]).encode()).hexdigest()

    @property
    def is_needed(self) -> bool:
        return self.options.force or not self.previous or self.previous.signature != self.signature

    def stamp(self, file: File) -> str:
        """Changes with the file, and with how it would be read."""
        return f"{file.stamp} {self._reading}"

    def keeps(self, name: str) -> bool:
        return self.options.incremental or self.scan.keeps(name)
