"""Brings a collection's index up to date, and reports what was done."""

from __future__ import annotations

import logging
import time
from collections import defaultdict
from collections.abc import Mapping

from ofa.common.errors import PURGED, KnowledgeError, tell
from ofa.knowledge.index.generations import Manifest, discard_unpublished, publish, remove_collection, remove_old_files
from ofa.knowledge.index.integrity import explain_write_failure, require_intact
from ofa.knowledge.index.survey import Survey
from ofa.knowledge.index.versions import FORMAT
from ofa.knowledge.ingest.document import MASKED

log = logging.getLogger(__name__)

_MAX_NAMES_SHOWN = 50


class Refresh(Survey):
    """One collection's refresh."""

    def run(self) -> None:
        """Build and publish a new index, unless the last one is still current."""
        name, reset_flag = self.link.name, "--forget-private" if self.options.private else "--clear"
        for notice in self.scan.notices:
            tell(notice)
        if self.has_lost_files:
            loss = f"{self.link} has lost files, as when {PURGED}"
            if self.options.incremental or self.scan.kept:
                raise KnowledgeError(f"{loss}, and may hold more than its sources. Start afresh with {reset_flag}.")
            log.warning("The index of %s has lost files, and is built again", self._log_name)
            tell(f"{loss}, so it is made again.")
        if self.previous and not self.is_needed:
            self._report(self.previous.notes)
            log.info("The index of %s is unchanged: %s", self._log_name, self.previous.summary())
            tell(f"{name}: {self.previous.summary()}, unchanged.")
            return
        try:
            self._rebuild()
        except Exception as error:  # SQLite, NumPy and Chroma each report a lost file or a full disk in their own way
            log.warning("The refresh of %s failed", self._log_name, exc_info=True)
            explanation = explain_write_failure(error, self.link.parent, reset_flag)
            discard_unpublished(self.link)
            if explanation is None:
                raise
            raise KnowledgeError(f"{name} is not refreshed: {explanation}") from None

    def _rebuild(self) -> None:
        from ofa.knowledge.index.indexer import Indexer

        name, started = self.link.name, time.monotonic()
        built = Indexer(self).build()
        self._report(built.notes)
        if built.passages:
            counts = (built.files, built.passages, built.notes)
            manifest = Manifest(FORMAT, self.embedder, self.signature, self.origins, *counts)
            publish(self.link, built.folder, manifest, require_intact)
            tell(f"{name}: {manifest.summary()}, {built.embedded} embedded now.")
        elif self.previous or (self.options.clear and self.link.exists()):
            remove_collection(self.link)
            tell(f"{name}: its sources hold no text any more, so it is removed.")
        else:
            remove_old_files(self.link)
            raise KnowledgeError(f"The sources of {name} hold no text. Check their path and extensions.")
        log.info(
            "Refreshed %s in %.1f s: %d passages from %d files, %d embedded",
            *(self._log_name, time.monotonic() - started, built.passages, built.files, built.embedded),
        )

    @property
    def _log_name(self) -> str:
        return "a private collection" if self.options.private else f"collection {self.link.name}"

    def preview(self) -> list[str]:
        """Return a line for each file that `run` would add, read again or remove."""
        from ofa.knowledge.index.store import StoredFiles

        for notice in self.scan.notices:
            tell(notice)
        self._report({})
        stored = StoredFiles(self.link).stamps() if self.previous else {}
        lines = [f"remove  {name}" for name in stored if name not in self.scan.files and not self.keeps(name)]
        for name, file in self.scan.files.items():
            if self.options.force or stored.get(name) != self.stamp(file):
                lines.append(f"{'update' if name in stored else 'add':8}{name}")
        return lines

    def _report(self, notes: Mapping[str, list[str]]) -> None:
        """Tell the user which files were left out or masked, and which pages needed OCR."""
        left_out = defaultdict(list, self.scan.left_out)
        for name, lines in notes.items():
            for line in lines:
                if line.startswith("page "):
                    tell(f"{name}, {line}.")
                else:
                    left_out[line] = [*left_out[line], name]
        for cause, names in left_out.items():
            more = f" and {len(names) - _MAX_NAMES_SHOWN} more" if len(names) > _MAX_NAMES_SHOWN else ""
            listed = f"{', '.join(names[:_MAX_NAMES_SHOWN])}{more}"
            tell(f"Masked what looks like a secret in {listed}." if cause == MASKED else f"Left out {listed}: {cause}.")
