"""Detects and explains the damage that a purge or a full disk does to an index."""

from __future__ import annotations

import logging
import re
import shutil
import sqlite3
from pathlib import Path

from ofa.common.errors import FULL, PURGED, KnowledgeError
from ofa.knowledge.index.generations import has_every_file, read_manifest

log = logging.getLogger(__name__)

_VANISHED_FILE = "no such (file|table)|unable to open database|readonly database|stale file"
_NEARLY_FULL_BYTES = 1 << 20


def require_intact(folder: Path) -> None:
    """Raise FileNotFoundError unless the index opens, together with its graph if it needs one."""
    from ofa.knowledge.index.dense import GraphIndex, needs_graph
    from ofa.knowledge.index.store import Collection

    try:
        collection = Collection(folder, read_manifest(folder).embedder)
    except Exception as error:  # SQLite and NumPy each report a missing file in their own way
        raise FileNotFoundError(str(error)) from None
    if needs_graph(collection.size) and not isinstance(collection.dense, GraphIndex):
        raise FileNotFoundError("Chroma's graph cannot be opened")


def is_intact(folder: Path) -> bool:
    """Return whether the index still has all of its files."""
    if (has_files := has_every_file(folder)) is not None:
        return has_files
    try:  # an index without an inventory has to be opened
        require_intact(folder)
    except FileNotFoundError:
        log.debug("An index without an inventory does not open", exc_info=True)
        return False
    return True


def explain_write_failure(error: Exception, folder: Path, reset_flag: str) -> str | None:
    """Return why an index in the folder could not be written, or None if the cause is unknown.

    `reset_flag` is the command-line flag that discards the index.
    """
    message = str(error).lower()
    if isinstance(error, KnowledgeError):
        return None
    is_full = folder.exists() and shutil.disk_usage(folder).free < _NEARLY_FULL_BYTES
    if is_full or re.search("no space left|quota exceeded|disk is full", message):
        return f"{FULL}. The last index is kept. Make room in {folder}, and run this again."
    if isinstance(error, FileNotFoundError) or re.search(_VANISHED_FILE, message):
        return f"files in {folder} vanished meanwhile, as when {PURGED}. Run this again."
    if isinstance(error, sqlite3.Error):
        return f"{error}. Check the quota of {folder}. If the index is damaged, start afresh with {reset_flag}."
    return None
