"""Bringing a collection up to date. When nothing has changed, no file is opened and no library loaded."""

from __future__ import annotations

import contextlib
import hashlib
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ofa.config.collections import Source
from ofa.errors import KnowledgeError, tell
from ofa.knowledge.embedder import embedder_name
from ofa.knowledge.generations import FORMAT, Manifest, drop, publish, read_manifest, sweep
from ofa.knowledge.scan import Scan

_MAX_NAMES_SHOWN = 50
_READERS = ("document", "pdf", "readers", "webpages")
_CUTTERS = ("chunking", "dense", "gist", "outline", "terms")


class Options(NamedTuple):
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
    code = b"".join(Path(__file__).with_name(f"{module}.py").read_bytes() for module in modules)
    return hashlib.sha256(code).hexdigest()[:16]


class Refresh:
    def __init__(self, link: Path, sources: Sequence[Source], options: Options) -> None:
        self.link = link
        self.options = options
        self.scan = Scan(sources, f"private:{link.name}" if options.private else "")
        self.reading = f"{_code_version(_READERS)} {options.ocr}"
        self.previous: Manifest | None = None
        if not options.clear:
            with contextlib.suppress(KnowledgeError):  # none yet, or of another format
                self.previous = read_manifest(link)
        self._embedder = embedder_name(options.embedder)
        self._origins = [source.git or str(source.path) for source in sources]
        state = [self._embedder, self.reading, _code_version(_CUTTERS), options.incremental, self.scan.kept]
        self._signature = hashlib.sha256(ascii([state, self.scan.files]).encode()).hexdigest()

    @property
    def is_needed(self) -> bool:
        return self.options.force or not self.previous or self.previous.signature != self._signature

    def keeps(self, name: str) -> bool:
        return self.options.incremental or self.scan.keeps(name)

    def run(self) -> None:
        name = self.link.name
        for notice in self.scan.notices:
            tell(notice)
        if self.previous and not self.is_needed:
            self._report(self.previous.notes)
            tell(f"{name}: {self.previous.passages} passages from {self.previous.files} files, unchanged.")
            return
        from ofa.knowledge.indexer import Indexer

        try:
            built = Indexer(self).build()
        except sqlite3.Error as error:
            afresh = "--forget-private" if self.options.private else "--clear"
            raise KnowledgeError(
                f"{name} is left as it was: {error}. Check the quota of {self.link.parent}. "
                f"If the index is damaged, start afresh with {afresh}."
            ) from None
        self._report(built.notes)
        if built.passages:
            counts = (built.files, built.passages, built.notes)
            publish(self.link, built.folder, Manifest(FORMAT, self._embedder, self._signature, self._origins, *counts))
            tell(f"{name}: {built.passages} passages from {built.files} files, {built.embedded} embedded now.")
        elif self.previous or (self.options.clear and self.link.exists()):
            drop(self.link)
            tell(f"{name}: its sources hold no text any more, so it is removed.")
        else:
            sweep(self.link)
            raise KnowledgeError(f"The sources of {name} hold no text. Check their path and extensions.")

    def preview(self) -> list[str]:
        """A line for each file that `run` would add, read again or remove."""
        from ofa.knowledge.store import StoredFiles

        for notice in self.scan.notices:
            tell(notice)
        self._report({})
        stored = StoredFiles(self.link).stamps() if self.previous else {}
        lines = [f"remove  {name}" for name in stored if name not in self.scan.files and not self.keeps(name)]
        for name, file in self.scan.files.items():
            if self.options.force or stored.get(name) != f"{file.stamp} {self.reading}":
                lines.append(f"{'update' if name in stored else 'add':8}{name}")
        return lines

    def _report(self, notes: Mapping[str, list[str]]) -> None:
        left_out = defaultdict(list, self.scan.left_out)
        for name, lines in notes.items():
            for line in lines:
                if line.startswith("page "):
                    tell(f"{name}, {line}.")
                else:
                    left_out[line] = [*left_out[line], name]
        for cause, names in left_out.items():
            more = f" and {len(names) - _MAX_NAMES_SHOWN} more" if len(names) > _MAX_NAMES_SHOWN else ""
            tell(f"Left out {', '.join(names[:_MAX_NAMES_SHOWN])}{more}: {cause}.")
