"""Telling a whole index from one that a purge or a full disk has hit, and saying which it was."""

from __future__ import annotations

import re
import shutil
import sqlite3
from pathlib import Path

from ofa.common.errors import FULL, PURGED, KnowledgeError
from ofa.knowledge.index.generations import has_every_file, read_manifest

_VANISHED = "no such (file|table)|unable to open database|readonly database|stale file"
_NEARLY_FULL_BYTES = 1 << 20


def require_whole(folder: Path) -> None:
    from ofa.knowledge.index.dense import GraphIndex, needs_graph
    from ofa.knowledge.index.store import Collection

    try:
        collection = Collection(folder, read_manifest(folder).embedder)
    except Exception as error:  # SQLite and NumPy each report a missing file in their own way
        raise FileNotFoundError(str(error)) from None
    if needs_graph(collection.size) and not isinstance(collection.dense, GraphIndex):
        raise FileNotFoundError("Chroma's graph cannot be opened")


def is_whole(folder: Path) -> bool:
    if (whole := has_every_file(folder)) is not None:
        return whole
    try:  # it has no inventory
        require_whole(folder)
    except FileNotFoundError:
        return False
    return True


def explain(error: Exception, folder: Path, afresh: str) -> str | None:
    """Why an index in the folder could not be written, if that can be told. `afresh` is the flag that drops it."""
    said = str(error).lower()
    if isinstance(error, KnowledgeError):
        return None
    is_full = folder.exists() and shutil.disk_usage(folder).free < _NEARLY_FULL_BYTES
    if is_full or re.search("no space left|quota exceeded|disk is full", said):
        return f"{FULL}. The last index is kept. Make room in {folder}, and run this again."
    if isinstance(error, FileNotFoundError) or re.search(_VANISHED, said):
        return f"files in {folder} vanished meanwhile, as when {PURGED}. Run this again."
    if isinstance(error, sqlite3.Error):
        return f"{error}. Check the quota of {folder}. If the index is damaged, start afresh with {afresh}."
    return None
