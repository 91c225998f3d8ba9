"""Finding the auto-run files in a folder, at any depth.

A project can hold millions of results on a slow file system, and every start pays for the search. So where it takes
too long, its finds and the folders still to do are recorded, and each later search goes on from there.
"""

from __future__ import annotations

import collections
import os
import time
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from ofa.common.errors import suppress
from ofa.common.state_files import read_state, write_state
from ofa.config.paths import AUTORUN_NAMES

SECONDS, FIRST_SECONDS = 0.25, 5.0
_MANY_ENTRIES = 500
_BARE_REPOSITORY = ("HEAD", "objects", "refs")
_INSTALLED = ("node_modules", "site-packages", "__pycache__")  # nobody opens these as a project


class SearchResult(NamedTuple):
    found: list[Path]
    is_complete: bool  # every folder has been looked at, at least once


def search(top: Path, record: Path | None) -> SearchResult:
    """Search `top` for a limited time, carrying on from `record` and saving to it if the time runs out."""
    found: set[str] = set()
    pending = _walk([str(top)], found, SECONDS)
    is_complete = True
    if pending:
        earlier = record and read_state(record, {"found": [str], "pending": [str], "is_whole": bool})
        if earlier:
            found.update(path for path in earlier["found"] if os.path.lexists(path))
            pending = earlier["pending"] or pending
        pending = _walk(pending, found, SECONDS if earlier else FIRST_SECONDS)
        is_complete = not pending or bool(earlier and earlier["is_whole"])
        if record:
            with suppress(OSError):  # on a full disk, the next search covers the same folders
                write_state(record, {"found": sorted(found), "pending": pending, "is_whole": is_complete})
    return SearchResult([Path(path) for path in sorted(found)], is_complete)


def _walk(folders: Iterable[str], found: set[str], seconds: float) -> list[str]:
    """Search breadth first, adding to `found`. Return the folders that there was no time for."""
    pending, deadline = collections.deque(folders), time.monotonic() + seconds
    while pending:
        folder = pending.popleft()
        with suppress(OSError):
            names, subfolders = _listing(folder)
            found.update(f"{folder}/{name}" for name in AUTORUN_NAMES if name in names)
            if names.issuperset(_BARE_REPOSITORY):
                found.add(folder)
            else:
                pending += (f"{folder}/{name}" for name in subfolders if name not in (*AUTORUN_NAMES, *_INSTALLED))
        if time.monotonic() > deadline:
            break
    return list(pending)


def _listing(folder: str) -> tuple[set[str], list[str]]:
    """Return a folder's names and subfolders. A long listing ends once the link count says no subfolder is left."""
    names, subfolders, expected = set(), [], -1
    with os.scandir(folder) as entries:
        for count, entry in enumerate(entries):
            names.add(entry.name)
            if entry.is_dir(follow_symlinks=False):
                subfolders.append(entry.name)
            if count == _MANY_ENTRIES:
                expected = os.stat(folder).st_nlink - 2  # negative where the file system does not count
            if len(subfolders) == expected:
                names.update(
                    name for name in (*AUTORUN_NAMES, *_BARE_REPOSITORY) if os.path.lexists(f"{folder}/{name}")
                )
                break
    return names, subfolders
