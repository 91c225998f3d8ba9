"""Bringing a collection up to date. When nothing has changed, no file is opened and no library loaded."""

from __future__ import annotations

import contextlib
import hashlib
import re
import shutil
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ofa.config.collections import Source
from ofa.errors import FULL, PURGED, KnowledgeError, tell
from ofa.knowledge.embedder import embedder_name
from ofa.knowledge.generations import (
    FORMAT,
    Manifest,
    discard_drafts,
    drop,
    has_every_file,
    publish,
    read_manifest,
    sweep,
)
from ofa.knowledge.scan import Scan

_MAX_NAMES_SHOWN = 50
_VANISHED = "no such (file|table)|unable to open database|readonly database|stale file"
_NEARLY_FULL_BYTES = 1 << 20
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


def _is_full(folder: Path) -> bool:
    return folder.exists() and shutil.disk_usage(folder).free < _NEARLY_FULL_BYTES


class Refresh:
    def __init__(self, link: Path, sources: Sequence[Source], options: Options) -> None:
        self.link = link
        self.options = options
        self.scan = Scan(sources, f"private:{link.name}" if options.private else "")
        self.reading = f"{_code_version(_READERS)} {options.ocr}"
        self._afresh = "--forget-private" if options.private else "--clear"
        self.previous: Manifest | None = None
        if not options.clear:
            with contextlib.suppress(KnowledgeError):  # none yet, or of another format
                self.previous = read_manifest(link)
        self._has_lost_files = self.previous is not None and not self._is_whole()
        if self._has_lost_files:
            self.previous = None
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
        if self._has_lost_files:
            loss = f"{self.link} has lost files, as when {PURGED}"
            if self.options.incremental or self.scan.kept:
                raise KnowledgeError(f"{loss}, and may hold more than its sources. Start afresh with {self._afresh}.")
            tell(f"{loss}, so it is made again.")
        if self.previous and not self.is_needed:
            self._report(self.previous.notes)
            tell(f"{name}: {self.previous.passages} passages from {self.previous.files} files, unchanged.")
            return
        try:
            self._rebuild()
        except Exception as error:  # SQLite, NumPy and Chroma each report a lost file or a full disk in their own way
            explanation = self._explain(error)
            discard_drafts(self.link)
            if explanation is None:
                raise
            raise KnowledgeError(f"{name} is not refreshed: {explanation}") from None

    def _explain(self, error: Exception) -> str | None:
        folder, said = self.link.parent, str(error).lower()
        if isinstance(error, KnowledgeError):
            return None
        if re.search("no space left|quota exceeded|disk is full", said) or _is_full(folder):
            return f"{FULL}. The last index is kept. Make room in {folder}, and run this again."
        if isinstance(error, FileNotFoundError) or re.search(_VANISHED, said):
            return f"files in {folder} vanished meanwhile, as when {PURGED}. Run this again."
        if isinstance(error, sqlite3.Error):
            return f"{error}. Check the quota of {folder}. If the index is damaged, start afresh with {self._afresh}."
        return None

    def _is_whole(self) -> bool:
        if (whole := has_every_file(self.link)) is not None:
            return whole
        try:  # it is from before inventories, or has lost that too
            self._open(self.link)
        except Exception:
            return False
        return True

    def _open(self, folder: Path) -> None:
        from ofa.knowledge.store import Collection

        Collection(folder, read_manifest(folder).embedder)

    def _verify(self, draft: Path) -> None:
        try:
            self._open(draft)
        except Exception as error:  # we have just written it, so only a missing file explains this
            raise FileNotFoundError(str(error)) from None

    def _rebuild(self) -> None:
        from ofa.knowledge.indexer import Indexer

        name = self.link.name
        built = Indexer(self).build()
        self._report(built.notes)
        if built.passages:
            counts = (built.files, built.passages, built.notes)
            manifest = Manifest(FORMAT, self._embedder, self._signature, self._origins, *counts)
            publish(self.link, built.folder, manifest, self._verify)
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
